"""Builds the estimator that a spec names, from classes that the user trusts."""

import sys
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from inspect import getfullargspec
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import all_estimators, get_tags

from tuner.data.dataset import Dataset
from tuner.data.schema import Schema
from tuner.errors import (
    InvalidInputError,
    Option,
    escape_control_characters,
    make_unknown_name_error,
)
from tuner.family import get_families, get_search_family
from tuner.model.category_pruning import ONE_HOT_TRANSFORMER, PREPARE_STEP
from tuner.search.rows import get_final_step

_MAX_CATEGORIES = 50
"""Per text column. Infrequent categories share the last one."""


def build_estimator(
    names: Sequence[str], dataset: Dataset, allow_import: Collection[str]
) -> BaseEstimator:
    """Return the estimator for one name, or a pipeline with lower-case step names for several."""
    if not names:
        raise InvalidInputError('estimator is empty. Name a class, or "tree".', "estimator")
    is_classification = dataset.task == "classification"
    family_classes = {
        family.name: family.estimator_types[0 if is_classification else 1]
        for family in get_families()
    }
    steps = {}
    for name in names:
        step = _instantiate(family_classes.get(name) or _find_class(name, allow_import))
        if (key := name.rpartition(".")[2].lower()) in steps:
            raise InvalidInputError(f"estimator lists {name} twice. Remove one.", "estimator")
        steps[key] = step
    *transformers, final_step = steps.values()
    for step in transformers:
        if not hasattr(step, "transform"):
            raise InvalidInputError(
                f"{type(step).__name__} is not a transformer, so it must be the last step.",
                "estimator",
            )
    if not (is_classifier(final_step) if is_classification else is_regressor(final_step)):
        raise InvalidInputError(
            t"{type(final_step).__name__} does not support {dataset.task}, which is the task "
            t"({dataset.task_reason}). Name another estimator, or pass {Option('task')}.",
            "estimator",
        )
    if (encoder := _make_encoder([*transformers, final_step], dataset)) is not None:
        return (Pipeline if transformers else Encoded)([(PREPARE_STEP, encoder), *steps.items()])
    return Pipeline(list(steps.items())) if transformers else final_step


class Encoded(Pipeline):  # type: ignore[misc]
    """An implicit encoder and an estimator, whose parameters are exposed without a prefix."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params: dict[str, Any] = super().get_params(deep)
        if not deep:
            return params
        step_params = {
            name: value for name, value in params.items() if self._is_step_parameter(name)
        }
        return step_params | dict(self.steps[-1][1].get_params())

    def set_params(self, **params: Any) -> Self:
        step_params = {
            name: params.pop(name) for name in list(params) if self._is_step_parameter(name)
        }
        super().set_params(**step_params)
        self.steps[-1][1].set_params(**params)
        return self

    def _is_step_parameter(self, name: str) -> bool:
        return name.partition("__")[0] in dict(self.steps)


def to_serializable(fitted: BaseEstimator) -> BaseEstimator:
    """Convert `Encoded` to `Pipeline`, because a model file holds no class of this package."""
    return Pipeline(fitted.steps) if isinstance(fitted, Encoded) else fitted


def add_fill_values(schema: Schema, fitted: BaseEstimator, features: pd.DataFrame) -> Schema:
    """Add the medians of `features`, the training rows, if `fitted` rejects a missing number.

    An estimator that is tuned on complete columns has no imputer, but later rows may need one.
    """
    names = [field.name for field in schema.features if field.kind in ("number", "date")]
    incomplete_row = features.iloc[:1].copy()
    incomplete_row[names] = np.nan
    try:
        fitted.predict(incomplete_row)
    except ValueError:
        medians = features[names].median().fillna(0).to_dict()
        fields = (replace(field, fill_value=medians.get(field.name)) for field in schema.features)
        return replace(schema, features=tuple(fields))
    return schema


def _find_class(name: str, allow_import: Collection[str]) -> type:
    module, _, class_name = name.rpartition(".")
    own_classes = {cls.__name__: cls for family in get_families() for cls in family.estimator_types}
    own_class = own_classes.get(class_name)
    if own_class and module in ("", "tuner", own_class.__module__.rpartition(".")[0]):
        return own_class
    if any(f"{module}.".startswith(f"{allowed}.") for allowed in allow_import):
        return _import_class(module, class_name)
    if module and module.partition(".")[0] not in ("sklearn", "tuner"):
        raise InvalidInputError(
            t"the study needs {name}, and importing it would run its code. If you trust it, "
            t"pass {Option('allow_import', module.partition('.')[0])}."
        )
    # Look the name up, because an import path could reach any module that scikit-learn imports.
    with warnings.catch_warnings(action="ignore"):
        sklearn_classes: dict[str, type] = dict(all_estimators())
    if class_name not in sklearn_classes:
        names = [*(family.name for family in get_families()), *own_classes, *sklearn_classes]
        raise make_unknown_name_error("estimator", class_name, names, "estimator")
    return sklearn_classes[class_name]


def set_fixed_params(estimator: BaseEstimator, params: Mapping[str, object]) -> None:
    # LightGBM and XGBoost accept **kwargs, so get_params() lists only some of their parameters.
    for name, value in params.items():
        names = estimator.get_params().keys() - {"steps"}
        if name not in names and not getfullargspec(type(get_final_step(estimator)[1])).varkw:
            raise make_unknown_name_error("estimator parameter", name, sorted(names), "params")
        try:
            estimator.set_params(**{name: value})
        except (ValueError, AttributeError) as error:
            raise InvalidInputError(t"cannot set {name}: {error}", "params") from error


def _import_class(module: str, name: str) -> type:
    try:
        imported = import_module(module)
    except ImportError as error:
        raise InvalidInputError(t"cannot import {module}: {error}.", "estimator") from error
    if (cls := getattr(imported, name, None)) is None:
        raise make_unknown_name_error(f"class in {module}", name, vars(imported), "estimator")
    if not (isinstance(cls, type) and issubclass(cls, BaseEstimator)):
        raise InvalidInputError(f"{module}.{name} is not an estimator class.", "estimator")
    return cls


def _instantiate(cls: type) -> BaseEstimator:
    try:
        return cls()
    except TypeError as error:
        raise InvalidInputError(t"cannot build {cls.__name__}: {error}.", "estimator") from error


def _make_encoder(steps: Sequence[BaseEstimator], dataset: Dataset) -> ColumnTransformer | None:
    """Return a step that one-hot encodes and imputes, or None if `steps` need neither."""
    first = steps[0]
    if get_search_family(first).has_native_categories or get_tags(first).input_tags.categorical:
        return None
    text_columns = [field.name for field in dataset.schema.features if field.levels]
    numeric_features = dataset.features.drop(columns=text_columns)
    accepts_missing = isinstance(first, SimpleImputer) or all(
        get_tags(step).input_tags.allow_nan for step in steps
    )
    needs_imputer = not accepts_missing and bool(numeric_features.isna().to_numpy().any())
    if not (text_columns or needs_imputer):
        return None
    one_hot = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=_MAX_CATEGORIES, sparse_output=False
    )
    imputer = SimpleImputer(strategy="median", keep_empty_features=True)
    numeric_step = ("numbers", imputer if needs_imputer else "passthrough", list(numeric_features))
    return ColumnTransformer([(ONE_HOT_TRANSFORMER, one_hot, text_columns), numeric_step])


def deduplicate_warnings() -> None:
    """Show each warning once in this process, because an estimator repeats it at every fit."""
    warnings.showwarning = lambda message, category, *_, **__: _show_warning(category, str(message))


@lru_cache(maxsize=1_000)
def _show_warning(category: type[Warning], message: str) -> None:
    line = escape_control_characters(" ".join(message.split()))
    print(f"{category.__name__}: {line}", file=sys.stderr)
