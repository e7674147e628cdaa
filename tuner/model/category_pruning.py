"""Remove the training categories that a model does not need, before it is saved.

A tree routes a category that is in no split as it routes an unseen one, and the one-hot step
encodes an infrequent category as it encodes an unseen one, so predictions do not change.
"""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

from tuner.cart.category_matching import parse_number
from tuner.cart.estimators import CART
from tuner.cart.splits import CATEGORY, Array
from tuner.data.category_digests import hash_categories
from tuner.data.column import is_missing_marker, to_text
from tuner.data.parsing.categories import normalize_category
from tuner.data.readers.row_filters import SUMMARY_LABEL
from tuner.data.schema import Field, Schema

# The names of the step that the service adds before other estimators, and of its one-hot encoder.
PREPARE_STEP, ONE_HOT_TRANSFORMER = "prepare", "text"

# A digest confirms a guessed value, so a column of identifiers, which has more values, gets none.
_MAX_DIGESTS = 100


def prune_schema(schema: Schema, required: Mapping[str, Collection[str]]) -> Schema:
    """Return a copy of `schema` whose columns in `required` keep only the needed categories."""
    fields = (
        _prune_field(field, required[field.name])
        if field.kind == "text" and field.name in required
        else field
        for field in schema.features
    )
    return replace(schema, features=tuple(fields))


def prune_tree(tree: CART) -> CART:
    """Return a copy of `tree` without unused categories, and with `omitted_digests_`."""
    if not hasattr(tree, "tree_"):
        return tree
    records, codes, _ = tree.tree_.splits
    splits = records[records["kind"] == CATEGORY]
    feature_of_code = splits["feature"].repeat(splits["stop"] - splits["start"])
    pruned, new_codes = copy(tree), codes.copy()
    pruned.categories_, pruned.omitted_digests_ = list(tree.categories_), {}
    for feature, categories in enumerate(tree.categories_):
        if categories is None:
            continue
        is_feature_code = feature_of_code == feature
        is_retained = _mark_required(categories, codes[is_feature_code])
        field = make_category_field(tree, feature)
        texts = np.array(field.levels, dtype=object)
        field = _prune_field(field, texts[is_retained].tolist())
        is_retained |= np.fromiter(map(set(field.levels).__contains__, texts), bool, len(texts))
        new_codes[is_feature_code] = (is_retained.cumsum() - 1)[codes[is_feature_code]]
        pruned.categories_[feature] = categories[is_retained]
        if field.omitted_digests != ():
            pruned.omitted_digests_[feature] = field.omitted_digests
    pruned.tree_ = replace(tree.tree_, splits=tree.tree_.splits._replace(categories=new_codes))
    return pruned


def make_category_field(estimator: BaseEstimator, feature: int, name: str = "") -> Field:
    """Describe a `feature` of an `estimator` that has native categories and no schema."""
    categories = tuple(map(to_text, estimator.categories_[feature]))
    digests = getattr(estimator, "omitted_digests_", {}).get(feature, ())
    return Field(name, "text", categories, omitted_digests=digests)


def _mark_required(categories: Array, split_codes: Array) -> Array:
    """Mark the categories in splits, and those without which `match_categories` would differ."""
    is_required = np.zeros(len(categories), bool)
    is_required[split_codes] = True
    if numbers := set(map(parse_number, categories[is_required])) - {None}:
        is_required |= [parse_number(category) in numbers for category in categories]
    is_text = np.array([isinstance(category, str) for category in categories], bool)
    if is_text.any() and not is_text.all():
        is_required[[is_text.argmax(), is_text.argmin()]] = True
    return is_required


def _prune_field(field: Field, required: Collection[str]) -> Field:
    """Keep the `required` categories, and those that determine how a table is read."""
    retained = set(required)
    retained.update(filter(is_missing_marker, field.levels))
    retained.update(filter(SUMMARY_LABEL.fullmatch, field.levels))
    # Cells are matched case-sensitively only if two categories differ only in case: keep one pair.
    spellings: dict[str, list[str]] = {}
    for category in field.levels:
        spellings.setdefault(normalize_category(category), []).append(category)
    pairs = [
        sorted(group, key=lambda category: category not in retained)[:2]
        for group in spellings.values()
        if len(group) > 1
    ]
    pair = min(pairs, key=lambda pair: (len(set(pair) - retained), len(pair[0])), default=())
    retained.update(pair)
    omitted = [category for category in field.levels if category not in retained]
    digests = field.omitted_digests
    if digests is not None and len(digests) + len(omitted) <= _MAX_DIGESTS:
        digests = tuple(sorted([*digests, *hash_categories(field, omitted)]))
    else:
        digests = None
    categories = tuple(filter(retained.__contains__, field.levels))
    return replace(field, levels=categories, omitted_digests=digests)


def prune_one_hot_step(estimator: BaseEstimator) -> tuple[BaseEstimator, dict[str, Array]]:
    """Return a pruned copy and, for each encoded column, the categories with an indicator."""
    step_name, step = estimator.steps[0] if isinstance(estimator, Pipeline) else (None, None)
    if step_name != PREPARE_STEP or not isinstance(step, ColumnTransformer):
        return estimator, {}
    (name, encoder, columns), *other_transformers = step.transformers_
    if not (
        name == ONE_HOT_TRANSFORMER
        and isinstance(encoder, OneHotEncoder)
        and encoder.handle_unknown == "infrequent_if_exist"
        and hasattr(encoder, "infrequent_categories_")
    ):
        return estimator, {}
    frequent, sample = {}, {}
    row_count = 2 * len(encoder.get_feature_names_out()) + 1
    for column, categories, infrequent in zip(
        columns, encoder.categories_, encoder.infrequent_categories_, strict=True
    ):
        is_infrequent = pd.Index(categories).isin(() if infrequent is None else infrequent)
        frequent[column] = categories[~is_infrequent]
        sample[column] = np.resize(frequent[column], row_count)
        if infrequent is not None:
            sample[column][-1] = ""  # The least frequent value, so it is encoded as infrequent.
    refitted = clone(encoder).fit(pd.DataFrame(sample, dtype=object))
    if list(refitted.get_feature_names_out()) != list(encoder.get_feature_names_out()):
        return estimator, {}  # A user-defined encoder with other parameters, such as min_frequency.
    step, estimator = copy(step), copy(estimator)
    step.transformers_ = [(name, refitted, columns), *other_transformers]
    estimator.steps = [(step_name, step), *estimator.steps[1:]]
    return estimator, frequent
