"""A table with every column type, special characters in names, and missing values."""

import numpy as np
import pandas as pd
from sklearn.base import clone

from tuner.data import load_dataset
from tuner.model import Provenance, save_model
from tuner.spec.table import ColumnSpec, ReadSpec

SIZE, TOWN = 'size "in" m²', "town's; -- \\name%s"
TOWNS = ["O'Fallon", 'The "Hill"', "Zürich", "back\\slash", "007", "None"]
FEATURES = [SIZE, "age", TOWN, "since", "member"]


def make_customers(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            SIZE: rng.normal(50, 20, row_count),
            "age": rng.integers(18, 70, row_count).astype(float),
            TOWN: rng.choice(TOWNS, row_count),
            "since": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(0, 90, row_count), "D"),
            "member": pd.array(rng.random(row_count) < 0.5, dtype="boolean"),
        }
    )
    table["spend"] = (
        (table[SIZE] - table.age + table.since.dt.day_of_year) / 20
        + table[TOWN].isin(TOWNS[::2]) * 2
        + table.member.astype(float)
        + rng.normal(0, 0.5, row_count)
    )
    table["buys"] = np.where(table.spend > table.spend.median(), "it's a yes", "no")
    for name in (SIZE, TOWN, "since", "member"):
        table[name] = table[name].mask(rng.random(row_count) < 0.1)
    return table


def fit_model(estimator, source, path, target="buys", missing=(), **columns):
    """Fit `estimator` and save it with a schema. Return the fitted estimator and its dataset."""
    if isinstance(source, pd.DataFrame):
        source = source.drop(columns=list({"buys", "spend"} - {target}), errors="ignore")
    dataset = load_dataset(source, ColumnSpec(target=target, **columns), ReadSpec(missing=missing))
    fitted = clone(estimator).fit(dataset.features, dataset.target)
    save_model(fitted, path, schema=dataset.schema, provenance=Provenance(study="shop"))
    return fitted, dataset


def make_staircase(row_count):
    """Alternating classes give a tree with one level of depth for each row."""
    return np.arange(row_count, dtype=float).reshape(-1, 1), np.arange(row_count) % 2
