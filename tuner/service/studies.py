"""The use cases that plan, run and submit a study, serve as a worker, and fetch outputs."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import joblib

from tuner.errors import InvalidInputError, Option
from tuner.model.output_files import write_atomically
from tuner.runner import Progress, run_daemon, run_finalizer, run_study
from tuner.search.result import StudyResult
from tuner.service.finalization import Finalizer, StudyOutputs, finalize_study
from tuner.service.orchestrator import open_store
from tuner.service.output_directory import choose_directory
from tuner.service.plan import Plan, load_table, make_plan, read_spec
from tuner.service.plan_repository import (
    TaskLoader,
    load_plan,
    resolve_plan,
    store_plan,
    validate_limits,
)
from tuner.service.reproducibility import require_same_scores
from tuner.spec.study import DEFAULT_STORAGE, STORAGE_VARIABLE, StudySpec, TuneSpec
from tuner.storage import Store, StoredStudy, StudyStatus
from tuner.storage.protection import protect_database


class WrittenOutputs(NamedTuple):
    result: StudyResult
    paths: list[Path]
    """The paths of the model, the trials and the report."""


def prepare_study(
    source: str, flags: Mapping[str, object], allow_import: tuple[str, ...]
) -> tuple[Plan, TuneSpec, str]:
    """Return the plan, the spec and the database URL for `source`, a study file or a table."""
    spec = read_spec(source, flags)
    default_storage = os.environ.get(STORAGE_VARIABLE) or DEFAULT_STORAGE
    storage = default_storage if spec.storage is None else spec.storage
    plan = make_plan(spec, load_table(spec), allow_import)
    return resolve_plan(plan, storage, allow_import), spec, storage


def tune_study(
    plan: Plan,
    spec: TuneSpec,
    storage: str,
    allow_import: tuple[str, ...] = (),
    progress: Callable[[Progress], object] | None = None,
) -> WrittenOutputs:
    """Create or resume the study of `plan`, run it to its end, and write its outputs."""
    limits = validate_limits(plan)
    choose_directory(plan.name, None, spec.out, overwrite=spec.overwrite)
    isolated = not plan.objective.is_safe_in_process
    with ExitStack() as stack:
        n_jobs = stack.enter_context(_configure_backend(spec))
        protect_database(storage, table_path := _get_table_path(spec))
        store = stack.enter_context(open_store(storage, n_jobs, limits, isolated=isolated))
        is_stored = plan.name in store.list_names()
        study_id = store.get_study(plan.name).key.id if is_stored else "not stored"
        choose_directory(plan.name, study_id, spec.out, overwrite=spec.overwrite)
        study = store_plan(store, plan, limits, submitted=False)
        while (outputs := StudyOutputs.from_study(study)) is None:
            require_same_scores(study, plan.objective)
            plan.objective.warm_up()
            run_study(
                study,
                TaskLoader(allow_import),
                n_jobs=n_jobs,
                progress=progress,
                in_process_task=None if isolated else plan.make_task(),
                isolated=isolated,
            )
            run_finalizer(study, lambda _: finalize_study(study, plan, finished=True).to_blobs())
        return _write_outputs(study, outputs, spec.out, spec.overwrite, table_path)


def submit_study(plan: Plan, storage: str) -> StudyStatus:
    limits = validate_limits(plan)
    protect_database(storage, _get_table_path(plan.spec))
    with Store(storage) as store:
        if store.is_temporary:
            raise InvalidInputError(
                t"workers cannot reach an in-memory database. Pass another {Option('storage')}."
            )
        return store_plan(store, plan, limits, submitted=True).get_status()


def run_worker(
    storage: str, *, n_jobs: int, study: str | None, until_idle: bool, allow_import: tuple[str, ...]
) -> None:
    hooks = TaskLoader(allow_import), Finalizer(allow_import)
    if declined := run_daemon(storage, *hooks, n_jobs=n_jobs, study=study, until_idle=until_idle):
        reasons = (f"study {name!r} was skipped: {reason}" for name, reason in declined.items())
        raise InvalidInputError("\n".join(reasons))


def fetch_outputs(
    storage: str, name: str, *, out: str | None, overwrite: bool, allow_import: tuple[str, ...]
) -> WrittenOutputs:
    """Write the stored outputs of study `name`, or those of its best trial so far."""
    with Store(storage, create=False) as store:
        study = store.get_study(name)
        choose_directory(name, study.key.id, out, overwrite=overwrite)
        # A study is ended but not finalized if it was stopped or its last worker crashed.
        if study.get_status().state == "ended" and not store.is_read_only:
            run_finalizer(study, Finalizer(allow_import))
        if (outputs := StudyOutputs.from_study(study)) is None:
            outputs = finalize_study(study, load_plan(study, allow_import), finished=False)
        return _write_outputs(study, outputs, out, overwrite, store.database_url.path)


def _get_table_path(spec: StudySpec) -> Path | None:
    return None if spec.data is None else Path(spec.data)


def _write_outputs(
    study: StoredStudy, outputs: StudyOutputs, out: str | None, overwrite: bool, source: Path | None
) -> WrittenOutputs:
    """Write the files of `outputs`, with permissions no wider than those of `source`."""
    # Check the directory again, because another study may have written to it in the meantime.
    directory = choose_directory(study.name, study.key.id, out, overwrite=overwrite)
    for name, content in outputs.files.items():
        write_atomically(directory / name, content, source=source)
    return WrittenOutputs(outputs.result, [directory / name for name in outputs.files])


@contextmanager
def _configure_backend(spec: TuneSpec) -> Iterator[int]:
    """Activate the joblib backend of `spec`, and yield `n_jobs`."""
    if spec.workers == 0:
        raise InvalidInputError(t"{Option('workers')} cannot be 0. Pass 1 or more, or -1.")
    if (spec.backend == "dask") != (spec.scheduler is not None):
        raise InvalidInputError(
            t"{Option('backend', 'dask')} and {Option('scheduler')} require each other."
        )
    if spec.scheduler is None:
        yield spec.workers or 1
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InvalidInputError("Dask is not installed. Install tuner[dask].", "backend") from error
    # The client logs a traceback when it loses the scheduler, which the runner reports itself.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = Client(spec.scheduler, timeout=10)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InvalidInputError(
            t"no Dask scheduler answers at {spec.scheduler}: {error}", "scheduler"
        ) from error
    with client, joblib.parallel_config(backend="dask"):
        yield spec.workers or -1
