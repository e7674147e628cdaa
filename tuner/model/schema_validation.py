"""Validate that a model file's schema parses rows into the features of its estimator."""

from collections.abc import Collection

from sklearn.base import BaseEstimator, is_classifier

from tuner.data.parsing.categories import BOOLEAN_CATEGORIES
from tuner.data.schema import Field, Schema
from tuner.family import get_family


def validate_schema(estimator: BaseEstimator, schema: Schema) -> None:
    """Raise ValueError unless `schema` has the columns, categories and classes of `estimator`."""
    fields = (*schema.features, schema.target_field)
    names = [field.name for field in schema.features]
    if not _are_distinct([*names, schema.target]) or not all(map(_has_valid_categories, fields)):
        raise ValueError("the schema has a duplicate column name or invalid categories")
    column_count = getattr(estimator, "n_features_in_", len(names))
    if len(names) != column_count or names != list(getattr(estimator, "feature_names_in_", names)):
        raise ValueError("the schema and the estimator have different columns")
    classes, target = schema.classes, schema.target_field
    if not (
        _are_distinct(classes)
        and _are_distinct(schema.labels)
        and len(classes) == len(schema.labels)
        and bool(classes) == is_classifier(estimator)
        and set(getattr(estimator, "classes_", ())) <= set(classes)
        and all(isinstance(label, str) == (target.kind == "text") for label in classes)
        and (target.kind == "number" or len(target.levels) == len(classes) > 0)
    ):
        raise ValueError("the schema and the estimator have different classes")
    if get_family(estimator).has_native_categories:
        for field, seen in zip(schema.features, estimator.categories_, strict=True):
            is_categorical = field.kind in ("text", "boolean")
            if is_categorical and (seen is None or set(seen) - set(field.levels)):
                raise ValueError(f"the schema lacks the estimator's categories of {field.name!r}")


def _has_valid_categories(field: Field) -> bool:
    if field.kind == "text":
        return _are_distinct(field.levels) and "" not in field.levels
    return field.levels == (BOOLEAN_CATEGORIES if field.kind == "boolean" else ())


def _are_distinct(items: Collection[object]) -> bool:
    return len(set(items)) == len(items)
