"""All SQL: Optuna's tables and the `tuner_*` tables, on SQLite or PostgreSQL."""

from tuner.storage.definition import ExperimentConflictError, Limits, StudyDefinition
from tuner.storage.optuna_adapter import StudySnapshot
from tuner.storage.sql.url import DatabaseUrl, parse_url
from tuner.storage.state import StopReason, StudyDeletedError
from tuner.storage.status import StudyStatus
from tuner.storage.store import Store
from tuner.storage.study import StoredStudy

__all__ = [
    "DatabaseUrl",
    "ExperimentConflictError",
    "Limits",
    "StopReason",
    "Store",
    "StoredStudy",
    "StudyDefinition",
    "StudyDeletedError",
    "StudySnapshot",
    "StudyStatus",
    "parse_url",
]
