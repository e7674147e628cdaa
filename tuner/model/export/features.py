"""How a model reads each of its columns, which the generated SQL and Python must reproduce."""

from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

from tuner.cart.category_matching import parse_number
from tuner.cart.estimators import CART
from tuner.cart.rules import get_feature_names
from tuner.data.column import TYPED_MISSING_MARKERS, UNIVERSAL_MISSING_MARKERS
from tuner.data.parsing.categories import CategoryMatcher
from tuner.data.schema import Field, Kind
from tuner.errors import InvalidInputError

_LITERAL_TYPES = (str, int, float, bool)


@dataclass
class Feature:
    """One input column. `schema_field` is None if the tree was fitted without a schema."""

    name: str
    categories: list[Any] | None
    schema_field: Field | None = None
    declared_markers: tuple[str, ...] = ()
    """The values of `--missing`."""
    used_codes: set[int] = field(default_factory=set)
    """The indices in `categories` that conditions refer to. An export contains no others."""
    separates_missing_from_unseen: bool = False
    """Whether a condition sends a missing value and an unseen category to different sides."""

    @property
    def kind(self) -> Kind | None:
        """None for categories without a schema, which are compared without normalization."""
        if self.schema_field:
            return self.schema_field.kind
        return "number" if self.categories is None else None

    @property
    def used_categories(self) -> list[Any]:
        return self.get_categories(self.used_codes)

    @cached_property
    def ignores_case(self) -> bool:
        return (
            self.schema_field is not None and CategoryMatcher(self.schema_field.levels).ignores_case
        )

    @property
    def fill_category(self) -> str | None:
        """The category that the model substitutes for a missing value."""
        return self.schema_field.missing_category if self.schema_field else None

    @property
    def missing_markers(self) -> list[str]:
        """The built-in texts that mean missing. Case-folded, except for text columns."""
        if self.kind is None:
            return []
        if self.schema_field and self.kind == "text":
            return sorted(UNIVERSAL_MISSING_MARKERS.difference(self.schema_field.levels))
        return sorted(TYPED_MISSING_MARKERS)

    @property
    def has_decimal_comma(self) -> bool:
        return self.schema_field is not None and self.schema_field.decimal == "comma"

    def get_categories(self, codes: set[int] | frozenset[int]) -> list[Any]:
        assert self.categories is not None
        return [self.categories[code] for code in sorted(codes)]

    def map_numbers_to_categories(self) -> dict[Decimal, Any]:
        """Map the number that a used category denotes to it, or to None if several denote it."""
        categories = self.schema_field.levels if self.schema_field else self.categories
        counts = Counter(map(parse_number, categories or ()))
        return {
            number: category if counts[number] == 1 else None
            for category in self.used_categories
            if (number := parse_number(category)) is not None
        }


def describe_features(estimator: CART) -> list[Feature]:
    categories = [None if values is None else values.tolist() for values in estimator.categories_]
    if (schema := getattr(estimator, "schema_", None)) is None:
        return list(map(Feature, get_feature_names(estimator), categories, strict=True))
    return [
        Feature(column.heading or column.name, values, column, schema.missing)
        for column, values in zip(schema.features, categories, strict=True)
    ]


def validate_literals(values: list[Any], description: str) -> None:
    """Raise InvalidInputError unless each of `values` can be written as a literal."""
    for value in values:
        if type(value) not in _LITERAL_TYPES:
            raise InvalidInputError(
                f"{description} {value!r:.60} has type {type(value).__name__}, and SQL and Python "
                "exports support only text, numbers and booleans. Convert it before fitting, "
                "for example with astype(str)."
            )
