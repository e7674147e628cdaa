"""Generate a Python function for a tree. It imports only the standard library."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from tuner.cart.rules import CategoryCondition, Condition, ObliqueCondition, RangeCondition
from tuner.data.column import TYPED_MISSING_MARKERS
from tuner.data.parsing.categories import BOOLEAN_SPELLINGS, normalize_category
from tuner.data.parsing.numbers import parse_numeric_markers
from tuner.data.text_normalization import INVISIBLE_CHARACTERS
from tuner.model.export.decision_list import DecisionList, Program, format_oblique_condition
from tuner.model.export.features import Feature

# The generated file cannot import tuner, so these templates restate how the model reads a cell.
_HELPERS = {
    "_is_missing": """
def _is_missing(cell):
    text = str(cell).strip()
    return text in {declared_markers} or text.casefold() in {value_markers}
""",
    "_read_number": '''
def _read_number(cell, fill=float("nan"), decimal_comma=False):
    """A missing number is NaN, for which every comparison is false."""
    if _is_missing(cell):
        return fill
    if isinstance(cell, str):
        if decimal_comma and "." in cell:
            raise ValueError(f"{{cell!r}} is ambiguous: training data had decimal commas.")
        cell = {{"false": 0, "true": 1}}.get(cell.strip().casefold(), cell)
    return fill if float(cell) in {numeric_markers} else float(cell)
''',
    "_read_days": '''
def _read_days(cell, fill=float("nan")):
    """Return days since 1970 in UTC, from a date, a datetime or ISO 8601 text."""
    from datetime import datetime, timedelta, timezone

    if _is_missing(cell):
        return fill
    timestamp = datetime.fromisoformat(str(cell).strip())
    timestamp = timestamp.replace(tzinfo=timestamp.tzinfo or timezone.utc)
    elapsed = timestamp - datetime(1970, 1, 1, tzinfo=timezone.utc)
    return elapsed // timedelta(microseconds=1) / 86400e6
''',
    "_read_boolean": """
def _read_boolean(cell):
    if _is_missing(cell):
        return None
    category = {booleans}.get(str(cell).strip().casefold().removesuffix(".0"))
    if category is None:
        raise ValueError(f"{{cell!r}} is neither true nor false.")
    return category
""",
    "_read_text": '''
def _read_text(cell, markers, ignore_case, fill):
    """Return normalized text, or `fill`. `ignore_case` also ignores an integer's zero padding."""
    import re
    from unicodedata import normalize

    text = str(cell).strip()
    if not isinstance(cell, str):
        if text in ("None", "nan", "NaT", "<NA>"):
            return fill
        text = text.removesuffix(" 00:00:00").removesuffix(".0")
    if text in markers:
        return fill
    text = " ".join(normalize("NFD", text.translate({invisible})).split())
    if ignore_case and (integer := re.fullmatch(r"([+-]?[0-9]+)(?:\\.0+)?", text)):
        return integer[1].lstrip("+0") or "0"
    return normalize("NFC", text.casefold() if ignore_case else text) or fill
''',
    "_read_category": '''
def _read_category(cell, expects_text, by_number):
    """Return None if missing. Text and a number match if they denote the same number."""
    import re
    from fractions import Fraction

    is_text = isinstance(cell, str)
    if not is_text and str(cell) in ("None", "nan", "NaT", "<NA>"):
        return None
    if is_text == expects_text or not by_number:
        return cell
    text = str(cell).strip().lower()
    text = {{"false": "0", "true": "1"}}.get(text, text)
    if not re.fullmatch(r"[+-]?([0-9]+\\.?[0-9]*|\\.[0-9]+)(e[+-]?[0-9]{{1,3}})?", text):
        return cell
    if (category := by_number.get(str(Fraction(text)), cell)) is None:
        raise ValueError(f"{{cell!r}} matches several categories. Pass it as text.")
    return category
''',
}
_INDENT = "    "


class PythonGenerator:
    """Generates the source of `predict(row)`. `row` is a mapping if `by_name`, else a sequence."""

    def __init__(self, program: Program, by_name: bool) -> None:
        self._program, self._by_name = program, by_name

    def generate_module(self) -> str:
        body = "\n".join(self._generate_statements(self._program.decisions, _INDENT))
        row_type = "maps each column's name to its cell" if self._by_name else "is a sequence"
        parts = [f'def predict(row):\n    """Return one prediction. `row` {row_type}."""\n{body}\n']
        features = self._program.features
        helper_names = {_get_helper_name(feature) for feature in features.values()}
        if helper_names - {"_read_text", "_read_category"}:
            helper_names.add("_is_missing")
        markers = next((feature.declared_markers for feature in features.values()), ())
        numeric_markers = map(_format_literal, parse_numeric_markers(markers))
        constants = {
            "declared_markers": repr(markers),
            "value_markers": ascii(tuple(sorted(TYPED_MISSING_MARKERS))),
            "numeric_markers": f"[{', '.join(numeric_markers)}]",
            "invisible": INVISIBLE_CHARACTERS,
            "booleans": {text: key for key, texts in BOOLEAN_SPELLINGS.items() for text in texts},
        }
        parts += [_HELPERS[name].format(**constants) for name in sorted(helper_names)]
        parts += [
            f"\n_OPTIONS_{index} = {_format_options(feature)}"
            for index, feature in features.items()
            if feature.kind in ("text", None)
        ]
        return "\n".join(parts).rstrip() + "\n"

    def _generate_statements(self, decisions: DecisionList, indent: str) -> Iterator[str]:
        for condition, nested in decisions.cases:
            yield f"{indent}if {self._format_condition(condition)}:"
            yield from self._generate_statements(nested, indent + _INDENT)
        yield f"{indent}return {_format_literal(decisions.default)}"

    def _format_condition(self, condition: Condition) -> str:
        if isinstance(condition, ObliqueCondition):
            return format_oblique_condition(condition, self._format_value, _format_literal)
        if isinstance(condition, RangeCondition):
            return self._format_range(condition)
        return self._format_membership(condition)

    def _format_range(self, condition: RangeCondition) -> str:
        value, is_upper_bound = self._format_value(condition.feature), condition.low == -math.inf
        bound = _format_literal(condition.high if is_upper_bound else condition.low)
        if condition.or_missing:
            return f"not {value} {'>' if is_upper_bound else '<='} {bound}"
        return f"{value} {'<=' if is_upper_bound else '>'} {bound}"

    def _format_membership(self, condition: CategoryCondition) -> str:
        feature = self._program.features[condition.feature]
        categories = feature.get_categories(condition.categories)
        keys = [_get_key(feature, category) for category in categories]
        if condition.or_missing != condition.excluded:
            keys.append(None)
        operator = "not in" if condition.excluded else "in"
        literals = ", ".join(map(_format_literal, keys))
        return f"{self._format_value(condition.feature)} {operator} {{{literals}}}"

    def _format_value(self, index: int, fill: float | None = None) -> str:
        feature = self._program.features[index]
        arguments = [f"row[{str(feature.name) if self._by_name else index!r}]"]
        if fill is not None:
            arguments.append(_format_literal(fill))
        if feature.kind in ("text", None):
            arguments.append(f"*_OPTIONS_{index}")
        elif feature.has_decimal_comma:
            arguments.append("decimal_comma=True")
        return f"{_get_helper_name(feature)}({', '.join(arguments)})"


def _get_helper_name(feature: Feature) -> str:
    return {None: "_read_category", "date": "_read_days"}.get(feature.kind, f"_read_{feature.kind}")


def _get_key(feature: Feature, category: Any) -> Any:
    is_normalized = feature.ignores_case and category is not None
    return normalize_category(category) if is_normalized else category


def _format_options(feature: Feature) -> str:
    """Return the arguments of `_read_text` or `_read_category` that follow `cell`."""
    if feature.kind == "text":
        markers = (*feature.missing_markers, *feature.declared_markers)
        return repr((markers, feature.ignores_case, _get_key(feature, feature.fill_category)))
    is_text = {isinstance(category, str) for category in feature.categories or ()}
    by_number = {
        str(Fraction(number)): category
        for number, category in feature.map_numbers_to_categories().items()
        if len(is_text) == 1
    }
    return repr((True in is_text, by_number))


def _format_literal(value: object) -> str:
    is_infinite = isinstance(value, float) and math.isinf(value)
    return f'float("{value}")' if is_infinite else repr(value)
