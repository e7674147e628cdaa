"""A study's directions and attributes, in Optuna's tables."""

import json
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from tuner.storage.sql.database import Transaction
from tuner.storage.sql.tables import DIRECTIONS
from tuner.storage.trials.rows import to_json, validate_name

METRIC_NAMES = "study:metric_names"


def read_attributes(transaction: Transaction, table: sa.Table, study_id: int) -> dict[str, Any]:
    rows = transaction.fetch_rows(table.select().filter_by(study_id=study_id))
    return {row.key: json.loads(row.value_json) for row in rows}


def write_attributes(
    transaction: Transaction, table: sa.Table, study_id: int, attributes: Mapping[str, Any]
) -> None:
    for key in attributes:
        validate_name("an attribute", key)
    rows = [(study_id, key, to_json(value)) for key, value in attributes.items()]
    transaction.insert_rows(table, rows, replace=True)


def advance_counter(transaction: Transaction, study_id: int, key: str, value: int) -> bool:
    """Set the system attribute `key` to `value` if it is absent or `value - 1`; else False."""
    sql = """INSERT INTO study_system_attributes AS stored (study_id, key, value_json)
        VALUES (:id, :key, :new) ON CONFLICT (study_id, key)
        DO UPDATE SET value_json = excluded.value_json WHERE stored.value_json = :old"""
    return transaction.execute(sql, id=study_id, key=key, new=str(value), old=str(value - 1)) > 0


def read_directions(transaction: Transaction, study_id: int) -> tuple[str, ...]:
    query = DIRECTIONS.select().filter_by(study_id=study_id).order_by("objective")
    return tuple(row.direction.lower() for row in transaction.fetch_rows(query))
