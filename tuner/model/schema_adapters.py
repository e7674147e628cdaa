"""Estimators that parse their input with a schema, as `tuner predict` parses a file.

Tuning fits on parsed features: dates as days, and one spelling for each category. Without the same
parsing, a raw frame would silently take different branches.
"""

from typing import Any, Self

import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline

from tuner.cart import CARTClassifier, CARTRegressor
from tuner.cart.estimators import CART
from tuner.cart.splits import Array
from tuner.data.schema import Schema
from tuner.data.schema_reader import prepare_rows


class _CARTWithSchema(CART):
    schema_: Schema | None = None

    def encode(self, X: Any) -> Array:
        return super().encode(X if self.schema_ is None else prepare_rows(self.schema_, X))

    def set_fitted_tree(self, *args: Any, **kwargs: Any) -> Self:
        self.schema_ = None  # The schema does not describe the new training data.
        return super().set_fitted_tree(*args, **kwargs)


class TunedCARTClassifier(_CARTWithSchema, CARTClassifier):
    """A `CARTClassifier` that accepts raw rows in the format of its training table."""


class TunedCARTRegressor(_CARTWithSchema, CARTRegressor):
    """A `CARTRegressor` that accepts raw rows in the format of its training table."""


class RowReader(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """The pipeline step that parses raw rows for estimators other than CART."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        return fill_missing_numbers(self.schema, prepare_rows(self.schema, X))

    def __sklearn_is_fitted__(self) -> bool:
        return True


def fill_missing_numbers(schema: Schema, features: pd.DataFrame) -> pd.DataFrame:
    values = {f.name: f.fill_value for f in schema.features if f.fill_value is not None}
    return features.fillna(values) if values else features


def detach_schema(estimator: BaseEstimator) -> tuple[BaseEstimator, Schema | None]:
    """Return the estimator and the schema that `ModelFamily.attach_schema` combined."""
    if isinstance(estimator, Pipeline) and isinstance(estimator[0], RowReader):
        return estimator[-1] if len(estimator) == 2 else estimator[1:], estimator[0].schema
    return estimator, getattr(estimator, "schema_", None)
