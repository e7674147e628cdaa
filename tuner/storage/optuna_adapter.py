"""Conversion of stored studies and trials to and from Optuna's objects."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, Self

import optuna
import sqlalchemy as sa
from optuna.storages import InMemoryStorage, RDBStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from tuner.storage.optuna_internals import add_trial_with_id
from tuner.storage.sql.connections import connect_sqlite, get_postgres_options, is_read_only
from tuner.storage.sql.url import DatabaseUrl
from tuner.storage.trials.rows import TrialRow
from tuner.trials import Outcome, TrialRecord


class _Password(str):
    """A string whose value is omitted from its repr and its pickle."""

    def __repr__(self) -> str:
        return "'***'"

    def __reduce__(self) -> tuple[type[str], tuple[()]]:
        return str, ()  # With an empty password, libpq reads its password file.

    def __deepcopy__(self, memo: object) -> Self:
        return self


def create_rdb_storage(database_url: DatabaseUrl) -> RDBStorage:
    engine_options: dict[str, Any]
    if database_url.is_sqlite:
        # An idle pooled connection would keep later commits in the WAL, out of the database file.
        engine_options = {"connect_args": {"timeout": 60}, "poolclass": sa.NullPool}
        if is_read_only(database_url):
            engine_options["creator"] = partial(connect_sqlite, database_url, timeout=60)
    else:
        options = {
            name: _Password(value) if "password" in name else value
            for name, value in get_postgres_options(database_url).items()
        }
        # Prepared statements fail behind a pooler in transaction mode.
        options["prepare_threshold"] = None
        engine_options = {"connect_args": options, "pool_pre_ping": True}
    # Optuna passes the URL through str.format.
    url = database_url.engine_url.render_as_string().replace("{", "{{").replace("}", "}}")
    return RDBStorage(
        url,
        engine_kwargs=engine_options,
        skip_compatibility_check=True,  # The store checked the schema when it was opened.
        skip_table_creation=True,
    )


def to_frozen(trial: TrialRow) -> FrozenTrial:
    outcome = trial.outcome
    return FrozenTrial(
        number=trial.number,
        state=outcome.state,
        value=None,
        values=outcome.values,
        datetime_start=None if trial.start is None else datetime.fromtimestamp(trial.start),
        datetime_complete=None if trial.end is None else datetime.fromtimestamp(trial.end),
        params=dict(trial.params),
        distributions=dict(trial.distributions),
        user_attrs=dict(outcome.user_attrs),
        system_attrs=dict(trial.system_attrs),
        intermediate_values=dict(outcome.intermediate_values),
        trial_id=trial.id,
    )


def from_frozen(trial: FrozenTrial) -> TrialRow:
    """Convert `trial` without its times, id and number, which the caller sets."""
    outcome = Outcome(trial.state, trial.values, trial.user_attrs, {}, trial.intermediate_values)
    return TrialRow(trial.params, trial.distributions, outcome, trial.system_attrs)


@dataclass(frozen=True)
class StudySnapshot:
    """A picklable copy of a study's attributes and trials."""

    name: str
    directions: Sequence[str]
    user_attrs: Mapping[str, Any]
    system_attrs: Mapping[str, Any]
    trials: Sequence[TrialRow] = field(repr=False)

    @property
    def records(self) -> list[TrialRecord]:
        """The finished trials, sorted by number."""
        return [trial.record for trial in self.trials if trial.is_finished]

    def to_optuna(self) -> optuna.Study:
        """Create an in-memory copy of the study."""
        storage = InMemoryStorage()
        with _suppress_optuna_logging():
            directions = [StudyDirection[direction.upper()] for direction in self.directions]
            study_id = storage.create_new_study(directions, self.name)
        for key, value in self.user_attrs.items():
            storage.set_study_user_attr(study_id, key, value)
        for key, value in self.system_attrs.items():
            storage.set_study_system_attr(study_id, key, value)
        for trial in self.trials:
            add_trial_with_id(storage, study_id, to_frozen(trial))
        return optuna.Study(self.name, storage)


@contextmanager
def _suppress_optuna_logging() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
