"""The columns that Core statements and bulk inserts use. `schema` creates the tables.

Optuna's own definitions are private, and importing them loads SQLAlchemy's ORM.
"""

from typing import Any

import sqlalchemy as sa
from optuna.trial import TrialState
from sqlalchemy import Boolean, DateTime, Double, Enum, Integer, LargeBinary, Text

ID_ATTRIBUTE = "tuner:id"
"""The system attribute that holds a study's id in `tuner_studies`."""

_METADATA = sa.MetaData()
_VALUE_TYPES = ("FINITE", "INF_POS", "INF_NEG", "NAN")


def _define(name: str, key_size: int = 2, /, **types: Any) -> sa.Table:
    """Define a table whose first `key_size` columns are the conflict target of an upsert."""
    columns = (sa.Column(column, column_type) for column, column_type in types.items())
    return sa.Table(name, _METADATA, *columns, info={"unique_key": list(types)[:key_size]})


STUDIES = _define("studies", study_id=Integer, study_name=Text)
DIRECTIONS = _define(
    "study_directions",
    study_id=Integer,
    objective=Integer,
    direction=Enum("NOT_SET", "MINIMIZE", "MAXIMIZE", name="studydirection"),
)
STUDY_USER_ATTRS = _define("study_user_attributes", study_id=Integer, key=Text, value_json=Text)
STUDY_SYSTEM_ATTRS = _define("study_system_attributes", study_id=Integer, key=Text, value_json=Text)
TRIALS = _define(
    "trials",
    1,
    trial_id=Integer,
    number=Integer,
    study_id=Integer,
    state=Enum(*TrialState.__members__, name="trialstate"),
    datetime_start=DateTime,
    datetime_complete=DateTime,
)
PARAMS = _define(
    "trial_params", trial_id=Integer, param_name=Text, param_value=Double, distribution_json=Text
)
VALUES = _define(
    "trial_values",
    trial_id=Integer,
    objective=Integer,
    value=Double,
    value_type=Enum(*_VALUE_TYPES, name="trialvaluetype"),
)
STEPS = _define(
    "trial_intermediate_values",
    trial_id=Integer,
    step=Integer,
    intermediate_value=Double,
    intermediate_value_type=Enum(*_VALUE_TYPES, name="trialintermediatevaluetype"),
)
TRIAL_USER_ATTRS = _define("trial_user_attributes", trial_id=Integer, key=Text, value_json=Text)
TRIAL_SYSTEM_ATTRS = _define("trial_system_attributes", trial_id=Integer, key=Text, value_json=Text)
TRIAL_HEARTBEATS = _define("trial_heartbeats", trial_id=Integer)
TRIAL_CHILD_TABLES = (PARAMS, VALUES, STEPS, TRIAL_USER_ATTRS, TRIAL_SYSTEM_ATTRS)

TUNER_STUDIES = _define(
    "tuner_studies",
    id=Text,
    study_id=Integer,
    revision=Integer,
    ending=Text,
    submitted=Boolean,
    has_result=Boolean,
)
TUNER_TRIALS = _define("tuner_trials", study=Text, trial_id=Integer, key=Text, details=Text)
WORKERS = _define("tuner_workers", study=Text, keeper=Text)
CLAIMS = _define(
    "tuner_claims",
    1,
    worker=Text,
    study=Text,
    token=Text,
    size=Integer,
    trial_id=Integer,
    keys=Text,
    claimed=Double,
)
BLOBS = _define(
    "tuner_blobs",
    study=Text,
    name=Text,
    part=Integer,
    digest=Text,
    is_result=Boolean,
    content=LargeBinary,
)

MANAGED_STUDIES = TUNER_STUDIES.join(STUDIES, STUDIES.c.study_id == TUNER_STUDIES.c.study_id).join(
    STUDY_SYSTEM_ATTRS,
    (STUDY_SYSTEM_ATTRS.c.study_id == STUDIES.c.study_id)
    & sa.text(f"""key = '{ID_ATTRIBUTE}' AND value_json = '"' || tuner_studies.id || '"'"""),
)
"""The studies of `tuner_studies` that still exist. SQLite reuses the `study_id` of deleted ones."""
