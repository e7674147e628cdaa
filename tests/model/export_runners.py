"""Load rows as users do, execute a model's export on them, and return its predictions."""

import sqlite3
import subprocess
import warnings
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pandas as pd
import psycopg
import sqlalchemy as sa

from tuner import export_model

FRAME_TARGETS = ["python", "sqlite", "default-on-sqlite", "postgresql", "duckdb"]
CSV_TARGETS = ["sqlite-csv", "default-on-sqlite-csv", "postgresql-csv", "duckdb-csv"]
QUERY_ERRORS = (sqlite3.Error, psycopg.Error, duckdb.Error)
SESSION_TIME_ZONE = "America/New_York"


def quote_identifier(name):
    return '"' + name.replace('"', '""') + '"'


def run_python(model, rows, **options):
    namespace = {}
    exec(export_model(model, "python", **options), namespace)
    return [namespace["predict"](row) for row in rows.to_dict("records")]


@dataclass
class ExportRunner:
    postgres_url: str
    directory: Path

    def predict(self, target, model, rows, **options):
        """`target` is in FRAME_TARGETS or CSV_TARGETS, or is "duckdb-frame" or "sqlite-shell"."""
        if target == "python":
            return run_python(model, rows, **options)
        database, _, loader = target.removeprefix("default-on-").partition("-")
        if not target.startswith("default"):
            options["dialect"] = database
        expression = export_model(model, "sql", **options)
        if loader == "csv":
            rows.to_csv(self.csv_path, index=False)
        # No ORDER BY: an export must not make a database reorder a table scan.
        query = f"SELECT {expression} FROM t"
        return [value for (value,) in getattr(self, f"query_{database}")(query, rows, loader)]

    @property
    def csv_path(self):
        return self.directory / "rows.csv"

    def query_sqlite(self, query, rows, loader):
        """With a `loader`, the sqlite3 program runs `query`. It can be older than the module."""
        database_path = self.directory / "rows.db"
        database_path.unlink(missing_ok=True)
        with closing(sqlite3.connect(database_path if loader else ":memory:")) as connection:
            if loader != "csv":
                rows.to_sql("t", connection, index=False)
            if not loader:
                return connection.execute(query).fetchall()
        script = f".import --csv {self.csv_path.name} t\n" if loader == "csv" else ""
        process = subprocess.run(
            ["sqlite3", "-bail", database_path],
            input=f"{script}CREATE TABLE predictions AS {query};\n".encode(),
            cwd=self.directory,
            capture_output=True,
        )
        if process.returncode:
            raise sqlite3.OperationalError(process.stderr.decode(errors="replace"))
        with closing(sqlite3.connect(database_path)) as connection:
            return connection.execute("SELECT * FROM predictions").fetchall()

    def query_postgresql(self, query, rows, loader):
        engine = sa.create_engine(self.postgres_url, poolclass=sa.NullPool)
        with engine.connect() as connection:  # never commits, so each call starts without a table
            driver = connection.connection.driver_connection
            # SQLAlchemy cannot bind every column name, so the columns are renamed after loading.
            aliased = rows.set_axis([f"c{index}" for index in range(rows.shape[1])], axis=1)
            connection.begin()
            aliased.reset_index(drop=True).to_sql("t", connection, index_label="row_index")
            for alias, name in zip(aliased, rows, strict=True):
                driver.execute(f"ALTER TABLE t RENAME {alias} TO {quote_identifier(name)}")
            if loader == "csv":
                driver.execute("TRUNCATE t; ALTER TABLE t DROP row_index")
                with driver.cursor().copy("COPY t FROM STDIN (FORMAT csv, HEADER)") as copy:
                    copy.write(self.csv_path.read_bytes())
            else:
                query += " ORDER BY row_index"  # INSERT can fill free space in an earlier page.
            driver.execute(f"SET TIME ZONE '{SESSION_TIME_ZONE}'")
            return driver.execute(query).fetchall()

    def query_duckdb(self, query, rows, loader):
        with duckdb.connect(config={"threads": 1}) as connection:
            connection.execute(f"SET TimeZone = '{SESSION_TIME_ZONE}'")
            if loader == "csv":
                connection.read_csv(self.csv_path, header=True).create("t")
            elif loader == "frame":
                connection.from_df(rows).create("t")
            else:
                # On a DB-API connection pandas declares SQLite's types, which are narrower here.
                types = {name: get_duckdb_type(column.dtype) for name, column in rows.items()}
                types = {name: sql_type for name, sql_type in types.items() if sql_type}
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    rows.to_sql("t", connection, index=False, dtype=types, method="multi")
            return connection.execute(query).fetchall()


def get_duckdb_type(dtype):
    if isinstance(dtype, pd.DatetimeTZDtype):
        return "TIMESTAMPTZ"
    return {"float64": "DOUBLE", "int64": "BIGINT"}.get(str(dtype).lower())
