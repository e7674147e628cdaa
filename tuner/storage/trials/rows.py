"""Bulk reads and writes of trials in Optuna's tables, without its ORM."""

import gc
import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa
from optuna.trial import TrialState

from tuner.errors import InvalidInputError
from tuner.storage.sql.database import Transaction
from tuner.storage.sql.tables import PARAMS, TRIAL_CHILD_TABLES, TRIALS, TUNER_TRIALS
from tuner.storage.trials.choices import (
    CHOICE_ATTRIBUTES,
    encode_choice,
    parse_distribution,
    serialize_distribution,
)
from tuner.trials import DETAILS, FAILURE, Distributions, Outcome, Params, TrialRecord

UNSAVED = -1
"""The id and number of a trial that has no row yet."""

RUNNING = Outcome(TrialState.RUNNING, None, {}, {}, {})

CONSTRAINTS_KEY = "constraints"
"""A sampler's `constraints_func` stores a list in this system attribute. `Trial.set_constraint`
stores one number in "constraints:NAME"."""

_EPOCH = datetime(1970, 1, 1)  # Optuna's times are naive UTC.
_MAX_NAME_LENGTH = 512
_MAX_STEP = 2**31 - 1
# `optuna.copy_study` omits `tuner_trials`. The details of a faster trial are cheap to recompute,
# and a system attribute would be a noticeable part of its cost.
_MIN_SECONDS_FOR_DETAILS_ATTRIBUTE = 0.01
# CmaEsSampler pickles its state into these system attributes, and unpickles them.
# They are never stored: each worker rebuilds the state from the trials.
_PICKLED_PREFIXES = ("cma:optimizer", "sepcma:optimizer", "cmawm:optimizer")
_NON_FINITE_VALUES = {"INF_POS": math.inf, "INF_NEG": -math.inf, "NAN": math.nan}
_WRITTEN_TABLES = (TRIALS, TUNER_TRIALS, *TRIAL_CHILD_TABLES)


class StudyKey(NamedTuple):
    id: str
    """The id in `tuner_studies`. Unlike Optuna's `study_id` on SQLite, it is never reused."""
    study_id: int
    name: str


class TrialRow(NamedTuple):
    """All stored data of a trial in any state. `start` and `end` are Unix times."""

    params: Params
    distributions: Distributions
    outcome: Outcome
    system_attrs: Mapping[str, Any] = {}
    key: str | None = None
    start: float | None = None
    end: float | None = None
    id: int = UNSAVED
    number: int = UNSAVED

    @property
    def is_finished(self) -> bool:
        return self.outcome.state.is_finished()

    @property
    def record(self) -> TrialRecord:
        violation = compute_violation(self.system_attrs) if self.system_attrs else 0.0
        return TrialRecord(self.number, self.params, self.distributions, self.outcome, violation)


def compute_violation(system_attrs: Mapping[str, Any]) -> float:
    """Return the sum of the positive constraint values, which is 0 for a feasible trial."""
    values = list(system_attrs.get(CONSTRAINTS_KEY) or ())
    values += [system_attrs[key] for key in system_attrs if key.startswith(f"{CONSTRAINTS_KEY}:")]
    return float(sum(value for value in values if value > 0))


def make_failure(reason: str) -> Outcome:
    return Outcome(TrialState.FAIL, None, {FAILURE: reason}, {}, {})


def validate_name(kind: str, name: str, field: str | None = None) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable()):
        expected = f"1 to {_MAX_NAME_LENGTH} printable characters"
        raise InvalidInputError(f"{kind}'s name must be {expected}, not {name!r:.60}.", field)


def validate_step(step: int) -> None:
    if step > _MAX_STEP:
        raise InvalidInputError(f"step {step:,} exceeds the maximum of {_MAX_STEP:,}.", "step")


def _convert_numpy(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays
        return value.tolist()
    raise TypeError(f"an attribute of type {type(value).__name__} is not JSON-serializable")


_encode_json = json.JSONEncoder(
    default=_convert_numpy, separators=(",", ":"), check_circular=False
).encode
_decode_json = json.JSONDecoder().decode


def to_json(value: Any) -> str:
    # Most attributes are numbers, for which the encoder's overhead dominates.
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return repr(value)
    return _encode_json(value)


def allocate_trial_ids(transaction: Transaction, count: int) -> Sequence[int]:
    """Allocate ids. Call under the study lock: Optuna expects a study's ids to appear in order."""
    if transaction.is_sqlite:
        first = transaction.fetch_value("SELECT coalesce(max(trial_id), 0) + 1 FROM trials")
        return range(first, first + count)
    rows = transaction.fetch_rows(
        "SELECT nextval('trials_trial_id_seq') FROM generate_series(1, :count)", count=count
    )
    return sorted(id_ for (id_,) in rows)


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Rows have no reference cycles, but allocating many triggers expensive collections."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


@_disable_gc()
def write_trials(
    transaction: Transaction, study: StudyKey, trials: Sequence[TrialRow], *, replace: bool
) -> None:
    """Insert `trials`, which have ids and numbers. With `replace`, update existing rows."""
    rows: dict[str, list[tuple[Any, ...]]] = {table.name: [] for table in _WRITTEN_TABLES}
    trial_rows, tuner_rows, param_rows, values, steps, user_rows, system_rows = rows.values()
    json_cache: dict[int, str] = {}
    for params, distributions, outcome, attrs, key, start, end, id_, number in trials:
        times = _format_timestamp(start), _format_timestamp(end)
        trial_rows.append((id_, number, study.study_id, outcome.state.name, *times))
        details = _encode_json(outcome.details) if outcome.details else None
        if details and start and end and end - start >= _MIN_SECONDS_FOR_DETAILS_ATTRIBUTE:
            system_rows.append((id_, DETAILS, details))
            details = None
        tuner_rows.append((study.id, id_, key, details))
        for name, value in params.items():
            distribution = distributions[name]
            if (serialized := json_cache.get(id(distribution))) is None:
                serialized = json_cache[id(distribution)] = serialize_distribution(distribution)
            param_rows.append((id_, name, float(distribution.to_internal_repr(value)), serialized))
        for objective, value in enumerate(outcome.values or ()):
            values.append((id_, objective, *_encode_number(value)))
        for step, value in outcome.intermediate_values.items():
            steps.append((id_, step, *_encode_number(value)))
        for name, value in outcome.user_attrs.items():
            user_rows.append((id_, name, to_json(value)))
        for name, value in attrs.items():
            if name in CHOICE_ATTRIBUTES:
                system_rows.append((id_, name, to_json(encode_choice(value))))
            elif not name.startswith(_PICKLED_PREFIXES):
                system_rows.append((id_, name, to_json(value)))
    for table in _WRITTEN_TABLES:
        transaction.insert_rows(table, rows[table.name], replace=replace)


def _format_timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return (_EPOCH + timedelta(0, seconds)).isoformat(" ", "microseconds")


def _encode_number(value: float) -> tuple[float | None, str]:
    if math.isfinite(value):
        return float(value), "FINITE"
    return None, "NAN" if math.isnan(value) else "INF_POS" if value > 0 else "INF_NEG"


@_disable_gc()
def read_trials(transaction: Transaction, study: StudyKey, ids: Collection[int]) -> list[TrialRow]:
    """Return the trials with `ids`, sorted by id."""
    # A join is quadratic on PostgreSQL until it has statistics of the study.
    source = "FROM tuner_trials x WHERE x.study = :study AND x.trial_id = t.trial_id"
    # The states are read first, so a trial that is read as finished has all its rows.
    trial_rows = transaction.fetch_by_ids(
        f"""SELECT trial_id, number, state, datetime_start, datetime_complete,
            (SELECT key {source}), (SELECT details {source})
        FROM trials t WHERE trial_id IN :ids AND study_id + 0 = :study_id ORDER BY trial_id""",
        sorted(ids),
        study=study.id,
        study_id=study.study_id,
    )
    ids = [row[0] for row in trial_rows]
    param_rows, values, steps, user_rows, system_rows = (
        _read_children(transaction, table, ids) for table in TRIAL_CHILD_TABLES
    )
    trials = []
    for id_, number, state, start, end, key, details in trial_rows:
        params, distributions = {}, {}
        for _, name, value, serialized in param_rows.get(id_, ()):
            distributions[name] = distribution = parse_distribution(serialized)
            params[name] = distribution.to_external_repr(value)
        attrs = {
            name: _decode_json(text)
            for _, name, text in system_rows.get(id_, ())
            if not name.startswith(_PICKLED_PREFIXES)
        }
        outcome = Outcome(
            TrialState[state],
            [decode_number(*row[2:]) for row in sorted(values.get(id_, ()))] or None,
            {name: _decode_json(text) for _, name, text in user_rows.get(id_, ())},
            attrs.pop(DETAILS, None) or (json.loads(details) if details else {}),
            {row[1]: decode_number(*row[2:]) for row in steps.get(id_, ())},
        )
        start, end = to_seconds(start), to_seconds(end)
        trials.append(TrialRow(params, distributions, outcome, attrs, key, start, end, id_, number))
    return trials


def _read_children(
    transaction: Transaction, table: sa.Table, ids: list[int]
) -> dict[int, list[Any]]:
    # Parameters keep the order in which they were suggested, which some samplers rely on.
    order = "ORDER BY trial_id, param_id" if table is PARAMS else ""
    sql = f"SELECT {', '.join(table.c.keys())} FROM {table.name} WHERE trial_id IN :ids {order}"
    by_trial: dict[int, list[Any]] = {}
    for row in transaction.fetch_by_ids(sql, ids):
        by_trial.setdefault(row[0], []).append(row)
    return by_trial


def decode_number(value: float, value_type: str) -> float:
    return _NON_FINITE_VALUES.get(value_type, value)


def to_seconds(timestamp: str | datetime | None) -> float | None:
    if timestamp is None:
        return None
    time = datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp
    return (time - _EPOCH).total_seconds()
