import json
import pickle

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, f1_score, make_scorer
from sklearn.model_selection import GroupKFold, KFold, cross_val_score, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import ExtraTreeClassifier

from tuner import make_objective, optimize
from tuner.errors import InvalidInputError, TunerError
from tuner.trials import FAILURE, DeclaredObjective

X, y = make_classification(120, 6, flip_y=0.2, random_state=0)
ALPHA_SPACE = {"alpha": [100.0, 1.0]}


def make_logistic_objective(**options):
    return make_objective(LogisticRegression(), **{"X": X, "y": y, "space": ALPHA_SPACE} | options)


def get_value(objective, params):
    return objective.evaluate([params])[0].values[0]


@pytest.mark.parametrize(
    ("estimator", "data", "space", "options"),
    [
        (LogisticRegression(), (X, y), ALPHA_SPACE, {"scoring": "neg_log_loss"}),
        (LogisticRegression(), (sparse.coo_matrix(X), y), ALPHA_SPACE, {}),
        (LogisticRegression(), (X.tolist(), y.tolist()), ALPHA_SPACE, {"cv": 3}),
        (SVC(kernel="precomputed"), (X @ X.T, y), {"C": [0.01, 1.0]}, {}),
        (KMeans(n_init=1, random_state=0), (X,), {"n_clusters": [2, 3]}, {}),
        (
            Ridge(),
            (X, X[:, :2]),
            {"alpha": [1, 9]},
            {"cv": GroupKFold(3), "groups": np.arange(120) % 7},
        ),
    ],
)
def test_an_optuna_study_records_the_mean_of_cross_val_score(estimator, data, space, options):
    objective = make_objective(estimator, *data, space=space, **options)
    assert isinstance(objective, DeclaredObjective)
    study = optuna.create_study(direction="maximize")
    study.optimize(objective, n_trials=3)
    for trial in study.trials:
        scores = cross_val_score(clone(estimator).set_params(**trial.params), *data, **options)
        assert trial.value == pytest.approx(scores.mean(), abs=1e-9)
        assert trial.user_attrs == {
            "standard_error": pytest.approx(scores.std(ddof=1) / len(scores) ** 0.5)
        }


def test_weights_reach_the_fit_and_the_score():
    objective = make_objective(
        make_pipeline(StandardScaler(), DummyClassifier()),
        np.zeros((5, 1)), [0, 1, 1, 0, 1],
        space={"dummyclassifier__strategy": ["prior"]},
        cv=[([0, 1, 2], [3, 4])],
        sample_weight=[5, 1, 1, 1, 9],
    )  # fmt: skip
    assert get_value(objective, {}) == pytest.approx(0.1)


def test_fit_parameters_are_split_with_the_rows():
    params = {"sample_weight": np.linspace(0.1, 9, 120)}
    expected = cross_val_score(LogisticRegression(), X, y, params=params, scoring="neg_log_loss")
    objective = make_logistic_objective(fit_params=params, scoring="neg_log_loss")
    assert get_value(objective, {"alpha": 1.0}) == pytest.approx(expected.mean(), abs=1e-9)


def test_the_seed_of_the_study_reaches_the_folds_and_nested_estimators():
    def create_objective():
        pipeline = make_pipeline(StandardScaler(), ExtraTreeClassifier())
        space = {"extratreeclassifier__max_depth": [3]}
        return make_objective(pipeline, X, y, space=space, cv=KFold(4, shuffle=True))

    study = optuna.create_study(direction="maximize")
    study.set_user_attr("seed", 7)
    study.optimize(create_objective(), n_trials=1)
    study.optimize(create_objective(), n_trials=1)
    tree = make_pipeline(StandardScaler(), ExtraTreeClassifier(max_depth=3, random_state=7))
    expected = cross_val_score(tree, X, y, cv=KFold(4, shuffle=True, random_state=7)).mean()
    assert [trial.value for trial in study.trials] == pytest.approx([expected] * 2, abs=1e-9)
    seeded = create_objective().seeded(7)
    assert np.array_equal(seeded.refit(study.best_params).predict(X), tree.fit(X, y).predict(X))
    assert seeded.get_fingerprint() == create_objective().get_fingerprint()


def test_folds_from_a_generator_survive_pickling():
    objective = make_logistic_objective(cv=KFold(3, shuffle=True).split(X)).seeded(3)
    assert get_value(pickle.loads(pickle.dumps(objective)), {}) == get_value(objective, {})


def test_repeating_the_folds_does_not_shrink_the_standard_error():
    folds = list(KFold(5).split(X))
    once, repeated = (
        make_logistic_objective(cv=folds * repeats).evaluate([{}])[0].user_attrs["standard_error"]
        for repeats in (1, 10)
    )
    assert repeated == pytest.approx(once, rel=0.1)


def test_a_minimizing_study_is_rejected():
    with pytest.raises(InvalidInputError, match="direction='maximize'"):
        optuna.create_study().optimize(make_logistic_objective(), n_trials=1)


def test_an_optuna_study_rejects_a_second_experiment():
    study = optuna.create_study(direction="maximize")
    study.optimize(make_logistic_objective(scoring="roc_auc"), n_trials=1)
    with pytest.raises(InvalidInputError, match="metric was roc_auc, now accuracy"):
        study.optimize(make_logistic_objective(), n_trials=1)


@pytest.mark.parametrize("is_optuna_first", [False, True])
def test_an_optuna_study_and_the_runner_resume_each_others_experiment(is_optuna_first, sqlite_url):
    def run_with_optuna(objective):
        study = optuna.create_study(
            storage=sqlite_url, study_name="s", direction="maximize", load_if_exists=True
        )
        study.optimize(objective, n_trials=1)
        return study

    def run_with_runner(objective):
        return optimize(objective, n_trials=1 + is_optuna_first, storage=sqlite_url, study_name="s")

    first, second = (
        (run_with_optuna, run_with_runner)
        if is_optuna_first
        else (run_with_runner, run_with_optuna)
    )
    options = {"cv": KFold(3, shuffle=True), "scoring": "neg_log_loss"}
    first(make_logistic_objective(**options))
    study = second(make_logistic_objective(**options))
    seeded = make_logistic_objective(**options).seeded(study.user_attrs["seed"])
    assert [trial.value for trial in study.trials] == [
        get_value(seeded, trial.params) for trial in study.trials
    ]
    assert len(study.trials) == 2
    with pytest.raises(TunerError, match="data was"):
        second(make_logistic_objective(**options, y=1 - y))


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"X": X + np.eye(120, 6)}, "data"),
        ({"cv": 4}, "folds"),
        ({"scoring": "f1"}, "metric"),
        ({"sample_weight": y + 1}, "weights"),
    ],
)
def test_the_fingerprint_names_the_part_that_changed(change, part):
    changed = (
        make_logistic_objective(**change).get_fingerprint().items()
        - make_logistic_objective().get_fingerprint().items()
    )
    assert [name for name, _ in changed] == [part]


def test_an_exception_fails_only_its_own_parameter_set():
    objective = make_logistic_objective(space={"alpha": [-1.0, 1.0]})
    failed, complete = objective.evaluate([{"alpha": -1.0}, {"alpha": 1.0}])
    assert (failed.state, complete.state) == (TrialState.FAIL, TrialState.COMPLETE)
    assert "'alpha' parameter" in failed.user_attrs[FAILURE]
    json.dumps(failed.details, allow_nan=False)
    with pytest.raises(ValueError, match="'alpha' parameter"):
        make_logistic_objective(space={"alpha": [-1.0]}, raise_errors=True).evaluate(
            [{"alpha": -1.0}]
        )


def test_an_optuna_study_stops_when_every_trial_fails():
    study = optuna.create_study(direction="maximize")
    with pytest.raises(InvalidInputError, match="score is NaN on fold 1"):
        study.optimize(
            make_logistic_objective(scoring=make_scorer(lambda a, b: np.nan)), n_trials=50
        )
    assert len(study.trials) == 10


def test_pruning_skips_the_remaining_folds():
    outcome = make_logistic_objective().evaluate([{}], lambda step, _: step == 1)[0]
    scores = cross_val_score(LogisticRegression(), X, y)
    assert outcome.state == TrialState.PRUNED
    assert outcome.intermediate_values == pytest.approx({0: scores[0], 1: scores[:2].mean()})
    assert outcome.details["scores"] == pytest.approx(scores[:2])


@pytest.mark.parametrize(
    ("pruner", "step_count"), [(None, 0), (optuna.pruners.ThresholdPruner(2), 1)]
)
def test_an_optuna_study_prunes_only_when_given_a_pruner(pruner, step_count):
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.optimize(make_logistic_objective(), n_trials=1)
    assert len(study.trials[0].intermediate_values) == step_count
    assert (study.trials[0].state == TrialState.PRUNED) == bool(pruner)


def test_several_scorers_and_training_scores_match_cross_validate():
    scoring = {"hits": make_scorer(accuracy_score), "auc": "roc_auc"}
    objective = make_logistic_objective(scoring=scoring, metric="auc", train_scores=True)
    outcome = objective.evaluate([{}])[0]
    expected = cross_validate(LogisticRegression(), X, y, scoring=scoring, return_train_score=True)
    assert outcome.values == pytest.approx([expected["test_auc"].mean()])
    assert outcome.details["all_scores"]["hits"] == pytest.approx(expected["test_hits"])
    assert outcome.details["train_scores"] == pytest.approx(expected["train_auc"])
    assert objective.compute_mean_scores([{}])[0] == pytest.approx([expected["train_auc"].mean()])


def test_text_labels_take_a_positive_class():
    labels = np.array(["no", "yes"])[y]
    scorer = make_scorer(f1_score, pos_label="no")
    expected = cross_val_score(LogisticRegression(), X, labels, scoring=scorer).mean()
    assert get_value(
        make_logistic_objective(y=labels, scoring="f1", pos_label="no"), {}
    ) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"c": [1]}}, "Did you mean 'C'"),
        ({"scoring": "acuracy"}, "Did you mean 'accuracy'"),
        ({"scoring": "log_loss"}, "Did you mean 'neg_log_loss'"),
        ({"scoring": accuracy_score}, "make_scorer"),
        ({"scoring": "f1", "y": np.arange(120) % 3}, "Use 'f1_macro'"),
        ({"scoring": "f1", "y": np.array(["no", "yes"])[y]}, "pos_label"),
        ({"scoring": ["f1"], "metric": "recall"}, "no metric in scoring named 'recall'"),
        ({"y": y[1:]}, "differ in length"),
        ({"cv": 500}, "cannot make folds"),
        ({"cv": iter([])}, "no folds"),
        ({"cv": [([0, 1], [999])]}, "does not fit 120 rows"),
        ({"space": None}, "(built-in|default) space"),
        (
            {"X": X[:5], "y": list("aabbc"), "cv": 2, "scoring": "neg_log_loss"},
            r"class 'c' \(1 row\) would be missing",
        ),
    ],
)
def test_invalid_arguments_are_rejected_before_any_trial(options, message):
    with pytest.raises(InvalidInputError, match=message):
        make_logistic_objective(**options)


def test_weights_are_rejected_if_fit_does_not_accept_them():
    with pytest.raises(InvalidInputError, match="cannot be fitted with sample_weight"):
        make_objective(KNeighborsClassifier(), X, y, space={"p": [1]}, sample_weight=y)


def test_scikit_learns_configuration_is_pickled_with_the_objective():
    by_name = make_column_transformer(("passthrough", ["x0"]))
    pipeline = make_pipeline(StandardScaler(), by_name, LogisticRegression())
    with config_context(transform_output="pandas"):
        expected = cross_val_score(pipeline, X, y).mean()
        pickled = pickle.dumps(make_objective(pipeline, X, y, space={}))
    assert get_value(pickle.loads(pickled), {}) == pytest.approx(expected, abs=1e-9)
