"""Subtrees of a shared maximal tree must score the same as a refit of each parameter set."""

import gc
import pickle
import weakref

import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.distributions import FloatDistribution, IntDistribution
from optuna.trial import TrialState
from sklearn import config_context, metrics
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA, FastICA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    KFold,
    ParameterGrid,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

from tuner import CARTClassifier, CARTRegressor, TunerSearchCV, make_objective
from tuner.cart.maximal_tree import MaximalTree
from tuner.search.evaluators import tree_cache
from tuner.search.evaluators.base import FoldScores
from tuner.trials import FAILURE

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

AVERAGED = [
    f"{m}_{a}" for m in ("precision", "recall", "f1") for a in ("macro", "micro", "weighted")
]
LABEL_METRICS = ["accuracy", "balanced_accuracy", "matthews_corrcoef", *AVERAGED]
PROBABILITY_METRICS = ["neg_log_loss", "neg_brier_score"]
NODE_SUM_METRICS = {
    "binary": [
        *LABEL_METRICS[:4], *PROBABILITY_METRICS,
        "precision", "recall", "f1", "roc_auc", "average_precision",
    ],
    "multiclass": [*LABEL_METRICS, *PROBABILITY_METRICS, "roc_auc_ovr", "roc_auc_ovr_weighted"],
    "regression": [
        "r2", "neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error"
    ],
}  # fmt: skip
SUBTREE_SPACE = {
    "max_depth": [None, 1, 3, 6],
    "min_samples_leaf": [1, 2, 3, 7, 0.06],
    "min_samples_split": [2, 9, 0.2, 1.0],
    "min_impurity_decrease": [0.0, 0.0001, 0.01],
    "max_leaf_nodes": [None, 4, 15],
    "ccp_alpha": [0.0, 0.001, 0.02],
    "shrinkage": [0.0, 2.5, 40.0],
}
X, y = make_classification(150, 6, flip_y=0.2, random_state=0)
GRID = {"criterion": ["gini", "entropy"], "max_depth": [2, 5], "min_samples_leaf": [1, 4, 9]}


def make_mixed_table(rng, task, row_count=130):
    """Return data with ties, missing values, and categories that some folds never train on."""
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["a", "b", "c"])
    frame["tied"] = rng.integers(4, size=row_count)
    frame["colour"] = rng.choice(["red", "green", "blue"], row_count)
    frame["shop"] = [f"shop {i}" for i in rng.geometric(0.1, row_count)]
    signal = frame.a + frame.b * frame.c + (frame.colour == "red") + rng.normal(size=row_count)
    for column in ("b", "colour"):
        frame[column] = frame[column].mask(rng.random(row_count) < 0.15)
    if task == "regression":
        return frame, np.exp(signal / 3).to_numpy()
    return frame, pd.qcut(signal, 2 if task == "binary" else 4, labels=False).to_numpy()


def make_build_space(task):
    common = {
        "splitter": ["best", "oblique", "lookahead"],
        "max_features": [None, 3, 1.0],
        "min_category_size": [1, 4],
        "min_weight_fraction_leaf": [0.0, 0.03],
        "categorical_features": ["from_dtype", ("tied",)],
    }
    if task == "regression":
        return common | {"criterion": ["squared_error", "absolute_error", "poisson"]}
    return common | {"criterion": ["gini", "entropy"], "class_weight": [None, "balanced", {0: 3}]}


def draw_params(rng, space, default_probability=0.0):
    """Draw a parameter set. The first value of each list is the default, which sets no limit."""
    return {
        name: values[0 if rng.random() < default_probability else rng.integers(len(values))]
        for name, values in space.items()
    }


def encode_params(objective, params):
    return objective.space.make_proposal(params).params


def iter_refit_scores(objective, params, scorer):
    """Yield each fold's model, validation score and training score, by a direct fit."""
    estimator = clone(objective.estimator).set_params(**objective.space.decode(params))
    unseeded = [n for n, v in estimator.get_params().items() if "random_state" in n and v is None]
    estimator.set_params(**dict.fromkeys(unseeded, objective.seed))
    X, y, weights = pd.DataFrame(objective.X), objective.y, objective.rows.sample_weight
    for train, validation in objective.folds:
        keyword = "tree__sample_weight" if isinstance(estimator, Pipeline) else "sample_weight"
        fit_params = {} if weights is None else {keyword: weights[train]}
        model = clone(estimator).fit(X.iloc[train], y[train], **fit_params)
        yield model, *(
            scorer(model, X.iloc[r], y[r], sample_weight=None if weights is None else weights[r])
            for r in (validation, train)[: 1 + objective.train_scores]
        )  # fmt: skip


def assert_matches_refit(objective, param_sets, outcomes):
    names = list(objective.scoring.metrics)
    scorer = metrics.check_scoring(objective.estimator, names)
    for params, outcome in zip(param_sets, outcomes, strict=True):
        assert outcome.state == TrialState.COMPLETE, outcome.user_attrs
        with config_context(skip_parameter_validation=True):
            models, *sides = zip(*iter_refit_scores(objective, params, scorer), strict=True)
        for key, by_fold in zip(("all_scores", "all_train_scores"), sides, strict=False):
            for name in names:
                expected = [scores[name] for scores in by_fold]
                assert outcome.details[key][name] == pytest.approx(expected, abs=1e-9), (
                    name,
                    params,
                )
        trees = [model[-1] if isinstance(model, Pipeline) else model for model in models]
        assert outcome.user_attrs["leaves"] == np.mean([tree.get_n_leaves() for tree in trees])
        assert outcome.user_attrs["depth"] == np.mean([tree.get_depth() for tree in trees])


@pytest.fixture
def forbid_scorer_calls(monkeypatch):
    monkeypatch.setattr(FoldScores, "score", lambda *_: pytest.fail("a scorer was called"))


@pytest.fixture
def built_trees(monkeypatch):
    """Record every maximal tree that is built, including by `fit`."""
    trees, build = [], MaximalTree.build
    monkeypatch.setattr(
        MaximalTree, "build", lambda *a, **k: trees.append(build(*a, **k)) or trees[-1]
    )
    return trees


@pytest.mark.usefixtures("forbid_scorer_calls")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("task", NODE_SUM_METRICS)
def test_node_sum_metrics_match_a_refit(task, seed):
    rng = np.random.default_rng(seed)
    tree = CARTRegressor() if task == "regression" else CARTClassifier()
    space = make_build_space(task) | SUBTREE_SPACE
    objective = make_objective(
        tree,
        *make_mixed_table(rng, task),
        space=space,
        cv=KFold(3, shuffle=True),
        scoring=NODE_SUM_METRICS[task],
        sample_weight=rng.choice([0, 0.3, 1, 4.7], 130) if seed % 2 else None,
        train_scores=seed == 1,
    ).seeded(seed)
    group_params = draw_params(rng, make_build_space(task)) | {
        "splitter": space["splitter"][seed // 2]
    }
    param_sets = [
        encode_params(objective, group_params | draw_params(rng, SUBTREE_SPACE, 0.5))
        for _ in range(5)
    ]
    outcomes = objective.evaluate(param_sets[:1]) + objective.evaluate(param_sets[1:])
    assert_matches_refit(objective, param_sets, outcomes)


@pytest.mark.parametrize(
    ("task", "scoring"),
    [("multiclass", "roc_auc_ovo"), ("binary", "jaccard"), ("regression", "explained_variance")],
)
def test_other_scorers_receive_subtrees_of_one_maximal_tree(task, scoring, built_trees):
    rng = np.random.default_rng(0)
    tree = CARTRegressor() if task == "regression" else CARTClassifier()
    objective = make_objective(
        tree, *make_mixed_table(rng, task), space=SUBTREE_SPACE, cv=3, scoring=[scoring]
    )
    param_sets = [encode_params(objective, draw_params(rng, SUBTREE_SPACE, 0.5)) for _ in range(6)]
    outcomes = [objective.evaluate([params])[0] for params in param_sets]
    assert len(built_trees) == 3
    assert_matches_refit(objective, param_sets, outcomes)


@pytest.mark.parametrize("pipeline", [False, True])
def test_classes_absent_from_a_fold_score_as_in_scikit_learn(pipeline):
    labels = np.array(["b", "d"])[y]
    labels[[0, 1, 70]], labels[100:] = ["a", "a", "c"], "d"
    estimator, prefix = CARTClassifier(), ""
    if pipeline:
        estimator, prefix = Pipeline([("scale", StandardScaler()), ("tree", estimator)]), "tree__"
    space = {f"{prefix}max_depth": [2, None]}
    objective = make_objective(
        estimator, X, labels, space=space, cv=KFold(3), scoring=LABEL_METRICS
    )
    param_sets = list(ParameterGrid(space))
    assert_matches_refit(objective, param_sets, objective.evaluate(param_sets))


@pytest.mark.parametrize(
    "cv", [TimeSeriesSplit(3), ShuffleSplit(1), [(np.r_[99:0:-1, 5, 5, 5], np.r_[90:150, 149])]]
)
@pytest.mark.parametrize("target", [X[:, 0] + y + 1e9, X[:, 0] * 1e-9, np.r_[X[:80, 0], [2] * 70]])
def test_r2_matches_a_refit_on_irregular_folds_and_targets(cv, target):
    space = {"min_samples_leaf": [0.05, 2], "shrinkage": [0, 5]}
    objective = make_objective(CARTRegressor(), X, target, space=space, cv=cv, scoring=["r2"])
    param_sets = [encode_params(objective, params) for params in ParameterGrid(space)]
    assert_matches_refit(objective, param_sets, objective.evaluate(param_sets))


@pytest.mark.usefixtures("forbid_scorer_calls")
@pytest.mark.parametrize(
    ("name", "method"), [("f1", "predict"), ("average_precision", "predict_proba")]
)
def test_the_positive_class_can_be_the_first(name, method):
    labels = np.array(["fraud", "ok"])[y]
    tree = CARTClassifier(max_depth=3)
    objective = make_objective(tree, X, labels, scoring=name, pos_label="fraud")
    function = getattr(metrics, f"{name}_score")
    scorer = metrics.make_scorer(function, response_method=method, pos_label="fraud")
    expected = cross_val_score(tree, X, labels, scoring=scorer)
    assert objective.evaluate([{}])[0].details["scores"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("scoring", ["roc_auc", "jaccard"])
def test_a_pipeline_fits_its_transformers_once_for_each_fold_and_parameter_set(
    scoring, monkeypatch
):
    fit_row_counts, fit = [], PCA.fit_transform
    monkeypatch.setattr(
        PCA, "fit_transform", lambda s, X, y: fit_row_counts.append(len(X)) or fit(s, X)
    )
    space = {"pca__n_components": [2, 3]} | {f"tree__{name}": v for name, v in GRID.items()}
    pipeline = Pipeline([("pca", PCA()), ("tree", CARTClassifier())])
    weights = np.linspace(1, 3, 150)
    objective = make_objective(
        pipeline, X, y, space=space, cv=3, scoring=[scoring], sample_weight=weights
    )
    assert objective.slow_parameters == ("pca__n_components", "tree__criterion")
    param_sets = list(ParameterGrid(space))
    outcomes = [objective.evaluate([params])[0] for params in param_sets]
    assert fit_row_counts == [100] * 6
    assert_matches_refit(objective, param_sets[::5], outcomes[::5])


@pytest.mark.usefixtures("forbid_scorer_calls")
def test_a_pipeline_may_swap_steps_learn_from_the_target_and_pass_categories_on():
    encode = make_column_transformer(
        (TargetEncoder(cv=KFold(shuffle=True, random_state=0)), ["shop"]), remainder="passthrough"
    )
    rotate = make_column_transformer((FastICA(), ["a", "c"]), remainder="passthrough")
    steps = [step.set_output(transform="pandas") for step in (encode, rotate)]
    space = {"first": [*steps, "passthrough"], "tree__min_samples_leaf": [2, 5]}
    objective = make_objective(
        Pipeline([("first", "passthrough"), ("tree", CARTClassifier())]),
        *make_mixed_table(np.random.default_rng(0), "binary"),
        space=space, cv=2, scoring=["roc_auc"], train_scores=True,
    )  # fmt: skip
    param_sets = [encode_params(objective, params) for params in ParameterGrid(space)]
    assert_matches_refit(objective, param_sets, objective.evaluate(param_sets))


class SquareTransformer(BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X**2


@pytest.mark.parametrize("scoring", ["roc_auc", "jaccard"])
def test_a_transformer_may_be_stateless(scoring):
    steps = [
        ("none", None),
        ("squares", SquareTransformer()),
        ("tree", CARTClassifier(max_depth=3)),
    ]
    objective = make_objective(Pipeline(steps), X, y, space={}, scoring=[scoring])
    assert_matches_refit(objective, [{}], objective.evaluate([{}]))


def test_a_parameter_set_may_replace_the_tree():
    choices = [CARTClassifier(max_depth=2), LogisticRegression()]
    objective = make_objective(
        Pipeline([("tree", CARTClassifier())]), X, y, space={"tree": choices}
    )
    outcomes = objective.evaluate([encode_params(objective, {"tree": item}) for item in choices])
    expected = [cross_val_score(item, X, y).mean() for item in choices]
    assert [outcome.values[0] for outcome in outcomes] == pytest.approx(expected, abs=1e-9)


def test_single_trials_from_threads_share_maximal_trees(built_trees):
    space = GRID | {"min_samples_leaf": IntDistribution(1, 20), "max_depth": IntDistribution(1, 9)}
    objective = make_objective(
        CARTClassifier(), X, y, space=space, cv=StratifiedKFold(3, shuffle=True)
    )
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(0))
    study.set_user_attr("seed", 4)
    study.optimize(objective, n_trials=1)
    study.optimize(objective, n_trials=40, n_jobs=4)
    assert len(built_trees) == 2 * 3
    folds = StratifiedKFold(3, shuffle=True, random_state=4)
    for trial in study.trials[::4]:
        expected = cross_val_score(CARTClassifier(**trial.params), X, y, cv=folds).mean()
        assert trial.value == pytest.approx(expected, abs=1e-9)
    assert len(pickle.dumps(objective)) < 2 * X.nbytes


def test_parameter_sets_outside_the_space_match_a_refit():
    objective = make_objective(CARTClassifier(), X, y, space=GRID, cv=3, scoring=["roc_auc"])
    outside = [{"max_depth": depth, "min_samples_leaf": 1} for depth in (2, 6, 7, 8, 9, 3, None)]
    outside += [{"max_depth": 4, "min_samples_leaf": 5}, {"max_features": 1}, {"max_features": 1.0}]
    assert_matches_refit(objective, outside, [objective.evaluate([item])[0] for item in outside])
    assert_matches_refit(objective, outside, objective.evaluate(outside))


def test_an_uncached_tree_is_built_only_to_the_requested_limits(built_trees):
    space = {
        "min_weight_fraction_leaf": FloatDistribution(0, 0.1),
        "min_samples_leaf": IntDistribution(1, 10**9),
        "max_depth": IntDistribution(1, 30),
    }
    params = {"min_weight_fraction_leaf": 0.01, "min_samples_leaf": 3, "max_depth": 1}
    make_objective(CARTClassifier(), X, y, space=space, cv=2).evaluate([params])
    assert [len(tree.arrays.nodes) for tree in built_trees] == [3, 3]


def test_a_full_cache_evicts_trees_and_scores_the_same(built_trees, monkeypatch):
    param_sets = list(ParameterGrid(GRID))
    expected = make_objective(CARTClassifier(), X, y, space=GRID).evaluate(param_sets)
    monkeypatch.setattr(tree_cache, "MAX_CACHE_BYTES", 4 * built_trees[0].nbytes)
    small_cache_objective = make_objective(CARTClassifier(), X, y, space=GRID)
    assert [small_cache_objective.evaluate([item])[0].values for item in param_sets] == [
        o.values for o in expected
    ]
    assert len(built_trees) > 4 * 10


@pytest.mark.parametrize("strategy", ["grid", "tpe"])
def test_a_finished_search_frees_its_trees_without_garbage_collection(strategy, built_trees):
    gc.disable()
    try:
        search = TunerSearchCV(CARTClassifier(), GRID, strategy=strategy).fit(X, y)
        references = [weakref.ref(built_trees.pop()) for _ in range(len(built_trees))]
        assert search.n_trials_ == 12
        assert {tree() for tree in references} == {None}
    finally:
        gc.enable()


def test_bad_values_fail_their_own_trials_only():
    objective = make_objective(CARTClassifier(), X, y, space={"max_depth": [0, 2, 2.0]})
    param_sets = [encode_params(objective, {"max_depth": depth}) for depth in (0, 2, 2.0)]
    outcomes = objective.evaluate([*param_sets, {"criterion": "giny"}])
    assert [outcome.state.name for outcome in outcomes] == ["FAIL", "COMPLETE", "FAIL", "FAIL"]
    assert "'max_depth' parameter" in outcomes[0].user_attrs[FAILURE]
    assert "'giny'" in outcomes[3].user_attrs[FAILURE]


def test_fold_estimators_are_extracted_from_the_cached_trees(built_trees):
    objective = make_objective(CARTClassifier(), X, y, space=GRID, cv=3)
    objective.evaluate([{"max_depth": 2}])
    trees = objective.fit_fold_estimators({"max_depth": 5, "min_samples_leaf": 4})
    assert len(built_trees) == 3
    for tree, (train, _) in zip(trees, objective.folds, strict=True):
        refitted = CARTClassifier(max_depth=5, min_samples_leaf=4).fit(X[train], y[train])
        assert np.array_equal(tree.predict_proba(X), refitted.predict_proba(X))


def test_a_make_scorer_metric_is_called_once_for_each_distinct_tree():
    calls = []
    scorer = metrics.make_scorer(
        lambda actual, predicted: calls.append(1) or np.mean(actual == predicted)
    )
    space = {"max_depth": [1, 2], "min_samples_split": [2, 3, 4], "shrinkage": [0.0, 500.0]}
    param_sets = list(ParameterGrid(space))
    outcomes = make_objective(CARTClassifier(), X, y, space=space, scoring=scorer).evaluate(
        param_sets
    )
    assert len(calls) == 2 * 2 * 5
    expected = [cross_val_score(CARTClassifier(**item), X, y).mean() for item in param_sets]
    assert [outcome.values[0] for outcome in outcomes] == pytest.approx(expected, abs=1e-9)


def test_a_scoring_function_is_called_for_each_parameter_set_even_with_equal_trees():
    space = {"max_depth": [98, 99]}
    objective = make_objective(
        CARTClassifier(), X, y, space=space, scoring=lambda tree, X, y: tree.max_depth
    )
    assert [item.values for item in objective.evaluate(list(ParameterGrid(space)))] == [[98], [99]]


@pytest.mark.usefixtures("forbid_scorer_calls")
@pytest.mark.parametrize("prefix", ["", "tree__"])
def test_weights_among_the_fit_parameters_reach_the_tree_and_not_the_score(prefix):
    model = CARTClassifier(max_depth=3)
    if prefix:
        model = Pipeline([("scale", StandardScaler()), ("tree", model)])
    params = {f"{prefix}sample_weight": 1 + 5.0 * y}
    objective = make_objective(model, X, y, space={}, fit_params=params)
    expected = cross_val_score(model, X, y, params=params)
    assert objective.evaluate([{}])[0].details["scores"] == pytest.approx(expected, abs=1e-9)


def test_weights_routed_to_a_transformer_reach_it():
    weights = np.where(X[:, 0] > 0, 30.0, 1.0)
    with config_context(enable_metadata_routing=True):
        scale = StandardScaler().set_fit_request(sample_weight=True)
        tree = CARTClassifier(max_depth=2).set_fit_request(sample_weight=True)
        model = Pipeline([("scale", scale), ("pca", PCA(2)), ("tree", tree)])
        scorer = metrics.get_scorer("roc_auc").set_score_request(sample_weight=True)
        objective = make_objective(model, X, y, space={}, scoring=scorer, sample_weight=weights)
        expected = cross_val_score(model, X, y, scoring=scorer, params={"sample_weight": weights})
        assert objective.evaluate([{}])[0].details["scores"] == pytest.approx(expected, abs=1e-9)
