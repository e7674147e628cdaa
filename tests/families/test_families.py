import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from markupsafe import Markup
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.cli.commands import run_tuner
from tests.report.examples import make_table
from tuner import CARTRegressor, export_model, load_model, make_objective, save_model
from tuner.errors import InvalidInputError
from tuner.families.generic import ModelFamily, ModelReport
from tuner.family import REGISTRY, get_families, get_family, get_search_family
from tuner.report.rendering import Section
from tuner.search.evaluators.base import RefitEvaluator
from tuner.search.space.search_space import SearchSpace

FEATURES, y = make_table(200)
X = FEATURES[["size", "noise"]]


class ScaledMean(RegressorMixin, BaseEstimator):
    def __init__(self, scale=0.1):
        self.scale = scale

    def fit(self, X, y):
        self.n_features_in_, self.mean_ = X.shape[1], float(np.mean(y))
        return self

    def predict(self, X):
        return np.full(len(X), self.scale * self.mean_)


class MeanReport(ModelReport):
    def render_sections(self):
        return [Section("mean", "Mean", Markup("<p>Scale {}</p>").format(self.context.model.scale))]


class MeanFamily(ModelFamily):
    name = "mean"
    estimator_types = (ScaledMean, ScaledMean)
    is_safe_in_process = True
    document_types = ("ScaledMean",)
    export_formats = ("sql",)

    def create_default_space(self, estimator, rows, *, plain, metric):
        return SearchSpace.parse({"scale": [0.5, 1.0, 2.0]})

    def create_evaluator(self, context, space):
        return RefitEvaluator(context, slow_parameters=("scale",))

    def serialize(self, estimator):
        return {"type": "ScaledMean", "state": vars(estimator)}

    def deserialize(self, document, allow_import):
        estimator = ScaledMean()
        vars(estimator).update(document["state"])
        return estimator

    def export(self, estimator, format, caption, probability_of, dialect):
        return str(estimator.scale * estimator.mean_)

    def create_report(self, context):
        return MeanReport(context)


class TreeSubclass(CARTRegressor):
    pass


class PipelineSubclass(Pipeline):
    pass


EXAMPLES = {
    "estimator": (Ridge, {"alpha": 50.0}),
    "tree": (CARTRegressor, {"max_depth": 2}),
    "mean": (ScaledMean, {"scale": 0.5}),
}


@pytest.fixture(autouse=True)
def register_mean_family(monkeypatch, tmp_path):
    monkeypatch.setattr("tuner.family.REGISTRY", [*REGISTRY, f"{__name__}:MeanFamily"])
    monkeypatch.chdir(tmp_path)


def test_every_family_has_an_example():
    assert {family.name for family in get_families()} | {"estimator"} == EXAMPLES.keys()


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("name", EXAMPLES)
def test_family_scores_saves_and_exports(name, in_pipeline):
    estimator_type, params = EXAMPLES[name]
    estimator = estimator_type()
    if in_pipeline:
        estimator = Pipeline([("scaler", StandardScaler()), ("last", estimator)])
        params = {f"last__{key}": value for key, value in params.items()}
    family = get_search_family(estimator)
    assert family.name == name

    space = {key: [value] for key, value in params.items()}
    objective = make_objective(estimator, X, y, space=space)
    objective.warm_up()
    expected = cross_val_score(objective.build_estimator(params), X, y, cv=objective.folds).mean()
    assert objective.evaluate([params])[0].values[0] == pytest.approx(expected, abs=1e-9)
    assert objective.is_safe_in_process == (name != "estimator" and not in_pipeline)

    fitted = objective.refit(params)
    save_model(fitted, "model.json")
    np.testing.assert_array_equal(load_model("model.json").predict(X), fitted.predict(X))
    for export_format in family.export_formats:
        assert export_model("model.json", export_format) == export_model(fitted, export_format)
    if "dot" not in family.export_formats:
        with pytest.raises(
            InvalidInputError, match="only a CARTClassifier, a CARTRegressor or a pipe"
        ):
            export_model(fitted, "dot")


@pytest.mark.parametrize(
    ("estimator", "own_name", "search_name"),
    [
        (CARTRegressor(), "tree", "tree"),
        (TreeSubclass(), "tree", "estimator"),
        (make_pipeline(CARTRegressor()), "estimator", "tree"),
        (make_pipeline(TreeSubclass()), "estimator", "estimator"),
        (PipelineSubclass([("last", CARTRegressor())]), "estimator", "estimator"),
    ],
)
def test_subclasses_are_refitted_for_each_trial(estimator, own_name, search_name):
    assert get_family(estimator).name == own_name
    assert get_search_family(estimator).name == search_name


def test_registered_family_reaches_search_model_file_and_report():
    assert make_objective(ScaledMean(), X, y).slow_parameters == ("scale",)
    X.assign(y=y).to_csv("table.csv", index=False)
    Path("study.toml").write_text('data = "table.csv"\ntarget = "y"\nestimator = "mean"', "utf-8")
    run = run_tuner("tune", "study.toml", "--out", "out", "--storage", "sqlite://")
    assert run.exit_code == 0, run.stderr
    assert "untuned mean" in run.stdout
    document = json.loads(Path("out/model.json").read_text("utf-8"))["estimator"]
    assert (document["type"], document["state"]["scale"]) == ("ScaledMean", 1.0)
    assert load_model("out/model.json").predict(X)[0] == document["state"]["mean_"]
    report = Path("out/report.html").read_text("utf-8")
    assert '<a href="#mean">Mean</a>' in report
    assert "<p>Scale 1.0</p>" in report
    assert "the tuned mean" in report


def test_loading_a_model_imports_neither_optuna_nor_matplotlib():
    save_model(CARTRegressor(max_depth=1).fit(X, y), "model.json")
    code = (
        "import sys, tuner, tuner.service.predict; tuner.load_model('model.json');"
        "print({'optuna', 'matplotlib'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
