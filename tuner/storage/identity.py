"""The stored definition of a study, which is read before the study is opened or changed."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import sqlalchemy as sa

from tuner.identity import (
    EXPERIMENT,
    LabelChanges,
    find_fingerprint_differences,
    find_label_changes,
    is_version_1,
    make_experiment_attribute,
    rename_choices,
)
from tuner.storage.attributes import read_attributes, read_directions, write_attributes
from tuner.storage.definition import StudyDefinition, describe_distribution_change
from tuner.storage.sql import tables
from tuner.storage.sql.database import Database, Transaction
from tuner.storage.sql.tables import PARAMS, STUDIES, STUDY_SYSTEM_ATTRS, TRIALS, VALUES
from tuner.storage.trials.choices import parse_distribution
from tuner.storage.trials.rows import StudyKey, read_trials
from tuner.trials import SEED, Distributions, TrialRecord

_MAX_RECORD_COUNT = 2_000


@dataclass(frozen=True)
class StudyIdentity:
    """The stored definition of a study, which stock Optuna may have created."""

    key: StudyKey
    directions: tuple[str, ...]
    distributions: Distributions
    system_attrs: Mapping[str, Any]
    user_attrs: Mapping[str, Any]

    @classmethod
    def from_database(cls, transaction: Transaction, study_id: int, name: str) -> Self:
        system_attrs = read_attributes(transaction, STUDY_SYSTEM_ATTRS, study_id)
        query = (
            sa.select(PARAMS.c.param_name, sa.func.min(PARAMS.c.distribution_json))
            .join(TRIALS, TRIALS.c.trial_id == PARAMS.c.trial_id)
            .filter_by(study_id=study_id)
        )
        parameters = transaction.fetch_rows(query.group_by(PARAMS.c.param_name))
        return cls(
            StudyKey(system_attrs.get(tables.ID_ATTRIBUTE, ""), study_id, name),
            read_directions(transaction, study_id),
            {parameter: parse_distribution(text) for parameter, text in parameters},
            system_attrs,
            read_attributes(transaction, tables.STUDY_USER_ATTRS, study_id),
        )

    @property
    def attribute(self) -> Mapping[str, Any] | None:
        """None for a study that stock Optuna created, or that the dashboard renamed."""
        return self.system_attrs.get(EXPERIMENT)

    @property
    def is_version_1(self) -> bool:
        return self.attribute is not None and is_version_1(self.attribute)

    def get_seed(self, definition: StudyDefinition) -> int | None:
        if self.attribute is not None:
            return int(self.attribute["seed"])
        seed = self.user_attrs.get(SEED)
        return seed if definition.fingerprint and isinstance(seed, int) else None

    def find_differences(self, definition: StudyDefinition) -> list[str]:
        """Describe each way in which `definition` differs from the stored definition."""
        relabeled = self._find_label_changes(definition)
        changes = (
            describe_distribution_change(name, stored, definition.distributions[name])
            for name, stored in self.distributions.items()
            if name in definition.distributions and name not in relabeled
        )
        differences = [change for change in changes if change]
        if self.attribute is not None:
            differences += find_fingerprint_differences(
                self.attribute["fingerprint"],
                definition.fingerprint,
                stored_as_version_1=self.is_version_1,
            )
        seed = self.get_seed(definition)
        # Without a fingerprint, the seed affects only the sampler.
        if definition.fingerprint and seed is not None and definition.seed not in (None, seed):
            differences.append(f"the seed was {seed}, now {definition.seed}")
        if definition.directions not in (None, self.directions):
            requested = ", ".join(definition.directions or ())
            differences.append(f"the direction was {', '.join(self.directions)}, now {requested}")
        return differences

    def needs_migration(self, definition: StudyDefinition) -> bool:
        """Return whether a version 1 fingerprint differs from that of `definition`."""
        stored = self.attribute or {}
        return self.is_version_1 and stored["fingerprint"] != definition.fingerprint

    def read_records(self, database: Database, definition: StudyDefinition) -> list[TrialRecord]:
        """Return finished trials with current labels: of a large study, the best and a sample."""
        query = (
            sa.select(TRIALS.c.trial_id)
            .outerjoin(VALUES, VALUES.c.trial_id == TRIALS.c.trial_id)
            .where(TRIALS.c.study_id == self.key.study_id, TRIALS.c.state.in_(["COMPLETE", "FAIL"]))
            .order_by(VALUES.c.value.desc().nulls_last(), TRIALS.c.trial_id)
        )
        rows = database.fetch_rows(query)
        trial_ids = {row.trial_id for row in rows[:: len(rows) // _MAX_RECORD_COUNT + 1]}
        trials = database.read(lambda transaction: read_trials(transaction, self.key, trial_ids))
        changes = self._find_label_changes(definition)
        return [row.record._replace(params=rename_choices(row.params, changes)) for row in trials]

    def has_complete_trial(self, database: Database) -> bool:
        query = TRIALS.select().filter_by(study_id=self.key.study_id, state="COMPLETE")
        return bool(database.fetch_rows(query.limit(1)))

    def set_system_attrs(self, database: Database, attributes: Mapping[str, Any]) -> None:
        arguments = STUDY_SYSTEM_ATTRS, self.key.study_id, attributes
        database.write(lambda transaction: write_attributes(transaction, *arguments))

    def migrate(self, transaction: Transaction, definition: StudyDefinition) -> None:
        """Replace a version 1 fingerprint, and the labels of choices, by those of `definition`."""
        seed = self.get_seed(definition) or 0
        attribute = make_experiment_attribute(seed, definition.fingerprint)
        if definition.default_name is not None:
            attribute["default_name"] = definition.default_name
        write_attributes(
            transaction, STUDY_SYSTEM_ATTRS, self.key.study_id, {EXPERIMENT: attribute}
        )
        trial_ids = sa.select(TRIALS.c.trial_id).filter_by(study_id=self.key.study_id)
        changes = self._find_label_changes(definition).values()
        for old, new in (pair for pairs in changes for pair in pairs.items() if pair[0] != pair[1]):
            for column in (PARAMS.c.distribution_json, tables.TUNER_TRIALS.c.key):
                update = sa.update(column.table).where(column.table.c.trial_id.in_(trial_ids))
                relabeled = sa.func.replace(column, json.dumps(old), json.dumps(new))
                transaction.execute(update.values({column: relabeled}))

    def _find_label_changes(self, definition: StudyDefinition) -> LabelChanges:
        if not self.is_version_1:
            return {}
        return find_label_changes(self.distributions, definition.distributions)


def read_identity(database: Database, name: str) -> StudyIdentity | None:
    def read(transaction: Transaction) -> StudyIdentity | None:
        study_id = transaction.fetch_value(sa.select(STUDIES.c.study_id).filter_by(study_name=name))
        if study_id is None:
            return None
        return StudyIdentity.from_database(transaction, study_id, name)

    return database.read(read)


def list_default_names(database: Database, default_name: str) -> list[str]:
    """List the studies that an experiment with `default_name` may have been stored in.

    They are, newest first: `default_name` with or without a numeric suffix, then studies whose
    generated name had another digest in version 1.
    """
    stem = default_name.rpartition("-")[0]
    current = re.compile(rf"{re.escape(default_name)}(-\d+)?")
    generated = re.compile(rf"{re.escape(stem)}-[0-9a-f]{{8,10}}")
    attrs = STUDY_SYSTEM_ATTRS
    rows = database.fetch_rows(
        sa.select(STUDIES.c.study_name, attrs.c.value_json)
        .outerjoin(attrs, (attrs.c.study_id == STUDIES.c.study_id) & (attrs.c.key == EXPERIMENT))
        .order_by(STUDIES.c.study_id.desc())
    )
    return [name for name, _ in rows if current.fullmatch(name)] + [
        name
        for name, text in rows
        if name != default_name and text and generated.fullmatch(name)
        if is_version_1(stored := json.loads(text)) or stored.get("default_name") == default_name
    ]
