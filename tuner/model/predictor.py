"""Compute the columns of a predictions file from parsed features."""

from functools import cache, cached_property

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier

from tuner.cart.rules import RuleFormatter, get_feature_names
from tuner.data.column import Floats, RawColumn, to_text
from tuner.data.schema import Field, Schema
from tuner.data.table_reader import TableReader
from tuner.data.text_normalization import Header
from tuner.data.type_inference import infer_kind
from tuner.errors import InvalidInputError
from tuner.family import get_family
from tuner.model.category_pruning import make_category_field
from tuner.model.fitted_categories import find_text_categories
from tuner.model.schema_adapters import fill_missing_numbers
from tuner.model.serialization import ModelFile

_INFERENCE_ROW_COUNT = 1_000


def get_required_columns(model: ModelFile) -> list[str]:
    if model.schema:
        return [field.name for field in model.schema.features]
    return list(getattr(model.estimator, "feature_names_in_", ()))


class Predictor:
    """Applies `model`. If it has no schema, one is inferred from the estimator and `table`."""

    def __init__(self, model: ModelFile, table: TableReader) -> None:
        self._estimator = estimator = model.estimator
        self._has_stored_schema = model.schema is not None
        self.schema = model.schema or _infer_schema(estimator, table)
        self.is_classifier = bool(is_classifier(estimator))
        self.has_probabilities = self.is_classifier and hasattr(estimator, "predict_proba")
        self._family = get_family(estimator)
        self.has_rules = self._family.rules_type is not None
        if self.is_classifier:
            classes = estimator.classes_.tolist()
            self.labels = self.schema.labels or tuple(map(to_text, classes))
            # A class that is absent from the training rows has a label, but is not in `classes_`.
            self._label_indices = pd.Index(self.schema.classes or classes).get_indexer(classes)
        self._get_rule = cache(self._format_rule)

    def predict(self, features: pd.DataFrame) -> np.ndarray:
        """Return regression values, or indices in `labels`."""
        predicted = self._call_estimator("predict", features)
        if predicted.shape != (len(features),):
            raise InvalidInputError("this model has multiple outputs. Use load_model to apply it.")
        if not self.is_classifier:
            return predicted
        class_indices = pd.Index(self._estimator.classes_).get_indexer(predicted)
        return np.asarray(self._label_indices[class_indices])

    def predict_proba(self, features: pd.DataFrame) -> Floats:
        """Return one column for each of `labels`."""
        probabilities = np.zeros((len(features), len(self.labels)))
        probabilities[:, self._label_indices] = self._call_estimator("predict_proba", features)
        return probabilities

    def predict_rules(self, features: pd.DataFrame) -> pd.Categorical:
        has_new_missing = features[list(self.schema.complete)].isna().any(axis=1).to_numpy()
        codes, keys = pd.factorize(self._call_estimator("apply", features) * 2 + has_new_missing)
        return pd.Categorical([self._get_rule(*divmod(key, 2)) for key in keys.tolist()])[codes]

    def _format_rule(self, leaf: int, has_new_missing: bool) -> str:
        return self._rule_formatters[has_new_missing].format_rule(leaf)

    @cached_property
    def _rule_formatters(self) -> list[RuleFormatter]:
        """The second states where missing values go even for columns that had none in training."""
        assert self._family.rules_type is not None
        return [
            self._family.rules_type(self._estimator, self.schema.dates, complete)
            for complete in (self.schema.complete, ())
        ]

    def _call_estimator(self, method: str, features: pd.DataFrame) -> np.ndarray:
        try:
            return np.asarray(getattr(self._estimator, method)(self._convert_features(features)))
        except (ValueError, TypeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InvalidInputError(f"the model refuses these rows: {reason}") from error

    def _convert_features(self, features: pd.DataFrame) -> pd.DataFrame | np.ndarray:
        """Without a stored schema, the estimator may expect numeric categories or an array."""
        if self._has_stored_schema:
            return fill_missing_numbers(self.schema, features)
        features = features.copy(deep=False)
        categories = self._estimator.categories_ if self._family.has_native_categories else ()
        for name, seen in zip(features, categories, strict=False):
            if seen is not None:
                unseen = features[name].cat.categories[len(seen) :]
                new_categories = pd.Index([*seen, *unseen], dtype=object)
                features[name] = features[name].cat.rename_categories(new_categories)
        return features if hasattr(self._estimator, "feature_names_in_") else features.to_numpy()


def _infer_schema(estimator: BaseEstimator, table: TableReader) -> Schema:
    """Build a schema from `estimator`, and infer the other column types from `table`."""
    names = get_feature_names(estimator)
    if not hasattr(estimator, "feature_names_in_") and not set(names) <= set(table.names):
        if len(names) != len(table.names):
            raise InvalidInputError(
                f"the model was fitted on {len(names):,} unnamed columns, and {table.source} has "
                f"{len(table.names):,}. Pass exactly those, in order, or name them x0, x1, ..."
            )
        names = table.names
    if get_family(estimator).has_native_categories:
        fields = [
            Field(name, "number") if seen is None else make_category_field(estimator, index, name)
            for index, (name, seen) in enumerate(zip(names, estimator.categories_, strict=True))
        ]
    else:
        header, sample = Header(table.names), next(table.read_batches(_INFERENCE_ROW_COUNT))
        fields, text_categories = [], find_text_categories(estimator, names)
        for name in names:
            if name in text_categories:
                fields.append(Field(name, "text", text_categories[name]))
                continue
            column = RawColumn(name, sample[header.require_column(name)], table.format_row_location)
            is_number = infer_kind(column) in ("number", "boolean") or not any(column.texts)
            fields.append(Field(name, "number" if is_number else "text"))
    return Schema(tuple(fields), target_field=Field("", "number"))
