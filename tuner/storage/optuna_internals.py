"""Every use of Optuna's private API in this package."""

from typing import cast

import optuna
import sqlalchemy as sa
from optuna.storages import InMemoryStorage, RDBStorage
from optuna.trial import FrozenTrial


def get_rdb_backend(storage: object) -> RDBStorage | None:
    """Return `storage` if it is an `RDBStorage`, or the one inside a study's cached storage."""
    backend = getattr(storage, "_backend", storage)
    return backend if isinstance(backend, RDBStorage) else None


def create_optuna_tables(connection: sa.Connection) -> None:
    """Create the tables in the current transaction. `RDBStorage` would commit between them."""
    from optuna.storages._rdb import models

    models.BaseModel.metadata.create_all(connection)
    sql = sa.text("INSERT INTO version_info VALUES (1, :schema, :library) ON CONFLICT DO NOTHING")
    connection.execute(sql, {"schema": models.SCHEMA_VERSION, "library": optuna.__version__})


class _UncopiedTrial:
    """Bypasses the deep copy in `create_new_trial`, which costs ten times the constructor."""

    def __init__(self, trial: FrozenTrial) -> None:
        self._trial = trial

    def __deepcopy__(self, memo: object) -> FrozenTrial:
        return self._trial


def add_trial_with_id(storage: InMemoryStorage, study_id: int, trial: FrozenTrial) -> None:
    """Add `trial` under its own id, which dashboard notes and genetic samplers refer to."""
    storage._max_trial_id = trial._trial_id - 1
    storage.create_new_trial(study_id, cast(FrozenTrial, _UncopiedTrial(trial)))
