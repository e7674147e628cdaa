"""Generate one SQL expression for a tree: it reads each column once, then evaluates a `CASE`."""

import math
from collections import Counter

from tuner.cart.rules import (
    CategoryCondition,
    Condition,
    ObliqueCondition,
    RangeCondition,
    to_last_timestamp,
)
from tuner.errors import InvalidInputError, Option
from tuner.model.export.decision_list import DecisionList, Program, format_oblique_condition
from tuner.model.export.sql_dialects import DIALECTS, SqlDialect, Stage
from tuner.model.export.sql_features import FeatureReader
from tuner.model.export.sql_syntax import format_case, format_in, format_literal
from tuner.spec.model import Dialect

# SQLite's compile time is quadratic in the number of literals, and PostgreSQL's JIT is costly too.
MAX_SQL_LEAVES = 5_000


def generate_sql(program: Program, dialect: Dialect) -> str:
    """Raise InvalidInputError if `dialect` cannot reproduce `program`, or if it is too large."""
    if program.leaf_count > MAX_SQL_LEAVES:
        raise InvalidInputError(
            t"the SQL would have {program.leaf_count:,} leaves, and the limit is "
            t"{MAX_SQL_LEAVES:,}, because databases compile a larger expression very slowly. Fit a "
            t"tree with max_leaf_nodes={MAX_SQL_LEAVES}, or pass {Option('format', 'python')}."
        )
    if not DIALECTS[dialect].distinguishes_identifier_case:
        name_counts = Counter(name.encode().lower() for name in program.column_names)
        for feature in program.features.values():
            if name_counts[feature.name.encode().lower()] > 1:
                raise InvalidInputError(
                    f"column {feature.name!r} differs from another only in letter case, which "
                    f"{dialect} ignores. Rename one of them before fitting."
                )
    return _SqlGenerator(program, DIALECTS[dialect]).generate_expression() + "\n"


class _SqlGenerator:
    def __init__(self, program: Program, dialect: SqlDialect) -> None:
        self._program, self._dialect = program, dialect
        # Aliases must not shadow the table's columns.
        self._row, prefix = "input", "column"
        while any(name.lower().startswith((self._row, prefix)) for name in program.column_names):
            self._row, prefix = f"_{self._row}", f"_{prefix}"
        self._readers = {
            index: FeatureReader(feature, dialect, self._row, f"{prefix}{index}")
            for index, feature in program.features.items()
        }

    def generate_expression(self) -> str:
        decisions = self._program.decisions
        body = self._format_decisions(decisions, "")
        if isinstance(decisions.default, float):
            body = f"CAST({body} AS DOUBLE PRECISION)"
        if not self._readers:
            return body
        features = self._program.features
        by_feature = [
            reader.build_stages(features[index].name) for index, reader in self._readers.items()
        ]
        # Aligned at the last stage, no feature has to be passed through stages of others.
        stages: list[Stage] = [{} for _ in range(max(map(len, by_feature)))]
        for feature_stages in by_feature:
            for stage, columns in zip(stages[-len(feature_stages) :], feature_stages, strict=True):
                stage.update(columns)
        expression = self._dialect.bind_stages(stages, self._row, body)
        if checks := self._dialect.format_checks(feature.name for feature in features.values()):
            return f"CASE {format_case(checks, '0')}\nWHEN 0 THEN {expression} END"
        return expression

    def _format_decisions(self, decisions: DecisionList, indent: str) -> str:
        default = format_literal(decisions.default, is_output=True)
        if not decisions.cases:
            return default
        inner = indent + "  "
        lines = [
            f"{inner}WHEN {self._format_condition(condition)} "
            f"THEN {self._format_decisions(nested, inner)}"
            for condition, nested in decisions.cases
        ]
        return "\n".join(["CASE", *lines, f"{inner}ELSE {default}", f"{indent}END"])

    def _format_condition(self, condition: Condition) -> str:
        if isinstance(condition, ObliqueCondition):
            return format_oblique_condition(condition, self._format_value, format_literal)
        if isinstance(condition, RangeCondition):
            return self._format_range(condition)
        return self._format_membership(condition)

    def _format_range(self, condition: RangeCondition) -> str:
        value, is_upper_bound = self._format_value(condition.feature), condition.low == -math.inf
        operator, bound = ("<=", condition.high) if is_upper_bound else (">", condition.low)
        if bound == math.inf:
            return f"{value} IS NULL" if operator == ">" else f"{value} IS NOT NULL"
        comparison = f"{value} {operator} {format_literal(bound)}"
        if self._program.features[condition.feature].kind == "date":
            comparison += f" /* {to_last_timestamp(bound)} UTC */"
        return f"({comparison}) IS NOT FALSE" if condition.or_missing else comparison

    def _format_membership(self, condition: CategoryCondition) -> str:
        value = self._format_value(condition.feature)
        categories = self._program.features[condition.feature].get_categories(condition.categories)
        is_listed = format_in(value, map(self._readers[condition.feature].get_key, categories))
        if condition.or_missing != condition.excluded:
            is_listed += f" OR {value} IS NULL"
        return f"({is_listed}) IS NOT TRUE" if condition.excluded else is_listed

    def _format_value(self, index: int, fill: float | None = None) -> str:
        value = f"{self._row}.{self._dialect.quote_identifier(self._program.features[index].name)}"
        return value if fill is None else f"COALESCE({value}, {format_literal(fill)})"
