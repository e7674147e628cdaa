"""The SQL syntax that differs between databases. All other generated SQL is common to them."""

from collections.abc import Iterable, Sequence

from tuner.model.export.sql_syntax import format_literal
from tuner.spec.model import Dialect

type Stage = dict[str, str]
"""Expressions by alias. They refer to the table's columns and to the previous stage's aliases."""

_IS_SQLITE = "CAST(TRUE AS TEXT) = '1'"


class SqlDialect:
    name: Dialect
    quote = '"'
    distinguishes_identifier_case = False

    def quote_identifier(self, name: str) -> str:
        return self.quote + name.replace(self.quote, self.quote * 2) + self.quote

    def select_fragment(self, *, sqlite: str, postgresql: str, duckdb: str) -> str:
        """Return this dialect's fragment. Fragments must not contain user text or line breaks."""
        return {"sqlite": sqlite, "postgresql": postgresql, "duckdb": duckdb}[self.name]

    def format_error(self, message: str, value: str, sql_type: str) -> str:
        """Return an expression of `sql_type` that aborts the query with `message` and `value`."""
        # SQLite quotes an invalid JSON path in its error, and PostgreSQL an invalid integer.
        call = self.select_fragment(
            sqlite="JSON_EXTRACT('0', '$ ' ||", postgresql="(", duckdb="ERROR("
        )
        text = f"{format_literal(f'tuner: {message}: ')} || {value}"
        return f"CAST(CAST({call} {text}) AS INTEGER) AS {sql_type})"

    def bind_stages(self, stages: Sequence[Stage], row: str, body: str) -> str:
        """Return an expression that evaluates each of `stages` once, as `row`, and then `body`."""
        definitions, source = [], ""
        for index, stage in enumerate(stages):
            aliases = ", ".join(map(self.quote_identifier, stage))
            columns = ",\n    ".join(stage.values())
            # OFFSET stops the planner from copying these expressions into each of their uses.
            definitions.append(
                f"{row}_{index} ({aliases}) AS (SELECT\n    {columns}\n  {source}LIMIT 1 OFFSET 0)"
            )
            source = f"FROM {row}_{index} AS {row} "
        return "(WITH\n  " + ",\n  ".join(definitions) + f"\nSELECT {body}\n{source.rstrip()})"

    def format_checks(self, names: Iterable[str]) -> list[tuple[str, str]]:
        """Return `CASE` arms that fail where the database would misread the columns `names`."""
        return []


class SqliteDialect(SqlDialect):
    name = "sqlite"
    # SQLite treats an unknown name in double quotes as a string literal.
    quote = "`"


class PostgresqlDialect(SqlDialect):
    """The default dialect, whose SQL also runs on SQLite."""

    name = "postgresql"
    distinguishes_identifier_case = True

    def select_fragment(self, *, sqlite: str, postgresql: str, duckdb: str) -> str:
        # Block comments nest in PostgreSQL and not in SQLite, so each skips the other's fragment.
        return f"/*/**/ {sqlite} -- */ {postgresql}\n        "

    def format_checks(self, names: Iterable[str]) -> list[tuple[str, str]]:
        rounds_floats = self.select_fragment(
            sqlite="FALSE",
            postgresql="CAST(CAST(0.30000000000000004e0 AS DOUBLE PRECISION) AS TEXT) = '0.3'",
            duckdb="FALSE",
        )
        checks = [
            ("1 / 2 > 0", "this SQL is not for DuckDB. Export with", "'--dialect duckdb'"),
            (rounds_floats, "this session rounds floats. Run", "'SET extra_float_digits = 1'"),
        ]
        for name in names:
            literal = format_literal(name)
            is_unknown = f"{_IS_SQLITE} AND CAST({self.quote_identifier(name)} AS TEXT) = {literal}"
            checks.append((is_unknown, "no such column (or use --dialect sqlite)", literal))
        return [(sql, self.format_error(text, value, "INTEGER")) for sql, text, value in checks]


class DuckdbDialect(SqlDialect):
    name = "duckdb"

    def bind_stages(self, stages: Sequence[Stage], row: str, body: str) -> str:
        # DuckDB executes a correlated subquery as a join, which would reorder the rows.
        structs = [
            "{\n    "
            + ",\n    ".join(f"{self.quote_identifier(name)}: {sql}" for name, sql in stage.items())
            + "\n  }"
            for stage in stages
        ]
        calls = [f"\n  .list_transform(lambda {row}: {sql})" for sql in (*structs[1:], body)]
        return f"([{structs[0]}]){''.join(calls)}[1]"


DIALECTS = {d.name: d for d in (PostgresqlDialect(), SqliteDialect(), DuckdbDialect())}
