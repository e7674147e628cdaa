"""Translates a search's parameters, and the arguments of its `fit`, for the service layer."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from tuner.errors import InvalidInputError, Option
from tuner.runner import Progress
from tuner.search.metrics import Metric, own_score
from tuner.search.objective import Objective, make_objective
from tuner.search.rows import Selective
from tuner.search.space.search_space import SearchSpace
from tuner.search.validation import validate_parameter_names
from tuner.search_cv.callbacks import CallbackTasks
from tuner.service.optimize import parse_seed
from tuner.service.search import FinishedSearch, SearchMethod, run_search
from tuner.storage import Limits

_PRINT_INTERVAL_SECONDS = 1.0


def build_objective(
    search: GridSearchCV, X: ArrayLike, y: ArrayLike | None, params: dict[str, Any]
) -> Objective:
    _check_options(search)
    space = _get_aliased_parameter(search, "space", "param_grid", "param_distributions")
    if space is None and search.strategy == "manual" and search.settings:
        space = SearchSpace.from_param_sets(search.settings)
    may_be_multimetric = callable(search.scoring) or has_metric_list(search)
    is_routed = bool(params) and get_config()["enable_metadata_routing"]
    objective = make_objective(
        search.estimator,
        X,
        y,
        space=space,
        scoring=search.scoring,
        plain=search.plain,
        metric=search.refit if may_be_multimetric and isinstance(search.refit, str) else None,
        train_scores=search.return_train_score,
        raise_errors=isinstance(search.error_score, str),
        **(
            _route_by_request(search, X, y, params)
            if is_routed
            else _route_by_name(search, **params)
        ),
    )
    if is_routed:
        objective = _route_to_scorers(objective, params)
    space = objective.space.extend_with(search.settings or ())
    validate_parameter_names(search.estimator, space)
    widen = space.widen if search.widen is None else bool(search.widen)
    return replace(objective, space=replace(space, widen=widen))


def run_study(search: GridSearchCV, objective: Objective, tasks: CallbackTasks) -> FinishedSearch:
    method = SearchMethod(search.strategy, search.pruner, search.settings or ())
    budget = _get_aliased_parameter(search, "n_trials", "n_iter")
    limits = Limits(budget, search.timeout, search.plateau, search.trial_timeout)
    with tasks.report_search(method, limits) as callbacks:
        return run_search(
            objective,
            method,
            limits,
            storage=search.storage,
            study_name=search.study_name,
            seed=parse_seed(search.random_state),
            n_jobs=search.n_jobs,
            progress=_make_progress_printer(objective.metric_name) if search.verbose else None,
            callbacks=[*callbacks, *(search.callbacks or ())],
        )


def _make_progress_printer(metric: str) -> Callable[[Progress], None]:
    last_print_time = -math.inf

    def print_progress(progress: Progress) -> None:
        nonlocal last_print_time
        is_due = time.monotonic() > last_print_time + _PRINT_INTERVAL_SECONDS
        if (
            is_due or progress.finished_count == progress.budget
        ) and progress.best_value is not None:
            last_print_time = time.monotonic()
            counts = f"{progress.finished_count:,} trials, {progress.failed_count:,} failed"
            print(f"{counts}, best {metric} {progress.best_value:.6g}")

    return print_progress


def _get_aliased_parameter(search: GridSearchCV, *names: str) -> Any:
    """Return the value of the one parameter among the aliases `names` that is set, or None."""
    passed_names = [name for name in names if getattr(search, name) is not None]
    if len(passed_names) > 1:
        aliases = " and ".join(passed_names)
        raise InvalidInputError(t"{aliases} are aliases. Pass only {Option(names[0])}.")
    return getattr(search, passed_names[0]) if passed_names else None


def has_metric_list(search: GridSearchCV) -> bool:
    return isinstance(search.scoring, list | tuple | set | Mapping)


def _check_options(search: GridSearchCV) -> None:
    if search.select not in ("best", "simplest"):
        raise InvalidInputError(t"{Option('select', search.select)} must be 'best' or 'simplest'.")
    if isinstance(search.error_score, str) and search.error_score != "raise":
        raise InvalidInputError(
            t"{Option('error_score', search.error_score)} must be 'raise' or a number."
        )
    if has_metric_list(search) and search.refit is True:
        raise InvalidInputError(
            t"with several metrics, {Option('refit')} must name one, or be a callable or False."
        )


def _route_by_name(
    search: GridSearchCV, /, groups: Any = None, sample_weight: Any = None, **fit_params: Any
) -> dict[str, Any]:
    return {
        "cv": search.cv,
        "groups": groups,
        "sample_weight": sample_weight,
        "fit_params": fit_params,
    }


def _route_by_request(
    search: GridSearchCV, X: ArrayLike, y: ArrayLike | None, params: dict[str, Any]
) -> dict[str, Any]:
    routed = process_routing(search, "fit", **params)
    split_params = routed.splitter.split
    cv = search.cv.split(X, y, **split_params) if split_params.keys() - {"groups"} else search.cv
    return {"cv": cv, "groups": split_params.get("groups"), "fit_params": routed.estimator.fit}


def _route_to_scorers(objective: Objective, params: dict[str, Any]) -> Objective:
    # Routing the names in place of the values shows which keyword takes which argument.
    names = {name: name for name, value in params.items() if value is not None}
    metrics = dict(objective.scoring.metrics)
    metadata: dict[str, Any] = {}
    for name, metric in objective.scoring.metrics.items():
        scorer = metric.scorer
        router = MetadataRouter(owner="TunerSearchCV").add(
            scorer=check_scoring(objective.estimator) if scorer is own_score else scorer,
            method_mapping=MethodMapping().add(caller="fit", callee="score"),
        )
        if requests := dict(router.route_params(caller="fit", params=names).scorer.score):
            metrics[name] = Metric(Selective(scorer, requests))
            metadata |= {source: params[source] for source in requests.values()}
    rows = replace(objective.rows, metadata=metadata)
    return replace(objective, rows=rows, scoring=replace(objective.scoring, metrics=metrics))
