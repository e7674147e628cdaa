"""`TunerSearchCV`: its parameters and fitted attributes."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import optuna
import pandas as pd
from numpy.typing import ArrayLike
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial
from sklearn.base import BaseEstimator
from sklearn.callback import with_callbacks
from sklearn.model_selection import BaseCrossValidator, GridSearchCV
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from tuner.errors import InvalidInputError, hide_passwords
from tuner.runner.progress import Callback
from tuner.search.objective import Objective
from tuner.search.rows import Selective
from tuner.search.selection import select_trials
from tuner.search.strategies.grid import sort_in_grid_order
from tuner.search.strategies.range_expansion import find_edges
from tuner.search_cv.arguments import build_objective, has_metric_list, run_study
from tuner.search_cv.callbacks import CallbackTasks
from tuner.search_cv.results import build_cv_results, warn_of_failures
from tuner.service.optimize import RandomState
from tuner.service.orchestrator import StorageLocation
from tuner.trials import TrialRecord

logger = logging.getLogger(__name__)

type SpaceArgument = Mapping[str, object] | Sequence[Mapping[str, object]]
type Scorer = str | Callable[..., float | Mapping[str, float]]


class _SecretURL(str):
    """A URL whose repr hides the password, because scikit-learn displays every parameter."""

    def __repr__(self) -> str:
        return repr(hide_passwords(self))


# Prediction, scoring and tags are inherited from GridSearchCV.
class TunerSearchCV(GridSearchCV):  # type: ignore[misc]
    """Search an estimator's parameters by cross-validation, as an Optuna study.

    Parameters
    ----------
    estimator : estimator object
        Any scikit-learn estimator or pipeline.
    space : dict or list of dicts, optional
        A list, a range, or a SciPy or Optuna distribution for each parameter. By default, the
        built-in space of `CARTClassifier` and `CARTRegressor`.
    strategy : str or Optuna sampler, default="tpe"
        "tpe", "grid", "random", "refine", "manual", "gp", "cmaes", "qmc" or "nsgaii".
    n_trials : int, optional
        The total number of trials, over all runs. By default "grid" and "manual" are exhaustive,
        and other strategies run 100 trials unless `timeout` or `plateau` is set.
    cv, scoring, n_jobs, refit, verbose, error_score, return_train_score
        As in GridSearchCV. With several metrics, the search optimizes the one that `refit` names,
        or else the first.
    storage : str, path or RDBStorage, optional
        A SQLite or PostgreSQL database, from which the study can be monitored and resumed.
    study_name : str, optional
        By default, derived from the data, folds, metric, estimator and strategy.
    random_state : int or RandomState, optional
        Seeds the search, and replaces every `random_state=None` in `estimator` and `cv`.
    settings : list of dicts, optional
        Parameter sets to evaluate first. The "manual" strategy evaluates only these.
    timeout, plateau, trial_timeout, callbacks
        As in `optimize`.
    pruner : {"median", "halving", "hyperband"} or Optuna pruner, optional
        Stops unpromising trials between folds.
    widen : bool, optional
        Extend a range when the best value is at its bound. By default, only in the built-in space.
    plain : bool, default=False
        Restrict the built-in space to classic CART.
    select : {"best", "simplest"}, default="best"
        "simplest" selects the smallest CART tree within one standard error of the best score.
    param_grid, param_distributions, n_iter, pre_dispatch
        scikit-learn's names for `space` and `n_trials`. `pre_dispatch` has no effect.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_, scorer_, n_splits_
        As in GridSearchCV.
    study_ : optuna.Study
        Backed by `storage` if there is one. After unpickling, an in-memory copy.
    best_trial_, trials_, n_trials_
        As in OptunaSearchCV.
    best_standard_error_ : float or None
        The standard error of the best trial's score.
    simplest_params_ : dict or None
        The parameter set that `select="simplest"` selects. None for other estimators than CART.
    edges_ : tuple
        The parameters whose best value is at a bound of their range.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tuner import CARTClassifier, TunerSearchCV
    >>> search = TunerSearchCV(CARTClassifier(), {"max_depth": [1, 2]}, strategy="grid")
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'max_depth': 2}
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        space: SpaceArgument | None = None,
        *,
        strategy: str | BaseSampler = "tpe",
        n_trials: int | None = None,
        cv: int | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]] | None = 5,
        scoring: Scorer | Collection[str] | Mapping[str, Scorer] | None = None,
        n_jobs: int | None = None,
        storage: StorageLocation | None = None,
        study_name: str | None = None,
        random_state: RandomState = None,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        settings: Sequence[Mapping[str, Any]] | None = None,
        timeout: float | None = None,
        plateau: int | None = None,
        trial_timeout: float | None = None,
        callbacks: Iterable[Callback] | None = None,
        pruner: str | BasePruner | None = None,
        widen: bool | None = None,
        plain: bool = False,
        select: Literal["best", "simplest"] = "best",
        verbose: int = 0,
        error_score: float | Literal["raise"] = np.nan,
        return_train_score: bool = False,
        param_grid: SpaceArgument | None = None,
        param_distributions: SpaceArgument | None = None,
        n_iter: int | None = None,
        pre_dispatch: int | str | None = None,
    ) -> None:
        for name, value in locals().copy().items():
            if name != "self":
                setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        is_secret = name == "storage" and type(value) is str and hide_passwords(value) != value
        super().__setattr__(name, _SecretURL(value) if is_secret else value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_study"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        tags.array_api_support = False  # Fingerprints and scores need NumPy arrays.
        return tags

    @with_callbacks  # type: ignore[untyped-decorator]
    def fit(self, X: ArrayLike, y: ArrayLike | None = None, **params: object) -> Self:
        """Run or resume the search, then refit the selected parameter set on all rows.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The training data.
        y : array-like of shape (n_samples,), optional
            The target.
        **params
            `groups` goes to the splitter, `sample_weight` to the estimator and the scorer, and the
            rest to the estimator. With metadata routing, each goes to the objects that request it.

        Returns
        -------
        self
            The fitted search. The class docstring has an example.
        """
        objective = build_objective(self, X, y, params)
        tasks = CallbackTasks(self, objective, params)
        with tasks.report_fit():
            search = run_study(self, objective, tasks)
            self._snapshot, self._study = search.snapshot, search.stored_study
            self._set_results(search.objective)
            if self.refit:
                self._refit_best(search.objective, tasks)
        return self

    def _set_results(self, objective: Objective) -> None:
        records = list(self._snapshot.records)
        if self.strategy == "grid" and not objective.space.widen:
            param_sets: list[Mapping[str, Any]] = [*(self.settings or ()), {}]
            queued = [objective.space.make_proposal(params) for params in param_sets]
            records = sort_in_grid_order(objective.space, records, queued=queued)
        scorers = {
            name: metric.scorer.scorer if isinstance(metric.scorer, Selective) else metric.scorer
            for name, metric in objective.scoring.metrics.items()
        }
        self.scorer_ = scorers if has_metric_list(self) else scorers[objective.metric_name]
        self.n_splits_, self.n_trials_ = len(objective.folds), len(records)
        self.cv_results_ = build_cv_results(objective, records, self.error_score)
        self.multimetric_ = any("all_scores" in record.outcome.details for record in records)
        warn_of_failures(records, self.error_score)
        self._metric_name, self._records = objective.metric_name, records
        self._set_best_trial(objective, records)

    def _refit_best(self, objective: Objective, tasks: CallbackTasks) -> None:
        estimator = objective.build_estimator(self._records[self.best_index_].params)
        with tasks.report_refit(estimator):
            start = time.perf_counter()
            self.best_estimator_ = objective.rows.fit(estimator)
            self.refit_time_ = time.perf_counter() - start
        if hasattr(estimator, "feature_names_in_"):
            self.feature_names_in_ = estimator.feature_names_in_

    @property
    def study_(self) -> optuna.Study:
        check_is_fitted(self, "cv_results_")
        self._study = getattr(self, "_study", None) or self._snapshot.to_optuna()
        return self._study

    @property
    def trials_(self) -> list[FrozenTrial]:
        return self.study_.trials

    @property
    def best_trial_(self) -> FrozenTrial:
        return self.study_.get_trials(deepcopy=False)[self._records[self.best_index_].number]

    def trials_dataframe(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        """Return `study_.trials_dataframe(*args, **kwargs)`: one row per trial."""
        return self.study_.trials_dataframe(*args, **kwargs)

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        """Return the notebook display, with the search's charts once it is fitted."""
        bundle: dict[str, str] = super()._repr_mimebundle_(**kwargs)
        if "text/html" in bundle and hasattr(self, "best_index_"):
            from tuner.report.notebook import render_search_html

            bundle["text/html"] = render_search_html(
                self._records,
                best_number=self._records[self.best_index_].number,
                metric=self._metric_name,
                estimator=getattr(self, "best_estimator_", None),
            )
        return bundle

    def _set_best_trial(self, objective: Objective, records: list[TrialRecord]) -> None:
        selection = select_trials(objective, records, self.select)
        results, simplest = self.cv_results_, selection.simplest
        if callable(self.refit):
            index = self.refit(results)
            if not (isinstance(index, Integral) and 0 <= int(index) < len(records)):
                raise InvalidInputError(f"refit must return a row index, not {index!r}.", "refit")
        else:
            index = [record.number for record in records].index(selection.chosen.number)
        self.best_index_ = int(index)
        self.best_params_ = results["params"][self.best_index_]
        # If a scorer returns several scores, the first is optimized unless `refit` names another.
        first_column = next(name for name in results if name.startswith("mean_test_"))
        means = results.get(f"mean_test_{objective.metric_name}", results[first_column])
        self.best_score_ = float(means[self.best_index_])
        self.best_standard_error_ = selection.best.standard_error
        self.simplest_params_ = simplest and objective.get_params(simplest.setting)
        self.edges_ = find_edges(objective.space, records)
        for edge in () if objective.space.widen else self.edges_:
            logger.warning(
                "The best %s, %g, is at the %s end of its range. widen=True searches beyond it.",
                edge.parameter,
                edge.value,
                edge.side,
            )
