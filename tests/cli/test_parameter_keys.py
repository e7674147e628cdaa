"""The keys of a TOML table, which are always text, as classes or feature names."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tuner.errors import InvalidInputError
from tuner.service.plan import load_table, make_plan, read_spec


def fit_first_param_set(labels, text):
    table = pd.DataFrame({"2020": np.arange(60) % 31, "y": np.tile(labels, 30)})
    table.to_csv("table.csv", index=False)
    Path("study.toml").write_text(f'data = "table.csv"\ntarget = "y"\n{text}')
    spec = read_spec("study.toml", {})
    objective = make_plan(spec, load_table(spec), ()).objective
    return objective.refit(
        {name: dimension.values[0] for name, dimension in objective.space.dimensions.items()}
    )


@pytest.mark.parametrize(
    ("labels", "weights", "text"),
    [
        (["False", "True"], "{ true = 5, false = 1 }", "params.class_weight = {}"),
        (["FALSE", "TRUE"], "{ 1 = 5, 0 = 1 }", "space.class_weight = [{}]"),
        (["1", "2+"], '{ 1 = 1, "2+" = 5 }', "space.class_weight = {}"),
        (["0.0", "1.0"], "{ 0.0 = 1, 1.0 = 5 }", "[[settings]]\nclass_weight = {}"),
        (["no", "yes"], "{ No = 1, YES = 5 }", "params.class_weight = {}"),
    ],
)
def test_class_weight_keys_match_the_classes(labels, weights, text):
    model = fit_first_param_set(labels, "space.max_depth = [1]\n" + text.format(weights))
    assert [model.class_weight[label] for label in model.classes_] == [1, 5]


@pytest.mark.parametrize(
    ("weights", "message"),
    [("{ yse = 5 }", "'yse'"), ("{ yes = 5, YES = 2 }", "two keys for one class")],
)
def test_an_invalid_class_weight_key_is_rejected(weights, message):
    with pytest.raises(InvalidInputError, match=message):
        fit_first_param_set(["no", "yes"], f"params.class_weight = {weights}")


def test_a_key_that_names_a_feature_stays_text():
    text = (
        'estimator = "HistGradientBoostingClassifier"\n'
        "space.max_iter = [2]\nparams.monotonic_cst = { 2020 = 1 }"
    )
    assert fit_first_param_set(["no", "yes"], text).monotonic_cst == {"2020": 1}
