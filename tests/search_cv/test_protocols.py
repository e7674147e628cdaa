"""scikit-learn's callbacks, automatic metadata requests and sparse interface."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.callback import FitCallback, ProgressBar
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from tuner import CARTClassifier, TunerSearchCV

X, y = load_iris(return_X_y=True)
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, len(y))
GRID = {"max_depth": [1, 2]}


class RecordingCallback(FitCallback):
    def __init__(self):
        self.events = []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context, *, X=None, sample_weight=None):
        self._record("begin", context, X, sample_weight)

    def on_fit_task_end(self, estimator, context, *, X=None, sample_weight=None):
        self._record("end", context, X, sample_weight)

    def _record(self, hook, context, *arrays):
        sums = [None if array is None else array.sum() for array in arrays]
        self.events.append((hook, context.task_name, context.task_id, context.max_subtasks, *sums))


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("refit", [False, True])
def test_callbacks_receive_the_tasks_of_grid_search_cv(refit, routing):
    def record_events(search):
        callback = RecordingCallback()
        if routing:
            callback.set_on_fit_task_begin_request(sample_weight=True)
            callback.set_on_fit_task_end_request(sample_weight=False)
        search.set_callbacks(callback).fit(X, y, sample_weight=WEIGHTS)
        return callback.events

    options = {"cv": KFold(3, shuffle=True, random_state=0), "refit": refit}
    with config_context(enable_metadata_routing=routing):
        expected = record_events(GridSearchCV(DecisionTreeClassifier(), GRID, **options))
        search = TunerSearchCV(CARTClassifier(), GRID, strategy="grid", **options)
        assert record_events(search) == expected


@pytest.mark.parametrize(
    ("options", "trial_count"),
    [
        ({"strategy": "random"}, 100),
        ({"strategy": "grid", "n_iter": 1}, 1),
        ({"strategy": "manual", "settings": [{"max_depth": 2}]}, 1),
        ({"strategy": "random", "plateau": 1}, None),
    ],
)
def test_the_search_task_is_sized_by_the_budget(options, trial_count):
    callback = RecordingCallback()
    TunerSearchCV(CARTClassifier(), GRID, cv=2, **options).set_callbacks(callback).fit(X, y)
    sizes = {event[3] for event in callback.events if event[1] == "search"}
    assert sizes == {trial_count and 2 * trial_count}


def test_callbacks_are_torn_down_after_an_error():
    callback = RecordingCallback()
    search = TunerSearchCV(CARTClassifier(), {"max_depth": [-1]}, error_score="raise")
    with pytest.raises(ValueError, match="max_depth"):
        search.set_callbacks(callback).fit(X, y)
    assert (callback.events[0], callback.events[-1]) == ("setup", "teardown")


def test_a_progress_bar_follows_a_search_in_worker_processes(capsys):
    search = TunerSearchCV(
        LogisticRegression(), {"tol": [0.1, 0.2, 0.3]}, n_trials=2, cv=2, n_jobs=2
    )
    search.set_callbacks(ProgressBar()).fit(X, y)
    output = capsys.readouterr().out
    assert "TunerSearchCV - search" in output
    assert "100%" in output


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_sample_weight_is_routed_without_an_explicit_request(in_pipeline):
    def wrap(tree):
        return make_pipeline(StandardScaler(), tree) if in_pipeline else tree

    grid = {"cartclassifier__max_depth" if in_pipeline else "max_depth": [2]}
    params = {"sample_weight": WEIGHTS}
    with config_context(enable_metadata_routing=True):
        reference = wrap(DecisionTreeClassifier(max_depth=2, random_state=0))
        expected = cross_validate(reference, X[:, 3:], y, params=params)["test_score"].mean()
        for search_class in (GridSearchCV, TunerSearchCV):
            search = search_class(wrap(CARTClassifier()), grid).fit(X[:, 3:], y, **params)
            assert search.best_score_ == pytest.approx(expected)


@pytest.mark.parametrize("interface", ["sparray", "spmatrix"])
def test_decision_path_follows_the_sparse_interface(interface):
    with config_context(sparse_interface=interface):
        expected = DecisionTreeClassifier().fit(X, y).decision_path(X)
        assert type(CARTClassifier().fit(X, y).decision_path(X)) is type(expected)
