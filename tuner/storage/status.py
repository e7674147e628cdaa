"""The progress of a study, read without loading its trials."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from tuner.storage.attributes import METRIC_NAMES, read_attributes, read_directions
from tuner.storage.sql import tables
from tuner.storage.sql.database import Transaction
from tuner.storage.sql.tables import TRIALS, VALUES
from tuner.storage.state import StopReason, StudyState, read_state
from tuner.storage.trials.rows import (
    CONSTRAINTS_KEY,
    StudyKey,
    compute_violation,
    decode_number,
    to_seconds,
)
from tuner.storage.workers import leases
from tuner.trials import FAILURE

_MAX_FAILURE_COUNT = 5
_RATE_WINDOW_TRIALS = 2000

type Stage = Literal["waiting", "running", "ending", "ended", "finished"]


class Failure(NamedTuple):
    number: int
    reason: str


@dataclass(frozen=True)
class StudyStatus:
    name: str
    state: Stage
    """Open without workers; open with workers; stopped with claims; without claims; finalized."""
    ending: StopReason | None
    submitted: bool
    metric: str | None
    complete: int
    pruned: int
    failed: int
    running: int
    queued: int
    budget: int | None
    best_value: float | None
    """None while no feasible trial is complete, and for a study with several directions."""
    rate: float | None
    """Trials per second, over the most recent trials."""
    seconds_left: float | None
    failures: tuple[Failure, ...]
    """The most recent failures, newest first."""
    workers: tuple[str, ...]
    problem: str | None

    @property
    def finished(self) -> int:
        return self.complete + self.pruned + self.failed


def count_trials_by_state(transaction: Transaction, study: StudyKey) -> defaultdict[str, int]:
    query = sa.select(TRIALS.c.state, sa.func.count()).filter_by(study_id=study.study_id)
    return defaultdict(int, transaction.fetch_rows(query.group_by(TRIALS.c.state)))


def read_status(transaction: Transaction, study: StudyKey) -> StudyStatus:
    state = read_state(transaction, study)
    live = [worker for worker in leases.list_workers(transaction, study) if not worker.is_lost()]
    workers = tuple(sorted(str(worker.process) for worker in live if worker.role != "supervisor"))
    counts = count_trials_by_state(transaction, study)
    finished_count = counts["COMPLETE"] + counts["PRUNED"] + counts["FAIL"]
    stage = _get_stage(state, bool(workers), leases.count_claimed(live))
    rate = _read_rate(transaction, study, state)
    system_attrs = read_attributes(transaction, tables.STUDY_SYSTEM_ATTRS, study.study_id)
    return StudyStatus(
        name=study.name,
        state=stage,
        ending=state.stop_reason,
        submitted=bool(state.submitted),
        metric=", ".join(system_attrs.get(METRIC_NAMES, ())) or None,
        complete=counts["COMPLETE"],
        pruned=counts["PRUNED"],
        failed=counts["FAIL"],
        running=leases.count_claimed(live),
        queued=counts["WAITING"],
        budget=state.budget,
        best_value=_read_best_value(transaction, study),
        rate=rate,
        seconds_left=_estimate_seconds(state, finished_count, rate) if stage == "running" else None,
        failures=_read_failures(transaction, study) if counts["FAIL"] else (),
        workers=workers,
        problem=state.problem,
    )


def _get_stage(state: StudyState, has_workers: bool, claimed_count: int) -> Stage:
    if state.stop_reason is None:
        return "running" if has_workers else "waiting"
    return "finished" if state.has_result else "ending" if claimed_count else "ended"


def _read_best_value(transaction: Transaction, study: StudyKey) -> float | None:
    directions = read_directions(transaction, study.study_id)
    if len(directions) > 1:
        return None
    best, sql_best = (max, sa.func.max) if directions[0] == "maximize" else (min, sa.func.min)
    values = VALUES.select().join(TRIALS, TRIALS.c.trial_id == VALUES.c.trial_id)
    values = values.filter_by(study_id=study.study_id, state="COMPLETE")
    extremes = values.with_only_columns(
        sql_best(VALUES.c.value).label("value"), VALUES.c.value_type
    )
    # Values are read before constraints, so a trial that finishes in between is not counted.
    rows = transaction.fetch_rows(extremes.group_by(VALUES.c.value_type))
    if _read_infeasible_ids(transaction, study):
        rows = transaction.fetch_rows(values)
        infeasible_ids = _read_infeasible_ids(transaction, study)
        rows = [row for row in rows if row.trial_id not in infeasible_ids]
    return best((decode_number(row.value, row.value_type) for row in rows), default=None)


def _read_infeasible_ids(transaction: Transaction, study: StudyKey) -> set[int]:
    table = tables.TRIAL_SYSTEM_ATTRS
    query = table.select().where(table.c.key.like(f"{CONSTRAINTS_KEY}%"))
    query = query.join(TRIALS, TRIALS.c.trial_id == table.c.trial_id)
    constraints: dict[int, dict[str, Any]] = defaultdict(dict)
    for row in transaction.fetch_rows(query.filter_by(study_id=study.study_id)):
        constraints[row.trial_id][row.key] = json.loads(row.value_json)
    return {trial_id for trial_id, attrs in constraints.items() if compute_violation(attrs)}


def _read_rate(transaction: Transaction, study: StudyKey, state: StudyState) -> float | None:
    if state.start_time is None:
        return None
    times = TRIALS.c.datetime_start, TRIALS.c.datetime_complete
    query = sa.select(*times).where(*(column.is_not(None) for column in times))
    query = query.filter_by(study_id=study.study_id).order_by(TRIALS.c.trial_id.desc())
    rows = transaction.fetch_rows(query.limit(_RATE_WINDOW_TRIALS))
    spans = [(to_seconds(start) or 0.0, to_seconds(end) or 0.0) for start, end in rows]
    # Exclude earlier runs, because the pause between runs would lower the rate.
    if not (spans := [(start, end) for start, end in spans if end >= state.start_time]):
        return None
    seconds = max(end for _, end in spans) - min(start for start, _ in spans)
    return len(spans) / seconds if seconds > 0 else None


def _estimate_seconds(state: StudyState, finished_count: int, rate: float | None) -> float | None:
    by_budget = max(0, state.budget - finished_count) / rate if state.budget and rate else None
    return min((left for left in (by_budget, state.seconds_left) if left is not None), default=None)


def _read_failures(transaction: Transaction, study: StudyKey) -> tuple[Failure, ...]:
    attrs = tables.TRIAL_USER_ATTRS
    query = (
        sa.select(TRIALS.c.number, attrs.c.value_json)
        .outerjoin(attrs, (attrs.c.trial_id == TRIALS.c.trial_id) & (attrs.c.key == FAILURE))
        .where(TRIALS.c.study_id == study.study_id, TRIALS.c.state == "FAIL")
        .order_by(TRIALS.c.number.desc())
    )
    return tuple(
        Failure(number, str(json.loads(reason)) if reason else "no reason was recorded")
        for number, reason in transaction.fetch_rows(query.limit(_MAX_FAILURE_COUNT))
    )
