"""Options for reading a table and assigning column roles."""

from dataclasses import dataclass
from typing import Literal

from tuner.spec.option import option


@dataclass(frozen=True, kw_only=True)
class ReadSpec:
    """Overrides format detection, in `tune`, `submit`, `predict` and `load_dataset`.

    Parameters
    ----------
    sheet : str, optional
        The worksheet name.
    header_row, data_row : int, optional
        The row numbers of the header and of the first data row, from 1.
    delimiter : str, optional
        One ASCII character, or "tab".
    quotes : {"standard", "literal"}, optional
        Whether double quotes enclose cells or are ordinary text.
    encoding : str, optional
        A Python codec name.
    decimal : {"point", "comma"}, optional
        The decimal mark.
    date_order : {"day-first", "month-first"}, optional
        The order of day and month in dates such as 01/02/2024.
    century_start : int, optional
        The first of the 100 years that two-digit years denote.
    missing : tuple of str, default=()
        Additional missing-value markers.

    Examples
    --------
    >>> from tuner.spec.table import ReadSpec
    >>> ReadSpec(decimal="comma", missing=("-999",)).missing
    ('-999',)
    """

    sheet: str | None = option(None, "The sheet of an Excel workbook.", "NAME")
    header_row: int | None = option(None, "The header row number, from 1.", "N", ge=1)
    data_row: int | None = option(None, "The first row of data, from 1.", "N", ge=2)
    delimiter: str | None = option(None, "The character between cells, or 'tab'.", "CHAR")
    quotes: Literal["standard", "literal"] | None = option(
        None, "Whether double quotes enclose cells (standard) or are text (literal)."
    )
    encoding: str | None = option(None, "The text encoding, such as cp1251 or shift_jis.", "NAME")
    decimal: Literal["point", "comma"] | None = option(
        None, "The decimal mark: 1,234 is 1234 with point, and 1.234 with comma."
    )
    date_order: Literal["day-first", "month-first"] | None = option(
        None, "Whether 01/02/2024 is in February (day-first) or January (month-first)."
    )
    century_start: int | None = option(
        None, "Two-digit years are in the 100 years from this one.", "YEAR", ge=1000, le=2900
    )
    missing: tuple[str, ...] = option((), "Read this value as missing. Can be repeated.", "TEXT")


@dataclass(frozen=True, kw_only=True)
class ColumnSpec:
    """Assigns roles and types to columns. Names match in any letter case.

    Parameters
    ----------
    target : str
        The column to predict.
    task : {"classification", "regression"}, optional
        By default, inferred from the target.
    drop : tuple of str, default=()
        Columns to exclude.
    numeric, categorical, date : tuple of str, default=()
        Columns to use with that type, even if they look like identifiers or are constant.
    keep_case : bool, default=False
        Whether categories are case-sensitive.
    weight : str, optional
        The column of sample weights, for fitting and scoring.
    group : str, optional
        Rows with the same value in this column stay on one side of each split.
    time : str, optional
        The column to sort by. Validation rows are later than training rows.

    Examples
    --------
    >>> from tuner.spec.table import ColumnSpec
    >>> ColumnSpec(target="repaid", categorical=("zip",)).categorical
    ('zip',)
    """

    target: str | None = option(None, "The column to predict.", "COLUMN")
    task: Literal["classification", "regression"] | None = option(
        None, "Default: inferred from the target."
    )
    drop: tuple[str, ...] = option((), "Exclude this column. Can be repeated.", "COLUMN")
    numeric: tuple[str, ...] = option((), "Read this column as numbers. Can be repeated.", "COLUMN")
    categorical: tuple[str, ...] = option(
        (), "Read this column as categories. Can be repeated.", "COLUMN"
    )
    date: tuple[str, ...] = option((), "Read this column as dates. Can be repeated.", "COLUMN")
    keep_case: bool = option(False, "Make categories case-sensitive.")
    weight: str | None = option(None, "Sample weights, for fitting and scoring.", "COLUMN")
    group: str | None = option(
        None, "Rows with the same value in this column stay on one side of each split.", "COLUMN"
    )
    time: str | None = option(None, "Sort by this column, and validate on later rows.", "COLUMN")
