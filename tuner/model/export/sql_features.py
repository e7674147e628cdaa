"""Generate the SQL that reads a column as the model does, whatever type the database gave it.

The result is a float for a number, days since 1970 for a date, a key for a category, and NULL for a
missing value. A cell that cannot be read aborts the query.
"""

import math
import re
from itertools import batched

from tuner.data.column import to_text
from tuner.data.parsing.categories import BOOLEAN_SPELLINGS, normalize_category
from tuner.data.parsing.dates import is_date
from tuner.data.parsing.numbers import parse_numeric_markers
from tuner.errors import InvalidInputError
from tuner.model.export.features import Feature
from tuner.model.export.sql_dialects import SqlDialect, Stage
from tuner.model.export.sql_normalization import WHITESPACE, decompose_text, list_replacements
from tuner.model.export.sql_syntax import format_case, format_in, format_literal

_DOUBLE = "DOUBLE PRECISION"
_DIGITS = "0123456789"
_INTEGER_TYPES = ("tinyint", "smallint", "integer", "bigint", "hugeint")
_NUMERIC_TYPES = (
    *_INTEGER_TYPES,
    *(f"u{name}" for name in _INTEGER_TYPES),
    *("real", "float", "double", "double precision", "numeric", "decimal"),
)
_TEMPORAL_TYPES = (
    *("date", "interval", "time", "timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"),
    *(f"{name} {mode} time zone" for name in ("time", "timestamp") for mode in ("with", "without")),
)
_TIME_OF_DAY = re.compile(r"\d:\d\d")
# Databases print larger floats with an exponent.
_MAX_PLAIN_INTEGER = 10**15
# SQLite before 3.46 has a parser stack of 100 entries, and each nested call takes three.
_REPLACEMENTS_PER_STAGE = 16


class FeatureReader:
    """Builds the stages that read `feature`. Their aliases start with `prefix`."""

    def __init__(self, feature: Feature, dialect: SqlDialect, row: str, prefix: str) -> None:
        self._feature, self._dialect, self._row, self._prefix = feature, dialect, row, prefix
        self._column = dialect.quote_identifier(feature.name)
        self._stages: list[Stage] = []
        self._compares_numbers = feature.kind is None and self._has_numeric_categories()

    def get_key(self, category: str | float) -> str | float:
        """Return the value that the stages produce for cells of `category`."""
        if self._compares_numbers:
            return float(category)
        if self._feature.kind != "text":
            return to_text(category)
        text, ignore_case = str(category), self._feature.ignores_case
        return decompose_text(
            normalize_category(text) if ignore_case else text, ignore_case=ignore_case
        )

    def build_stages(self, alias: str) -> list[Stage]:
        """Return the stages, of which the last defines only `alias`."""
        match self._feature.kind:
            case "date":
                result = self._read_date()
            case "boolean":
                result = self._read_boolean()
            case kind if kind == "number" or self._compares_numbers:
                result = self._read_number()
            case _:
                result = self._read_text()
        return [*self._stages, {alias: result}]

    def _has_numeric_categories(self) -> bool:
        """Return whether the categories are numbers that floats tell apart."""
        feature = self._feature
        if len({isinstance(category, str) for category in feature.categories or ()}) > 1:
            problem = "mixes text and other categories, but a database column has one type"
        elif any(value in (math.inf, -math.inf) for value in feature.used_categories):
            problem = "has an infinite category, which SQL has no literal for"
        else:
            return bool(feature.used_codes) and all(
                not isinstance(value, str) and abs(value) < 2**53
                for value in feature.used_categories
            )
        raise InvalidInputError(
            f"column {feature.name!r} {problem}. Convert it to text before fitting."
        )

    def _add_stage(self, **expressions: str) -> list[str]:
        """Append a stage, and return the references by which the next one uses `expressions`."""
        self._stages.append({f"{self._prefix}_{name}": sql for name, sql in expressions.items()})
        return [f"{self._row}.{alias}" for alias in self._stages[-1]]

    def _format_error(self, problem: str, text: str, sql_type: str) -> str:
        return self._dialect.format_error(
            f"column {self._feature.name!r} {problem}", text, sql_type
        )

    def _format_is_missing(self, text: str) -> str:
        feature = self._feature
        compared = text if feature.kind in ("text", None) else f"LOWER({text})"
        condition = f"{text} IS NULL"
        if markers := [""] if self._compares_numbers else feature.missing_markers:
            condition += f" OR {format_in(compared, markers)}"
        if feature.declared_markers:
            condition += f" OR {format_in(text, feature.declared_markers)}"
        return condition

    def _format_type(self, cell: str) -> str:
        return self._dialect.select_fragment(
            sqlite=f"TYPEOF({cell})",
            postgresql=f"CAST(PG_TYPEOF({cell}) AS TEXT)",
            duckdb=f"RTRIM(LOWER(TYPEOF({cell})), '(,){_DIGITS}')",
        )

    def _format_stripped_text(self) -> str:
        spaces = format_literal(WHITESPACE)
        return f"LTRIM(RTRIM(CAST({self._column} AS TEXT), {spaces}), {spaces})"

    def _read_number(self) -> str:
        cell, text = self._add_stage(cell=self._column, text=f"TRIM(CAST({self._column} AS TEXT))")
        select = self._dialect.select_fragment
        # SQLite casts any text to a number, where the others raise an error.
        is_invalid = select(
            sqlite=f"{cell} <> CAST({cell} AS NUMERIC)", postgresql="FALSE", duckdb="FALSE"
        )
        cases = [
            (self._format_is_missing(text), "NULL"),
            (f"LOWER({text}) = 'true'", "1"),
            (f"LOWER({text}) = 'false'", "0"),
            (is_invalid, self._format_error("is not a plain number", text, _DOUBLE)),
        ]
        if self._feature.has_decimal_comma:
            is_text = f"NOT {format_in(self._format_type(cell), _NUMERIC_TYPES)}"
            error = self._format_error("had decimal commas, so this is ambiguous", text, _DOUBLE)
            cases.append((f"{is_text} AND REPLACE({text}, '.', '') <> {text}", error))
        # PostgreSQL rejects a cast from boolean to float even in an arm that is never evaluated.
        number = select(
            sqlite=_format_sqlite_number(cell),
            postgresql=f"CASE WHEN CAST(PG_TYPEOF({cell}) AS TEXT) = 'real' "
            f"THEN CAST({text} AS REAL) ELSE CAST({text} AS {_DOUBLE}) END",
            duckdb=f"CAST({cell} AS DOUBLE)",
        )
        # PostgreSQL and DuckDB sort NaN above every number.
        result = f"NULLIF({format_case(cases, number)}, 'NaN')"
        for marker in filter(math.isfinite, parse_numeric_markers(self._feature.declared_markers)):
            result = f"NULLIF({result}, {format_literal(marker)})"
        return result

    def _read_boolean(self) -> str:
        (text,) = self._add_stage(text=self._format_stripped_text())
        cases = [(self._format_is_missing(text), "NULL")]
        for number, (category, spellings) in enumerate(BOOLEAN_SPELLINGS.items()):
            is_category = format_in(f"LOWER({text})", [*spellings, f"{number}.0"])
            cases.append((is_category, format_literal(category)))
        return format_case(cases, self._format_error("is neither true nor false", text, "TEXT"))

    def _read_date(self) -> str:
        """Parse the ISO 8601 text of the cell, so that the session's time zone has no effect."""
        (text,) = self._add_stage(text=f"TRIM(CAST({self._column} AS TEXT))")
        suffix = f"LTRIM(SUBSTR({text}, 12), '{_DIGITS}:.')"
        text, time, zone = self._add_stage(
            text=f"CASE WHEN {self._format_is_missing(text)} THEN NULL ELSE {text} END",
            time=f"SUBSTR(SUBSTR({text}, 12), 1, LENGTH(SUBSTR({text}, 12)) - LENGTH({suffix}))",
            zone=f"CASE WHEN TRIM({suffix}) IN ('', 'Z', 'UTC') THEN '+00' "
            f"ELSE REPLACE(TRIM({suffix}), ':', '') END",
        )
        # Both are zero-padded: HH:MM:SS.ffffff and +HHMMSS.
        padded_time = f"{time} || SUBSTR('00:00:00.000000', LENGTH({time}) + 1)"
        is_valid = (
            f"SUBSTR({text}, 5, 1) || SUBSTR({text}, 8, 1) || SUBSTR({text}, 11, 1) "
            f"IN ('--', '-- ', '--T') AND LENGTH({text}) >= 10 "
            f"AND LTRIM(SUBSTR({text}, 1, 10), '{_DIGITS}-') = '' "
            f"AND LENGTH({time}) NOT IN (1, 2, 3, 4, 6, 7) AND LENGTH({zone}) IN (3, 5, 7) "
            f"AND RTRIM({zone}, '{_DIGITS}') IN ('+', '-')"
        )
        text, time, zone, is_valid = self._add_stage(
            text=text, time=padded_time, zone=f"{zone} || '0000'", is_valid=is_valid
        )

        def format_seconds(source: str, start: int, step: int) -> str:
            return " + ".join(
                f"CAST(SUBSTR({source}, {start + index * step}, 2) AS BIGINT) * {scale}"
                for index, scale in enumerate((3600, 60, 1))
            )

        date = f"SUBSTR({text}, 1, 10)"
        subtraction = f"CAST({date} AS DATE) - DATE '1970-01-01'"
        days = self._dialect.select_fragment(
            sqlite=f"JULIANDAY({date}) - 2440587.5", postgresql=subtraction, duckdb=subtraction
        )
        sign = f"CAST(SUBSTR({zone}, 1, 1) || '1' AS BIGINT)"
        microseconds = (
            f"(CAST({days} AS BIGINT) * 86400 + {format_seconds(time, 1, 3)} "
            f"- {sign} * ({format_seconds(zone, 2, 2)})) * 1000000 "
            f"+ CAST(SUBSTR({time}, 10, 6) AS BIGINT)"
        )
        separators = " || ".join(f"SUBSTR({time}, {position}, 1)" for position in (3, 6, 9))
        result = f"CAST({microseconds} AS {_DOUBLE}) / 86400e6"
        error = self._format_error("is not an ISO 8601 date", text, _DOUBLE)
        cases = [
            (f"{text} IS NULL", "NULL"),
            (f"NOT ({is_valid} AND {separators} = '::.')", error),
        ]
        return format_case(cases, f"COALESCE({result}, {error})")

    def _read_text(self) -> str:
        feature = self._feature
        is_normalized = feature.kind == "text"
        cell, text = self._add_stage(
            cell=self._column,
            text=self._format_stripped_text() if is_normalized else f"CAST({self._column} AS TEXT)",
        )
        cases = [(self._format_is_missing(text), "NULL"), *self._list_conversions(cell, text)]
        if not is_normalized:
            if feature.separates_missing_from_unseen and "" not in (feature.categories or ()):
                # SQLite's CSV import stores a missing value as '', which is also a category.
                is_blank = self._dialect.select_fragment(
                    sqlite=f"{text} = ''", postgresql="FALSE", duckdb="FALSE"
                )
                problem = "has an empty string. If it means missing, replace it with NULL"
                cases.append((is_blank, self._format_error(problem, text, "TEXT")))
            return format_case(cases, text)
        keys = [str(self.get_key(category)) for category in feature.used_categories]
        # Text functions stop at NUL in SQLite, and PostgreSQL cannot store it.
        has_nul = self._dialect.select_fragment(
            sqlite=f"INSTR({text}, CHAR(0))", postgresql="0", duckdb=f"INSTR({text}, CHR(0))"
        )
        cases.append((f"{has_nul} > 0", self._format_error("contains NUL", text, "TEXT")))
        if feature.ignores_case:
            # These are the two letters whose LOWER can differ from their case folding.
            dotted_i = "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}"
            text = f"LOWER({_format_replace(text, ('I', 'i'), (dotted_i, dotted_i.casefold()))})"
        result = format_case(cases, text)
        replacements = list_replacements(keys, ignore_case=feature.ignores_case)
        for batch in batched(replacements, _REPLACEMENTS_PER_STAGE, strict=False):
            (text,) = self._add_stage(text=result)
            result = _format_replace(text, *batch)
        result = f"NULLIF(TRIM({result}), '')"
        if feature.ignores_case and any(key.removeprefix("-").isdecimal() for key in keys):
            (text,) = self._add_stage(text=result)
            result = format_case([_format_integer_normalization(text)], text)
        if feature.fill_category is None:
            return result
        return f"COALESCE({result}, {format_literal(self.get_key(feature.fill_category))})"

    def _list_conversions(self, cell: str, text: str) -> list[tuple[str, str]]:
        """Return `CASE` arms for categories that the database may have converted from text.

        An arm restores the category or, if the conversion lost its spelling, aborts the query.
        """
        feature, cell_type = self._feature, self._format_type(cell)
        error = self._format_error("must be loaded as text to identify this category", text, "TEXT")
        used_texts = list(map(to_text, feature.used_categories))
        all_texts = list(map(to_text, feature.categories or ()))
        cases = []
        for word, spellings in BOOLEAN_SPELLINGS.items():
            matches = [value for value in all_texts if normalize_category(value) in spellings]
            if set(matches) & set(used_texts):
                result = format_literal(self.get_key(matches[0])) if len(matches) == 1 else error
                cases.append((f"{text} = '{word}' AND {cell_type} = 'boolean'", result))
        if conversion := self._format_numeric_conversion(cell, text, error):
            cases.append((format_in(cell_type, _NUMERIC_TYPES), conversion))
        temporal = [value for value in used_texts if is_date(value) or _TIME_OF_DAY.search(value)]
        if temporal:
            cases.append((format_in(cell_type, _TEMPORAL_TYPES), error))
            if feature.kind == "text":
                # SQLite stores a timestamp as text, with zeros that the model omits.
                suffixes = (" 00:00:00", " 00:00:00.000000", ".000000")
                padded = {value + suffix for value in temporal for suffix in suffixes}
                cases.append((format_in(text, sorted(padded.difference(all_texts))), error))
        return cases

    def _format_numeric_conversion(self, cell: str, text: str, error: str) -> str:
        feature = self._feature
        cast = f"CAST({text} AS {_DOUBLE})"
        value = self._dialect.select_fragment(sqlite=cell, postgresql=cast, duckdb=cast)
        arms = []
        for number, category in feature.map_numbers_to_categories().items():
            if not math.isfinite(float(number)):
                continue
            if category is None:
                result = error
            elif abs(number) >= _MAX_PLAIN_INTEGER:
                # Only an integer type keeps all digits, and then the cell's text is the key.
                is_exact = str(self.get_key(category)) == str(int(number))
                is_integer = f"LTRIM({text}, '-{_DIGITS}') = ''"
                result = format_case([(is_integer, text)], error) if is_exact else error
            else:
                key = self.get_key(category)
                is_canonical = key == self.get_key(to_text(float(number)))
                is_boolean = normalize_category(to_text(category)) in BOOLEAN_SPELLINGS
                is_restored = is_canonical or is_boolean or feature.kind is None
                result = format_literal(key) if is_restored else error
            arms.append(f"WHEN {format_literal(float(number))} THEN {result}")
        return f"CASE CAST({value} AS {_DOUBLE}) {' '.join(arms)} ELSE {text} END" if arms else ""


def _format_sqlite_number(cell: str) -> str:
    """Convert `cell` to a float. SQLite 3.40 can parse text one ulp off, but divides exactly."""
    number, digits = f"CAST({cell} AS REAL)", f"CAST(REPLACE({cell}, '.', '') AS INTEGER)"
    # This approximates a power of ten, whose exponent is the digit count of its half.
    scale = f"{digits} / {number}"
    return (
        f"CASE WHEN TYPEOF({cell}) = 'text' AND {scale} BETWEEN 9 AND 2e19 "
        f"AND {digits} BETWEEN -{2**53} AND {2**53} "
        f"THEN {digits} / CAST('1e' || LENGTH(CAST({scale} / 2 AS INTEGER)) AS REAL) "
        f"ELSE {number} END"
    )


def _format_replace(text: str, *replacements: tuple[str, str]) -> str:
    for old, new in replacements:
        text = f"REPLACE({text}, {format_literal(old)}, {format_literal(new)})"
    return text


def _format_integer_normalization(text: str) -> tuple[str, str]:
    """Return the `CASE` arm that does what `normalize_category` does to 007, +7 and 7.0."""
    unsigned = f"SUBSTR({text}, CASE WHEN SUBSTR({text}, 1, 1) IN ('+', '-') THEN 2 ELSE 1 END)"
    fraction = f"LTRIM({unsigned}, '{_DIGITS}')"
    is_integer = (
        f"{fraction} NOT IN ({unsigned}, '.') AND ({fraction} = '' OR RTRIM({fraction}, '0') = '.')"
    )
    digits = f"LTRIM(SUBSTR({text}, 1, LENGTH({text}) - LENGTH({fraction})), '+0')"
    return is_integer, f"COALESCE(NULLIF({digits}, ''), '0')"
