"""Find the text categories of a fitted estimator, through scikit-learn's private attributes."""

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline


def find_text_categories(estimator: BaseEstimator, names: list[str]) -> dict[str, tuple[str, ...]]:
    """Return the training categories of each input column in `names` that contained text."""
    text_categories: dict[str, tuple[str, ...]] = {}
    if isinstance(estimator, Pipeline):
        steps = (step for _, step in estimator.steps if not isinstance(step, SimpleImputer))
        return find_text_categories(next(steps, None), names)
    if isinstance(estimator, ColumnTransformer):
        # scikit-learn has no public form of column selectors as indices.
        for name, indices in estimator._transformer_to_input_indices.items():
            transformer = estimator.named_transformers_.get(name)
            text_categories |= find_text_categories(transformer, [names[i] for i in indices])
        return text_categories
    # Estimators with native categories keep their encoder in this attribute.
    if (preprocessor := getattr(estimator, "_preprocessor", None)) is not None:
        return find_text_categories(preprocessor, names)
    categories = getattr(estimator, "categories_", ())
    if len(categories) != len(names):
        return {}
    for name, values in zip(names, categories, strict=True):
        non_missing = () if values is None else tuple(values[~pd.isna(values)])
        if non_missing and all(isinstance(value, str) for value in non_missing):
            text_categories[name] = non_missing
    return text_categories
