import re
from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from tuner.cart import CARTClassifier, CARTRegressor
from tuner.cart.rules import RuleFormatter, to_last_timestamp


def fit_tree(y, **columns):
    return CARTClassifier().fit(pd.DataFrame(columns), list(y))


def format_row_rules(tree, **columns):
    rules = RuleFormatter(tree, complete=list(columns))
    return [rules.format_rule(leaf) for leaf in tree.apply(pd.DataFrame(columns))]


def test_conditions_on_one_column_merge_into_a_range():
    tree = fit_tree("aba", x=[1, 2, 3])
    assert format_row_rules(tree, x=[1, 2, 3]) == ["x <= 1.5", "1.5 < x <= 2.5", "x > 2.5"]


def test_rule_matches_exactly_the_rows_in_its_leaf():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc"))
    for splitter in ("best", "oblique"):
        tree = CARTRegressor(splitter=splitter, max_depth=4).fit(X, X.a - X.b + X.c**2)
        on_thresholds = pd.DataFrame(dict.fromkeys("abc", tree.tree_.splits.records["threshold"]))
        rows = pd.concat([X, on_thresholds], ignore_index=True)
        leaves, rules = tree.apply(rows), RuleFormatter(tree, complete="abc")
        for leaf in set(leaves):
            matches = [eval(rules.format_rule(leaf), row) for row in rows.to_dict("records")]
            assert matches == (leaves == leaf).tolist()


def test_split_condition_states_where_missing_values_go():
    rules = RuleFormatter(fit_tree("aabb", x=[1, np.nan, 3, 4]))
    assert (rules.format_split(0), rules.format_split(0, left=False)) == (
        "x <= 2 or missing",
        "x > 2",
    )
    assert rules.format_split(1) == ""


def test_missingness_split_is_formatted_as_is_missing():
    tree = fit_tree("aabb", x=[5, 5, np.nan, np.nan])
    assert format_row_rules(tree, x=[5, np.nan]) == ["x is not missing", "x is missing"]


def test_unseen_category_matches_the_rule_of_its_leaf():
    tree = fit_tree("aabbbb", town=["x, y", "z", "p", "q", "r", "s"])
    assert format_row_rules(tree, town=["z", "new"]) == [
        "town in {'x, y', z}",
        "town not in {'x, y', z}",
    ]
    assert (
        RuleFormatter(tree, complete=["town"]).format_split(0, 1) == "town in {'x, y', and 1 more}"
    )


def test_dates_are_shown_as_dates():
    rules = RuleFormatter(
        fit_tree("aba", day=[19_723, 19_725, 19_726]), dates=["day"], complete=["day"]
    )
    assert "2024-01-02 < day <= 2024-01-03 12:00" in rules.format_tree()


def test_timestamp_is_the_last_at_or_below_the_threshold():
    for days in np.random.default_rng(0).uniform(-30_000, 30_000, 200):
        microseconds = (to_last_timestamp(days) - datetime(1970, 1, 1)) // timedelta(microseconds=1)
        assert microseconds / 86_400e6 <= days < (microseconds + 1) / 86_400e6


def test_leaves_with_one_prediction_merge_into_one_rule():
    X, y = pd.DataFrame({"x": range(12)}), list("aaabaabbbbbb")
    tree = CARTClassifier(min_samples_leaf=3).fit(X, y)
    assert tree.get_n_leaves() == 3
    assert re.findall(r"if (.*)\nthen (.*)", RuleFormatter(tree, complete=["x"]).format_tree()) == [
        ("x <= 5.5", "a  (83% of 6 rows)"),
        ("x > 5.5", "b  (100% of 6 rows)"),
    ]


def test_impure_leaf_is_not_rounded_to_100_percent():
    assert (
        "over 99% of 500 rows"
        in RuleFormatter(fit_tree("a" * 499 + "b", x=[0] * 500)).format_tree()
    )


def test_single_leaf_has_an_unconditional_rule():
    assert (
        RuleFormatter(CARTRegressor().fit([[0], [0]], [1, 2])).format_tree()
        == "always 1.5  (2 rows)\n"
    )


def test_terminal_escape_sequences_are_escaped():
    assert (
        "\x1b"
        not in RuleFormatter(
            fit_tree(["\x1b[2J", "b"], **{"\x1b[1m": ["\x1b]0;", "c"]})
        ).format_tree()
    )
