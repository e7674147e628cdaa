import numpy as np
import pandas as pd
import pytest

from tuner.search.duplicate_rows import find_duplicate_sets
from tuner.search.folds import FoldOptions, plan_folds

ROW_COUNT = 1_000


def make_noise(rng, column_count=4):
    return rng.normal(size=(ROW_COUNT, column_count)), rng.integers(2, size=ROW_COUNT)


def find_originals(X, y, force=False):
    return find_duplicate_sets(pd.DataFrame(X), y, force=force)


@pytest.mark.parametrize(
    "select_rows",
    [
        lambda rng: np.tile(np.arange(ROW_COUNT), 2),
        lambda rng: np.repeat(np.arange(ROW_COUNT), 20),
        lambda rng: rng.integers(ROW_COUNT, size=2 * ROW_COUNT),
        lambda rng: np.r_[:ROW_COUNT, :3],
        lambda rng: np.r_[:ROW_COUNT, np.tile(np.arange(20), 50)],
        lambda rng: np.tile(np.arange(25), 2),
    ],
    ids=["twice", "twenty times", "bootstrap", "three copies", "oversampled", "tiny"],
)
def test_copies_of_continuous_rows_are_found(select_rows):
    rng = np.random.default_rng(0)
    (X, y), rows = make_noise(rng), select_rows(rng)
    X[::7, 0] = np.nan
    _, first_rows, set_ids = np.unique(rows, return_index=True, return_inverse=True)
    assert find_originals(X[rows], y[rows]).tolist() == first_rows[set_ids].tolist()


@pytest.mark.parametrize("column_count", [4, 8, 10, 12, 14])
@pytest.mark.parametrize("noise", [0, 0.2])
def test_repeats_of_binary_features_are_chance(column_count, noise):
    rng = np.random.default_rng(column_count)
    X = rng.integers(2, size=(5_000, column_count)).astype(float)
    y = (X[:, :3].sum(axis=1) > 1) ^ (rng.random(len(X)) < noise)
    assert find_originals(X, y) is None
    assert len(np.unique(find_originals(X, y, force=True))) == len(np.unique(X, axis=0))


def test_repeats_of_dependent_columns_are_chance():
    rng = np.random.default_rng(0)
    codes = pd.DataFrame(rng.integers(10, size=(5_000, 3))).astype("category")
    assert find_originals(pd.get_dummies(codes).astype(float), codes[0].cat.codes % 2) is None
    products, purchases = rng.normal(size=(300, 6)), rng.integers(300, size=5_000)
    returned = (products[purchases, 0] > 0) ^ (rng.random(5_000) < 0.03)
    assert find_originals(products[purchases], returned) is None


def test_a_coarse_table_written_twice_is_grouped_in_pairs():
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(ROW_COUNT, 10)).astype(float), rng.integers(2, size=ROW_COUNT)
    X, y = np.tile(X, (2, 1)), np.tile(y, 2)
    originals = find_originals(X, y)
    assert set(np.bincount(originals)) == {0, 2}
    assert (X[originals] == X).all() and (y[originals] == y).all()


@pytest.mark.parametrize(
    "structure",
    [
        {},
        {"time": np.arange(2 * ROW_COUNT)},
        {"groups": np.r_[:ROW_COUNT, ROW_COUNT + 4 : 2 * ROW_COUNT + 4] // 2},
        {"groups": np.arange(2 * ROW_COUNT) % 7},
    ],
    ids=["independent", "time", "linked groups", "all groups linked"],
)
@pytest.mark.parametrize("options", [{}, {"validation_fraction": 0.25}])
def test_no_split_separates_copies(structure, options):
    originals = np.tile(np.arange(ROW_COUNT), 2)
    y = (originals % 10 == 0).astype(int)
    plan = plan_folds(y, FoldOptions(**options), classify=True, originals=originals, **structure)
    assert sorted([*plan.train, *plan.test]) == list(range(len(y)))
    assert len(plan.test) == pytest.approx(0.2 * len(y), rel=0.3)
    splits = [
        (plan.train, plan.test),
        *((plan.train[first], plan.train[second]) for first, second in plan.folds),
    ]
    for train, held_out in splits:
        assert not set(originals[train]) & set(originals[held_out])
        if "time" in structure:
            assert originals[train].max() < originals[held_out].min()
        elif len(set(groups := structure.get("groups", ()))) > 7:
            assert not set(groups[train]) & set(groups[held_out])
        elif not structure:
            assert y[held_out].mean() == pytest.approx(0.1, abs=0.005)
