import numpy as np
import pytest

from tuner.errors import InvalidInputError
from tuner.search.folds import FoldOptions, plan_folds
from tuner.spec.study import SearchSpec
from tuner.spec.validation import validate_spec


def make_plan(y, classify=True, groups=None, time=None, **options):
    return plan_folds(y, FoldOptions(**options), classify=classify, groups=groups, time=time)


def list_splits(plan):
    """Return every (training, held-out) pair, as row indices into the table."""
    return [(plan.train, plan.test)] + [(plan.train[a], plan.train[b]) for a, b in plan.folds]


def test_test_set_and_folds_preserve_class_proportions():
    y = np.repeat(["no", "yes"], [9_000, 1_000])
    plan = make_plan(y)
    assert plan.description == "5 stratified folds"
    assert len(plan.test) == 2_000
    assert sorted([*plan.train, *plan.test]) == list(range(10_000))
    for train, held_out in list_splits(plan):
        assert not set(train) & set(held_out)
        assert np.mean(y[held_out] == "yes") == pytest.approx(0.1)


def test_the_seed_alone_decides_the_split():
    y = np.arange(100.0)
    first, repeated, other = (make_plan(y, classify=False, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.test, repeated.test)
    assert np.array_equal(first.folds[-1].validation, repeated.folds[-1].validation)
    assert not np.array_equal(first.test, other.test)


@pytest.mark.parametrize("groups", [None, np.arange(300) // 3])
def test_small_tables_get_repeats_that_differ(groups):
    plan = make_plan(np.arange(300) % 2, groups=groups)
    assert plan.description.endswith("folds, repeated 5 times")
    assert len({tuple(fold.validation) for fold in plan.folds}) == 25
    assert len(make_plan(np.arange(300) % 2, groups=groups, repeats=1).folds) == 5


@pytest.mark.parametrize("options", [{}, {"validation_fraction": 0.3}])
def test_no_group_is_on_both_sides(options):
    rng = np.random.default_rng(0)
    groups = rng.choice([f"shop {i}" for i in range(40)], 500)
    for train, held_out in list_splits(
        make_plan(rng.integers(2, size=500), groups=groups, **options)
    ):
        assert len(held_out) > 50
        assert not set(groups[train]) & set(groups[held_out])


def test_groups_that_hold_a_rare_class_are_spread_over_the_folds():
    groups = np.arange(400) // 4
    y = groups < 5
    plan = make_plan(y, groups=groups, test_fraction=0)
    assert [y[fold.validation].sum() for fold in plan.folds] == [4] * 25


@pytest.mark.parametrize("options", [{}, {"validation_fraction": 0.3}])
def test_held_out_rows_are_strictly_later(options):
    time = np.datetime64("2020-01-01") + np.random.default_rng(0).integers(60, size=400)
    plan = make_plan(np.arange(400.0), classify=False, time=time, **options)
    assert "time-ordered" in plan.description
    for train, held_out in list_splits(plan):
        assert time[train].max() < time[held_out].min()


def test_time_ordered_splits_do_not_separate_a_group():
    groups, time = np.arange(200) // 5, np.arange(200)[::-1]
    for train, held_out in list_splits(
        make_plan(np.arange(200.0), classify=False, groups=groups, time=time)
    ):
        assert not set(groups[train]) & set(groups[held_out])
        assert time[train].max() < time[held_out].min()


def test_a_test_fraction_of_zero_tunes_on_every_row():
    plan = make_plan(np.arange(50) % 2, test_fraction=0)
    assert (len(plan.train), len(plan.test), plan.notes) == (50, 0, ())


def test_a_class_of_one_row_is_trained_on_and_named():
    plan = make_plan(np.array(["a", "b"] * 50 + ["c"]))
    assert 100 in plan.train
    assert "class 'c' (1 row)" in plan.notes[0]


def test_the_rarer_of_two_classes_sets_the_number_of_folds():
    y = np.array([0] * 96 + [1] * 4)
    plan = make_plan(y)
    assert plan.notes == ("Using 3 folds, since one class has only 3 rows to tune on.",)
    assert all(y[held_out].sum() == 1 for _, held_out in list_splits(plan))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": np.arange(20) % 4, "folds": 5}, "cannot make 5 folds: only 3 groups"),
        ({"groups": np.zeros(20)}, r"too few groups \(1\)"),
        ({"time": np.arange(20), "repeats": 2}, "cannot be repeated"),
        ({"time": np.r_[np.nan, np.arange(19)]}, "1 rows have no time"),
        ({"folds": 3, "validation_fraction": 0.2}, "not both"),
    ],
)
def test_impossible_plans_are_rejected(arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        make_plan(np.arange(20) % 2, **arguments)


@pytest.mark.parametrize(
    ("name", "value"), [("folds", 1), ("test_fraction", 1), ("validation_fraction", 0)]
)
def test_out_of_range_fold_options_are_rejected_by_the_spec(name, value):
    with pytest.raises(InvalidInputError, match=name.replace("_", ".")):
        validate_spec(SearchSpec, {name: value})
