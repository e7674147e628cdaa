"""Creating a study, or resuming one after checking that its definition is unchanged."""

import secrets
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from tuner.identity import EXPERIMENT, make_experiment_attribute
from tuner.storage.attributes import METRIC_NAMES, write_attributes
from tuner.storage.blobs import invalidate_result
from tuner.storage.definition import ExperimentConflictError, Limits, StudyDefinition
from tuner.storage.deletion import delete_orphans
from tuner.storage.identity import StudyIdentity
from tuner.storage.sql import tables
from tuner.storage.sql.database import Transaction
from tuner.storage.sql.tables import STUDIES, STUDY_SYSTEM_ATTRS
from tuner.storage.state import read_state, update_state
from tuner.storage.status import count_trials_by_state
from tuner.storage.trials.rows import StudyKey
from tuner.storage.workers import leases
from tuner.trials import SEED


def ensure_study(transaction: Transaction, name: str, definition: StudyDefinition) -> StudyKey:
    """Create or find the study, which stock Optuna may have created, and acquire its lock."""
    sql = "INSERT INTO studies (study_name) VALUES (:name) ON CONFLICT DO NOTHING"
    is_new = transaction.execute(sql, name=name) > 0
    query = sa.select(STUDIES.c.study_id).filter_by(study_name=name)
    study_id = transaction.fetch_value(query.with_for_update())
    if is_new:
        directions = enumerate(definition.directions or ("minimize",))
        rows = [(study_id, index, direction.upper()) for index, direction in directions]
        transaction.insert_rows(tables.DIRECTIONS, rows)
    _store_definition(transaction, study_id, name, definition)
    query = sa.select(tables.TUNER_STUDIES.c.id).select_from(tables.MANAGED_STUDIES)
    stable_id = transaction.fetch_value(query.where(STUDIES.c.study_id == study_id))
    return StudyKey(stable_id or _register_study(transaction, study_id), study_id, name)


def _store_definition(
    transaction: Transaction, study_id: int, name: str, definition: StudyDefinition
) -> None:
    stored = StudyIdentity.from_database(transaction, study_id, name)
    if differences := stored.find_differences(definition):
        raise ExperimentConflictError.from_differences(name, differences)
    if stored.needs_migration(definition):
        stored.migrate(transaction, definition)
    if stored.attribute is None:
        seeds = stored.get_seed(definition), definition.seed, definition.fallback_seed
        # Existing trials of such a study were verified by scoring them again with seed 0.
        default = 0 if definition.fingerprint and stored.distributions else secrets.randbits(31)
        seed = next((seed for seed in seeds if seed is not None), default)
        attribute = make_experiment_attribute(seed, definition.fingerprint)
        system_attrs: dict[str, Any] = {EXPERIMENT: attribute}
        if definition.metric_names:
            system_attrs[METRIC_NAMES] = definition.metric_names
        write_attributes(transaction, STUDY_SYSTEM_ATTRS, study_id, system_attrs)
        if definition.fingerprint:
            write_attributes(transaction, tables.STUDY_USER_ATTRS, study_id, {SEED: seed})


def _register_study(transaction: Transaction, study_id: int) -> str:
    """Add the study to `tuner_studies`, and return its id there."""
    delete_orphans(transaction)
    stable_id = leases.generate_id()
    write_attributes(transaction, STUDY_SYSTEM_ATTRS, study_id, {tables.ID_ATTRIBUTE: stable_id})
    sql = """INSERT INTO tuner_studies (id, study_id, submitted, draws)
        SELECT :id, :study_id, false, count(*) FROM trials WHERE study_id = :study_id"""
    transaction.execute(sql, id=stable_id, study_id=study_id)
    return stable_id


def set_limits(transaction: Transaction, study: StudyKey, limits: Limits, submitted: bool) -> None:
    """Store `limits`, and reopen the study unless its budget is met."""
    state = read_state(transaction, study, lock=True)
    live_workers = leases.reap_lost_workers(transaction, study)
    counts = count_trials_by_state(transaction, study)
    finished_count = counts["COMPLETE"] + counts["PRUNED"] + counts["FAIL"]
    new = state._replace(**asdict(limits), submitted=bool(state.submitted or submitted))
    if limits.budget is not None and finished_count >= limits.budget:
        new = new._replace(stop_reason=state.stop_reason or "budget")
    elif state.stop_reason or not live_workers:
        new = new._replace(stop_reason=None, start_time=None, initial_finished_count=finished_count)
        invalidate_result(transaction, study)
    update_state(transaction, study, state, new)
