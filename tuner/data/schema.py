"""The column types and formats that a model expects. Stored with datasets and in model files."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from tuner.data.parsing.dates import DateOrder
from tuner.data.parsing.numbers import DecimalMark

Kind = Literal["number", "date", "boolean", "text"]
Task = Literal["classification", "regression"]

_PANDAS_NA_STRINGS = frozenset({"NA", "None", "null"})
_OMITTED_DEFAULTS = (
    ("heading", ""),
    ("omitted_digests", ()),
    ("fill_value", None),
    ("century_start", None),
)


@dataclass(frozen=True)
class Field:
    """A column's type, and its format in training, which is the default for ambiguous cells."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    """The categories of a text or boolean column, sorted."""
    decimal: DecimalMark | None = None
    unit: str = ""
    date_order: DateOrder | None = None
    complete: bool = False
    """Whether every training row had a value."""
    heading: str = field(default="", compare=False)
    """The original header cell, if it had extra whitespace."""
    omitted_digests: tuple[str, ...] | None = ()
    """In a model file, digests of training categories omitted from `levels`; None if unknown."""
    fill_value: float | None = None
    """In a model file, replaces a missing number if the estimator accepts none."""
    century_start: int | None = None
    """The first of the 100 years that two-digit years denote; None for 1969."""

    @property
    def missing_category(self) -> str | None:
        """The category to impute for a missing cell, or None.

        pandas reads the strings NA and None as missing. If training had exactly one such category
        and no missing cell, a missing cell at prediction most likely was that string.
        """
        matches = _PANDAS_NA_STRINGS.intersection(self.levels) if self.complete else ()
        return next(iter(matches)) if len(matches) == 1 else None


@dataclass(frozen=True)
class Schema:
    features: tuple[Field, ...]
    target_field: Field
    classes: tuple[str | bool | int, ...] = ()
    """The target's values, sorted; empty for regression."""
    labels: tuple[str, ...] = ()
    """The original spelling of each class, such as TRUE or 1.0."""
    missing: tuple[str, ...] = ()
    """The missing-value markers from `ReadSpec.missing`."""

    def to_document(self) -> dict[str, Any]:
        """Return the JSON form, which omits optional keys that have their default value."""
        return asdict(
            self,
            dict_factory=lambda items: dict(
                item for item in items if item not in _OMITTED_DEFAULTS
            ),
        )

    @property
    def target(self) -> str:
        return self.target_field.name

    @property
    def dates(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.features if field.kind == "date")

    @property
    def complete(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.features if field.complete)
