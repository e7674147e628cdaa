"""Alembic's entry point. It runs inside the caller's transaction, under the schema lock."""

from alembic import context

from tuner.storage.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
