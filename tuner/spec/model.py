"""Options of `tuner predict` and `tuner export`."""

from dataclasses import dataclass
from typing import Literal

from tuner.spec.option import option

ExportFormat = Literal["rules", "sql", "python", "svg", "dot"]
Dialect = Literal["postgresql", "sqlite", "duckdb"]


@dataclass(frozen=True, kw_only=True)
class PredictSpec:
    out: str | None = option(
        None, "Write to this .csv, .tsv or .parquet file instead of standard output.", "FILE"
    )
    keep: tuple[str, ...] = option((), "Copy this column to the output. Can be repeated.", "COLUMN")
    probabilities: bool = option(False, "Add each class's probability.")
    rules: bool = option(False, "Add the decision rule of each prediction.")
    allow_import: tuple[str, ...] = option(
        (), "Allow the model file to import types from this module. Can be repeated.", "MODULE"
    )


@dataclass(frozen=True, kw_only=True)
class ExportSpec:
    format: ExportFormat | None = option(None, "Default: inferred from --out, else rules.")
    out: str | None = option(None, "Write to this file instead of standard output.", "FILE")
    probability_of: str | None = option(
        None, "In SQL or Python, return this class's probability, not the class.", "CLASS"
    )
    dialect: Dialect = option("postgresql", "The SQL dialect.")
