"""Stores a plan in the database, and rebuilds it from there on any machine."""

import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from tuner.data.dataset import Dataset
from tuner.errors import InvalidInputError, NotFoundError, Option
from tuner.runner import Task
from tuner.runner.sampling import check_dependencies
from tuner.service.orchestrator import apply_default_budget, resolve_study_name
from tuner.service.plan import Plan, make_plan
from tuner.service.reproducibility import find_code_change, require_same_scores
from tuner.spec.study_file import deserialize_spec, serialize_spec
from tuner.storage import Limits, Store, StoredStudy, parse_url
from tuner.storage.identity import StudyIdentity, list_default_names, read_identity
from tuner.storage.trials.rows import validate_name

_SPEC_BLOB, _TABLE_BLOB = "spec", "table"


def validate_limits(plan: Plan) -> Limits:
    """Return the limits of `plan`. Validate them, its name and its sampler before it is stored."""
    spec = plan.spec
    validate_name("a study", plan.name)
    check_dependencies(plan.make_task().sampler)
    timeout = _parse_duration("timeout", spec.timeout)
    return Limits(
        spec.trials, timeout, spec.plateau, _parse_duration("trial_timeout", spec.trial_timeout)
    )


def resolve_plan(plan: Plan, storage: str, allow_import: Collection[str]) -> Plan:
    """Return `plan` with the name of the study that it creates or resumes in `storage`."""
    url = parse_url(storage)
    if url.in_memory or (url.path and not url.path.exists()):
        return plan
    with Store(storage) as store:
        if plan.groups_duplicates and plan.spec.group_duplicates is None:
            plan = _keep_original_splits(store, plan, allow_import)
        definition = plan.definition
        find_change = partial(find_code_change, store, definition, plan.objective)
        name = resolve_study_name(store, definition, plan.spec.name, find_change)
    return replace(plan, resolved_name=name)


def _keep_original_splits(store: Store, plan: Plan, allow_import: Collection[str]) -> Plan:
    """Return the plan that ignores duplicates, if the study to resume was created that way."""

    def find_studies(candidate: Plan) -> list[StudyIdentity]:
        names = [candidate.name]
        if candidate.spec.name is None:
            names = list_default_names(store.database, candidate.name)
        identities = (read_identity(store.database, name) for name in names)
        # A later study with a generated name was made with --no-group-duplicates.
        return [
            study for study in identities if study and (candidate.spec.name or study.is_version_1)
        ]

    definition = plan.definition
    mismatches = [study for study in find_studies(plan) if study.find_differences(definition)]
    if not mismatches:
        return plan
    spec = replace(plan.requested_spec, group_duplicates=False)
    original = make_plan(spec, plan.dataset, allow_import)
    if all(study.find_differences(original.definition) for study in find_studies(original)):
        return plan
    note = (
        "The study keeps its original splits, which separate copies of rows and so overstate "
        "scores. Use a new --name to keep copies together."
    )
    return replace(original, resume_notes=(note,))


def store_plan(store: Store, plan: Plan, limits: Limits, *, submitted: bool) -> StoredStudy:
    """Create the study, or resume it."""
    stored_budget = (
        store.get_study(plan.name).get_state().budget if plan.name in store.list_names() else None
    )
    limits = apply_default_budget(limits, plan.spec.strategy, stored_budget)
    spec = serialize_spec(replace(plan.spec, trials=limits.budget))
    blobs = {_SPEC_BLOB: spec, _TABLE_BLOB: plan.dataset.to_bytes()}
    return store.open_study(plan.name, plan.definition, limits, blobs=blobs, submitted=submitted)


def load_plan(study: StoredStudy, allow_import: Collection[str]) -> Plan:
    spec, table = study.get_blob(_SPEC_BLOB), study.get_blob(_TABLE_BLOB)
    if spec is None or table is None:
        raise NotFoundError(
            f"study {study.name!r} was run from Python, so the database holds no table for it. "
            "View it with tuner dashboard."
        )
    plan = make_plan(deserialize_spec(spec), Dataset.from_bytes(table), allow_import)
    study.require_fingerprint(plan.fingerprint)
    return plan


@dataclass(frozen=True)
class TaskLoader:
    """Builds a task from the database. This is the only object that is sent to a worker."""

    allow_import: tuple[str, ...]

    def __call__(self, study: StoredStudy) -> Task:
        plan = load_plan(study, self.allow_import)
        require_same_scores(study, plan.objective)
        return plan.make_task()


def _parse_duration(name: str, duration: float | str | None) -> float | None:
    if duration is None:
        return None
    with suppress(ValueError):
        return float(duration)
    try:
        with warnings.catch_warnings(action="ignore"):  # pandas deprecates the unit 'd'.
            return float(pd.Timedelta(str(duration).lower()).total_seconds())
    except (ValueError, OverflowError) as error:
        raise InvalidInputError(
            t"{Option(name, duration)} is not a duration. Use a form such as 90, 10m or 1h30m."
        ) from error
