"""The initial tables. Existing databases have this schema, so a change needs a new revision.

They have no foreign keys to Optuna's tables, so that the dashboard can delete a study.
"""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "tuner_studies",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("study_id", sa.Integer, nullable=False),
        sa.Column("submitted", sa.Boolean, nullable=False),
        sa.Column("budget", sa.BigInteger),
        sa.Column("timeout", sa.Double),
        sa.Column("plateau", sa.BigInteger),
        sa.Column("trial_timeout", sa.Double),
        sa.Column("revision", sa.Integer, nullable=False, server_default="0"),
        sa.Column("opened_with", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("began", sa.Double),
        sa.Column("draws", sa.BigInteger, nullable=False),
        sa.Column("alone_until", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("ending", sa.Text),
        sa.Column("has_result", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("problem", sa.Text),
    )
    op.create_table(
        "tuner_trials",
        sa.Column("study", sa.Text, primary_key=True),
        sa.Column("trial_id", sa.Integer, primary_key=True),
        sa.Column("key", sa.Text),
        sa.Column("deaths", sa.Integer, nullable=False, server_default="0"),
        sa.Column("details", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tuner_workers",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("study", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("keeper", sa.Text, nullable=False),
        sa.Column("supervisor", sa.Text),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("pid_space", sa.Text, nullable=False),
        sa.Column("pid", sa.Integer, nullable=False),
        sa.Column("born", sa.Double, nullable=False),
        sa.Column("lease", sa.Double, nullable=False),
        sa.Column("renewed", sa.Double, nullable=False),
    )
    op.create_table(
        "tuner_claims",
        sa.Column("worker", sa.Text, primary_key=True),
        sa.Column("study", sa.Text, nullable=False),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("trial_id", sa.Integer),
        sa.Column("keys", sa.Text),
        sa.Column("claimed", sa.Double, nullable=False),
    )
    op.create_table(
        "tuner_blobs",
        sa.Column("study", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("is_result", sa.Boolean, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
