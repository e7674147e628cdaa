"""The cost of an exported SQL expression as the tree grows, up to the export's size limit.

The tree is a regression on five normal columns. Each time is one query, including its parsing and
planning, with the database's default settings. PostgreSQL runs on loopback.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import psycopg

from benchmarks.harness import create_parser, measure_seconds, print_table
from tests.postgres import PostgresServer, find_binaries
from tuner import CARTRegressor, export_model

LEAF_COUNTS = (500, 5_000)
ROW_COUNT = 20_000


def measure_queries(server: PostgresServer) -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 5))).add_prefix("x")
    y = X.sum(axis=1) + rng.normal(size=ROW_COUNT)
    trees = [CARTRegressor(max_leaf_nodes=count).fit(X, y) for count in LEAF_COUNTS]
    columns = ", ".join(f"{name} double precision" for name in X)
    values = ", ".join(map(str, X.itertuples(index=False, name=None)))
    connections = {
        "sqlite": sqlite3.connect(":memory:"),
        "duckdb": duckdb.connect(),
        "postgresql": psycopg.connect(server.get_url("postgres")),
    }
    for dialect, connection in connections.items():
        with closing(connection):
            connection.execute(f"CREATE TABLE all_rows ({columns})")
            connection.execute(f"INSERT INTO all_rows VALUES {values}")
            connection.execute("CREATE TABLE one_row AS SELECT * FROM all_rows LIMIT 1")
            cells = []
            for table in ("one_row", "all_rows"):
                for tree in trees:
                    query = f"SELECT {export_model(tree, 'sql', dialect=dialect)} FROM {table}"
                    seconds = measure_seconds(lambda c=connection, q=query: c.execute(q).fetchall())
                    cells.append(f"{seconds:.3f}")
            yield [dialect, *cells]


def main() -> None:
    parser = create_parser(__doc__)
    parser.parse_args()
    if (binaries := find_binaries()) is None:
        parser.error("PostgreSQL's server binaries (initdb, pg_ctl) are not installed")
    sizes = [f"{count:,} leaves" for count in LEAF_COUNTS]
    header = [f"{rows}, {size}" for rows in ("1 row", f"{ROW_COUNT:,} rows") for size in sizes]
    with PostgresServer(binaries) as server:
        print_table("Seconds for one query", ["Dialect", *header], measure_queries(server))


if __name__ == "__main__":
    main()
