"""Reports a search to scikit-learn's callbacks (`set_callbacks`), with GridSearchCV's tasks."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackContext
from sklearn.utils.metadata_routing import process_routing

from tuner.runner.progress import Callback
from tuner.search.objective import Objective
from tuner.search.rows import Indices, Rows
from tuner.service.search import SearchMethod
from tuner.storage import Limits
from tuner.trials import SEED


class CallbackTasks:
    """The task tree of one call of `search.fit`."""

    def __init__(
        self, search: BaseEstimator, objective: Objective, params: Mapping[str, Any]
    ) -> None:
        self._search = search
        self._objective = objective
        self._has_callbacks = bool(getattr(search, "_skl_callbacks", None))
        self._root = search._init_callback_context(max_subtasks=1 + bool(search.refit))
        if self._has_callbacks and get_config()["enable_metadata_routing"]:
            self._metadata = process_routing(search, "fit", **params).callback
        else:
            self._metadata = search._get_manual_callback_params(params.get("sample_weight"))
        self._evaluation_count = 0

    def report_fit(self) -> AbstractContextManager[None]:
        return self._report_task(self._root)

    @contextmanager
    def report_search(self, method: SearchMethod, limits: Limits) -> Iterator[list[Callback]]:
        """Report the search task, and yield the Optuna callbacks that report its trials."""
        if not self._has_callbacks:
            self._root.subcontext(task_name="search")
            yield []
            return
        trial_limit = method.count_max_trials(self._objective.space, limits)
        context = self._root.subcontext(
            task_name="search",
            max_subtasks=trial_limit and trial_limit * len(self._objective.folds),
            sequential_subtasks=False,
        )
        context.call_on_fit_task_begin(estimator=self._search)
        yield [partial(self._report_trial, context)]
        context.call_on_fit_task_end(estimator=self._search)

    @contextmanager
    def report_refit(self, estimator: BaseEstimator) -> Iterator[None]:
        context = self._root.subcontext(task_name="refit-with-best-params")
        with self._report_task(context), context.propagate_callback_context(estimator):
            yield

    @contextmanager
    def _report_task(
        self, context: CallbackContext, indices: Indices | None = None
    ) -> Iterator[None]:
        """Call both hooks with the rows at `indices`, or with all rows."""
        X, y = self._objective.rows.X, self._objective.rows.y

        def get_arguments(hook: str) -> dict[str, Any]:
            rows = Rows(X, y, metadata=self._metadata.get(hook) or {})
            rows = rows if indices is None else rows.take(indices)
            return {"estimator": self._search, "X": rows.X, "y": rows.y, "metadata": rows.metadata}

        context.call_on_fit_task_begin(**get_arguments("on_fit_task_begin"))
        yield
        context.call_on_fit_task_end(**get_arguments("on_fit_task_end"))

    def _report_trial(
        self, search_context: CallbackContext, study: Study, _trial: FrozenTrial
    ) -> None:
        """Report one task per fold, after the fits, because trials can run in other processes."""
        for fold in self._objective.seeded(study.user_attrs[SEED]).folds:
            if self._evaluation_count == search_context.max_subtasks:
                return  # Another process has raised the study's budget.
            context = search_context.subcontext(
                task_name="candidate-split-evaluation", task_id=self._evaluation_count
            )
            self._evaluation_count += 1
            with self._report_task(context, fold.train):
                pass
