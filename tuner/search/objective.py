"""The objective: a parameter set's mean cross-validation score, on folds that are fixed once."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from optuna import Trial
from optuna.samplers import BaseSampler
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator
from sklearn.model_selection import BaseCrossValidator

from tuner.family import get_search_family
from tuner.search import reproducibility
from tuner.search.evaluators.base import Batch, EvaluationContext, Evaluator, FoldScores
from tuner.search.fingerprint import fingerprint_estimator, fingerprint_folds, fingerprint_rows
from tuner.search.metrics import Scoring, drop_unsupported_weights, make_scoring, validate_scoring
from tuner.search.optuna_adapter import run_trial
from tuner.search.outcomes import STANDARD_ERROR, compute_outcomes
from tuner.search.rows import Fold, Rows, get_final_step
from tuner.search.space.default_space import create_default_space
from tuner.search.space.search_space import SearchSpace
from tuner.search.strategies import make_strategy
from tuner.search.validation import (
    make_folds,
    validate_parameter_names,
    validate_rows,
    validate_splitter,
)
from tuner.trials import Distributions, Outcome, Params, ShouldPrune, Strategy, TrialRecord

type Scorer = str | Callable[..., float | Mapping[str, float]]


def make_objective(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    space: Params | Sequence[Params] | SearchSpace | None = None,
    cv: int | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]] | None = 5,
    scoring: Scorer | Sequence[str] | Mapping[str, Scorer] | None = None,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    plain: bool = False,
    metric: str | None = None,
    pos_label: object = None,
    train_scores: bool = False,
    fit_params: Mapping[str, Any] | None = None,
    raise_errors: bool = False,
    prune: bool | None = None,
) -> Objective:
    """Create an Optuna objective that cross-validates `estimator`. Higher is better.

    Parameters
    ----------
    estimator : scikit-learn estimator
        Trials of a CART estimator, alone or as a Pipeline's last step, share one tree per fold.
    X, y : array-like
        The features and the target. `y` is None for an unsupervised estimator.
    space : dict or list of dict, optional
        A list, range or distribution per parameter. CART estimators have a default space.
    cv : int, splitter or iterable of index pairs, default=5
        As for `cross_val_score`. The folds are drawn once, from the study's seed.
    scoring : str, callable, list or dict, optional
        As for `cross_validate`.
    groups : array-like, optional
        Group labels for the splitter.
    sample_weight : array-like, optional
        Passed to the scorer and to `fit`. In a Pipeline, only the last step receives it.
    plain : bool, default=False
        Restrict the default space to classic CART.
    metric : str, optional
        The name of the score to optimize if there are several. Defaults to the first.
    pos_label : str, int or bool, optional
        The positive class of F1, precision, recall, Jaccard, average precision and Brier score.
    train_scores : bool, default=False
        Also score each fold's training rows.
    fit_params : dict, optional
        Additional arguments of `fit`.
    raise_errors : bool, default=False
        Propagate a trial's exception instead of recording a failed trial.
    prune : bool, optional
        Whether `study.optimize` prunes between folds. Defaults to True if a pruner was chosen.

    Returns
    -------
    Objective
        The argument for `tuner.optimize` or for Optuna's `study.optimize`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tuner import CARTClassifier, make_objective, optimize
    >>> X, y = load_iris(return_X_y=True)
    >>> objective = make_objective(CARTClassifier(), X, y, space={"max_depth": [1, 3]})
    >>> optimize(objective, n_trials=2).best_params
    {'max_depth': 3}
    """
    rows = validate_rows(estimator, Rows(X, y, sample_weight, groups, dict(fit_params or {})))
    scorers = make_scoring(estimator, scoring, metric, pos_label)
    if rows.sample_weight is not None:
        scorers = drop_unsupported_weights(scorers, estimator)
    is_default = space is None
    if space is None:
        name = scorers.primary.standard_name
        space = create_default_space(
            estimator, rows.X, rows.y, sample_weight=rows.sample_weight, plain=plain, metric=name
        )
    elif not isinstance(space, SearchSpace):
        space = SearchSpace.parse(space)
    validate_parameter_names(estimator, space)
    splitter = validate_splitter(cv, estimator, rows)
    objective = Objective(
        estimator, rows, space, splitter, scorers, train_scores, raise_errors, prune, is_default
    )
    validate_scoring(scorers, estimator, rows, objective.folds)
    return objective


def _use_sklearn_config[Method: Callable[..., Any]](method: Method) -> Method:
    @wraps(method)
    def wrapper(self: Objective, *args: Any, **kwargs: Any) -> Any:
        with config_context(**self.config):
            return method(self, *args, **kwargs)

    return cast(Method, wrapper)


@dataclass(frozen=True, eq=False, repr=False)
class Objective:
    """A cross-validation objective. Create one with `make_objective`.

    Calling it with an Optuna trial returns the trial's mean score. It is thread-safe, and pickles
    without its caches.

    Examples
    --------
    >>> from tuner import CARTRegressor, make_objective
    >>> make_objective(CARTRegressor(), [[0], [1], [2], [3]], [0, 1, 2, 3], cv=2)
    <Objective: r2 of CARTRegressor>
    """

    estimator: Any
    rows: Rows
    space: SearchSpace
    splitter: BaseCrossValidator
    scoring: Scoring
    train_scores: bool
    raise_errors: bool
    prune: bool | None
    compare_untuned: bool
    """Whether a search starts from the untuned estimator if that scores clearly higher."""
    seed: int = 0
    config: Mapping[str, Any] = field(default_factory=get_config)
    """scikit-learn's configuration, which is otherwise local to a thread."""

    def __repr__(self) -> str:
        return f"<Objective: {self.metric_name} of {type(self.estimator).__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def __call__(self, trial: Trial) -> float:
        return run_trial(trial, self, self.space, self.prune)

    @property
    def X(self) -> Any:
        return self.rows.X

    @property
    def y(self) -> Any:
        return self.rows.y

    @property
    def metric_name(self) -> str:
        return self.scoring.primary_name

    @property
    def scorer(self) -> Any:
        return self.scoring.primary.scorer

    @property
    def distributions(self) -> Distributions:
        return self.space.distributions

    @cached_property
    def folds(self) -> list[Fold]:
        return make_folds(self.splitter, self.rows, self.seed)

    @property
    def is_safe_in_process(self) -> bool:
        """Whether trials run no transformer, scorer or estimator that might crash or hang."""
        is_standard = all(metric.standard_name for metric in self.scoring.metrics.values())
        is_safe = get_search_family(self.estimator).is_safe_in_process
        return is_standard and is_safe and not get_final_step(self.estimator)[0]

    @property
    def shares_work(self) -> bool:
        return self._evaluator.shares_work

    @property
    def slow_parameters(self) -> tuple[str, ...]:
        return self._evaluator.slow_parameters

    def make_default_strategy(self) -> Strategy:
        return self.make_strategy("tpe")

    def make_strategy(self, strategy: str | BaseSampler, queued: Sequence[Params] = ()) -> Strategy:
        """Create a strategy over this objective's space that proposes `queued` first."""
        return make_strategy(
            strategy,
            self.space,
            slow_parameters=self.slow_parameters,
            queued=queued,
            is_below_untuned=self._is_below_untuned if self.compare_untuned else None,
        )

    def copy_without_space(self) -> Self:
        """Return a copy that records errors, and builds trees only to the requested limits."""
        return replace(self, space=SearchSpace.parse({}), train_scores=False, raise_errors=False)

    @cached_property
    def untuned_outcome(self) -> Outcome:
        with warnings.catch_warnings(action="ignore"):
            return self.copy_without_space().evaluate([{}])[0]

    def _is_below_untuned(self, params: Params) -> bool:
        untuned = self.untuned_outcome
        if untuned.values is None:
            return False
        margin = untuned.user_attrs.get(STANDARD_ERROR, 0.0) / 2
        (value,) = self.evaluate([params])[0].values or (-np.inf,)
        return bool(value < untuned.values[0] - margin)

    def get_fingerprint(self) -> dict[str, str]:
        return self._fingerprint_without_space | self.space.get_fingerprint()

    @cached_property
    def _fingerprint_without_space(self) -> dict[str, str]:
        # Use seed 0, since a study is looked up by fingerprint before its seed is known.
        data = fingerprint_rows(self.rows) | fingerprint_folds(self.seeded(0).folds)
        return data | {"metric": self.scoring.describe()} | fingerprint_estimator(self.estimator)

    def seeded(self, seed: int) -> Self:
        """Return this objective with `seed` in place of every `random_state=None`.

        Parameters
        ----------
        seed : int
            Seeds the estimator and the splitter. A study's seed is `study.user_attrs["seed"]`.

        Returns
        -------
        Objective
            An objective that reproduces the scores of a study with this seed.

        Examples
        --------
        >>> from tuner import CARTRegressor, make_objective
        >>> objective = make_objective(CARTRegressor(), [[0], [1], [2], [3]], [0, 1, 2, 3], cv=2)
        >>> objective.seeded(7).refit({}).random_state
        7
        """
        if seed == self.seed:
            return self
        # Cache the copy, so that the trials of an Optuna study share its tree cache.
        copy: Self | None = self.__dict__.get("_seeded_copy")
        if copy is None or copy.seed != seed:
            copy = self.__dict__["_seeded_copy"] = replace(self, seed=seed)
        return copy

    def warm_up(self) -> None:
        get_search_family(self.estimator).precompile()

    @_use_sklearn_config
    def evaluate(
        self, param_sets: Sequence[Params], should_prune: ShouldPrune | None = None
    ) -> list[Outcome]:
        """Cross-validate `param_sets`. `should_prune` requires a single parameter set."""
        scores, batches = self._create_batches(param_sets, include_train=self.train_scores)
        return compute_outcomes(self._context, batches, scores, should_prune, self.raise_errors)

    def find_score_change(
        self, records: Sequence[TrialRecord], *, include_failures: bool = False
    ) -> str | None:
        """Rescore some of `records`. Describe a score that has changed, or return None."""
        if records:
            self.warm_up()
        fold_sizes = [len(fold.validation) for fold in self.folds]
        # Recording hides warnings, but keeps a filter that makes them fail a trial.
        with warnings.catch_warnings(record=True):
            return reproducibility.find_score_change(
                records, self._score_fold, self.metric_name, fold_sizes, include_failures
            )

    @_use_sklearn_config
    def _score_fold(self, params: Params, fold: int) -> dict[str, float]:
        scores, (batch,) = self._create_batches([params], include_train=self.train_scores)
        batch.score_fold(fold)
        if scores.errors:
            raise scores.errors[0]
        return {name: float(table[0, fold]) for name, table in scores.validation.items()}

    def get_params(self, params: Params) -> dict[str, Any]:
        """Decode `params` for `set_params`. The untuned trial gets the estimator's own values."""
        if params or not self.compare_untuned:
            return self.space.decode(params)
        own_params = self.estimator.get_params()
        return {name: own_params[name] for name in self.space.distributions}

    @_use_sklearn_config
    def compute_mean_scores(
        self, param_sets: Sequence[Params]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the mean training and validation scores of `param_sets`, NaN for a failure."""
        scores, batches = self._create_batches(param_sets, include_train=True)
        for batch in batches:
            for fold in range(len(self.folds)):
                batch.score_fold(fold)
        name = self.metric_name
        return scores.train[name].mean(axis=1), scores.validation[name].mean(axis=1)

    def build_estimator(self, params: Params) -> Any:
        """Return an unfitted, seeded estimator with `params` set."""
        return self._context.build_estimator(self.space.decode(params))

    @_use_sklearn_config
    def refit(self, params: Params, rows: Rows | None = None) -> BaseEstimator:
        """Fit a new estimator with `params`.

        Parameters
        ----------
        params : dict
            A parameter set as Optuna stores it, such as `study.best_params`.
        rows : Rows, optional
            The training data. Defaults to all of the objective's rows.

        Returns
        -------
        scikit-learn estimator
            A fitted clone of the objective's estimator.

        Examples
        --------
        >>> from tuner import CARTRegressor, make_objective
        >>> objective = make_objective(CARTRegressor(), [[0], [1], [2], [3]], [0, 1, 2, 3], cv=2)
        >>> objective.refit({"max_depth": 1}).predict([[3]])
        array([2.5])
        """
        return (self.rows if rows is None else rows).fit(self.build_estimator(params))

    @_use_sklearn_config
    def fit_fold_estimators(self, params: Params) -> list[Any]:
        """Return an estimator with `params` for each fold, fitted on its training rows."""
        _, (batch,) = self._create_batches([params])
        return [batch.fit_estimator(0, fold) for fold in range(len(self.folds))]

    @cached_property
    def _context(self) -> EvaluationContext:
        return EvaluationContext(self.estimator, self.rows, self.folds, self.scoring, self.seed)

    @cached_property
    @_use_sklearn_config
    def _evaluator(self) -> Evaluator:
        return get_search_family(self.estimator).create_evaluator(self._context, self.space)

    def _create_batches(
        self, param_sets: Sequence[Params], *, include_train: bool = False
    ) -> tuple[FoldScores, list[Batch]]:
        scores = FoldScores(len(param_sets), len(self.folds), include_train=include_train)
        decoded = dict(enumerate(map(self.space.decode, param_sets)))
        return scores, self._evaluator.create_batches(param_sets, decoded, scores)
