"""A categorical column whose dtype at prediction differs from its dtype in training."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tuner import CARTClassifier


def fit_tree(categories):
    """Fit a tree that predicts the index of each of `categories`."""
    frame = pd.DataFrame({"rooms": pd.Series(categories, dtype=object)})
    return CARTClassifier(categorical_features=[0]).fit(frame, range(len(categories)))


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("categories", "values"),
    [
        (["1", "2", "3+"], [1, 2]),
        (["1", "2", "3+"], [1.0, 2.0]),
        (["007", "1.50", "other"], [7, 1.5]),
        (["7", "8", "007"], [7, 8]),
        (["False", "True", "unknown"], [False, True]),
        ([1, 2.5, 3], ["1", "2.50"]),
        ([False, True], ["false", "TRUE"]),
        ([2**60 + 1, 2**60 + 2, 2**60], [str(2**60 + 1), str(2**60 + 2)]),
    ],
)
def test_values_match_the_categories_that_they_spell(categories, values, make_frame):
    frame = make_frame({"rooms": np.array(values)})
    assert fit_tree(categories).predict(frame).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("categories", "value"), [(["1", "2"], 3), (["1", "2"], "01"), ([1, "2"], 2), ([1, 2], "x")]
)
def test_other_values_stay_unseen(categories, value):
    assert fit_tree(categories).encode(pd.DataFrame({"rooms": [value]})).tolist() == [[-1]]


def test_number_matching_two_categories_is_rejected():
    with pytest.raises(ValueError, match=r"7 matches each of .*'007', '07'"):
        fit_tree(["07", "007"]).predict(pd.DataFrame({"rooms": [7]}))
