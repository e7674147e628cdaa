"""Matching values to training categories when a column's dtype has changed.

A CSV reader infers the dtype from the rows that it reads: a column of "1", "2" and "3+" is text in
training, and integers in a batch without "3+".
"""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

UNSEEN = -1

_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,3})?")
_BOOLEANS = {"false": Decimal(0), "true": Decimal(1)}


def parse_number(value: Any) -> Decimal | None:
    """Return the number that `value` is or spells, with booleans as 0 and 1, or else None."""
    text = str(value).strip().lower()
    return Decimal(text) if _NUMBER.fullmatch(text) else _BOOLEANS.get(text)


def match_categories(values: Sequence[Any], categories: Sequence[Any]) -> list[int]:
    """Return the index in `categories` of each of `values`, or `UNSEEN`.

    A value without an equal category matches the category of the other type (text or not) that
    denotes the same number, unless `categories` has both types.
    """
    code_by_category = dict(zip(categories, range(len(categories)), strict=True))
    codes = [code_by_category.get(value, UNSEEN) for value in values]
    if UNSEEN not in codes:
        return codes
    is_text_values = {
        issubclass(category_type, str) for category_type in set(map(type, categories))
    }
    retyped_indices = [
        index
        for index, value in enumerate(values)
        if codes[index] == UNSEEN and isinstance(value, str) not in is_text_values
    ]
    if retyped_indices:
        by_number: dict[Decimal, list[Any]] = {}
        for category in categories:
            if (number := parse_number(category)) is not None:
                by_number.setdefault(number, []).append(category)
        for index in retyped_indices:
            if (number := parse_number(values[index])) is not None and number in by_number:
                codes[index] = code_by_category[_select_category(values[index], by_number[number])]
    return codes


def _select_category(value: Any, candidates: list[Any]) -> Any:
    if len(candidates) == 1:
        return candidates[0]
    if (text := str(value).removesuffix(".0")) in candidates:
        return text
    raise ValueError(
        f"The value {value} matches each of the training categories {candidates}. "
        "Pass the column with the dtype that it had in training."
    )
