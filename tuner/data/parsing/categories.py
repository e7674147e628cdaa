"""Parsing text and booleans into categories, and matching cells to training categories."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tuner.data.column import UNIVERSAL_MISSING_MARKERS, RawColumn
from tuner.data.text_normalization import fold_case, normalize_text
from tuner.errors import Message

BOOLEAN_CATEGORIES = ("false", "true")
BOOLEAN_SPELLINGS = {
    "false": ("false", "f", "no", "n", "0"),
    "true": ("true", "t", "yes", "y", "1"),
}
_INTEGER = re.compile(r"([+-]?[0-9]+)(?:\.0+)?")


def is_boolean(text: str) -> bool:
    return text.casefold() in BOOLEAN_CATEGORIES


def read_booleans(column: RawColumn, remedy: Message) -> pd.Categorical:
    code_by_key = {
        spelling: float(code)
        for code, category in enumerate(BOOLEAN_CATEGORIES)
        for spelling in BOOLEAN_SPELLINGS[category]
    }
    codes = np.array([code_by_key.get(normalize_category(text), np.nan) for text in column.texts])
    column.report_unparsed(codes, t"is neither true nor false. {remedy}")
    return _build_categorical(column, np.nan_to_num(codes, nan=-1).tolist(), BOOLEAN_CATEGORIES)


def read_categories(column: RawColumn, *, keep_case: bool) -> tuple[pd.Categorical, int]:
    """Return the categories and the number of spellings merged into a more frequent letter case."""
    texts = [
        None if text in UNIVERSAL_MISSING_MARKERS else normalize_text(text) for text in column.texts
    ]
    if all(_INTEGER.fullmatch(text) for text in texts if text):
        texts = [text and text.partition(".")[0] for text in texts]
    spellings = sorted({text for text in texts if text})
    # Single letters are codes, which are case-sensitive, except for a pair such as y and n.
    are_codes = (
        all(len(text) == 1 for text in spellings) and len(set(map(fold_case, spellings))) > 2
    )
    normalize = str if keep_case or are_codes else fold_case
    if len(set(map(normalize, spellings))) < len(spellings):
        row_counts: Counter[str | None] = Counter()
        for text, count in zip(texts, column.count_texts().tolist(), strict=True):
            row_counts[text] += count
        spellings.sort(key=lambda text: -row_counts[text])
    category_by_key = {normalize(text): text for text in reversed(spellings)}
    categories = sorted(category_by_key.values())
    code_by_key = {normalize(category): code for code, category in enumerate(categories)}
    codes = [code_by_key[normalize(text)] if text else -1 for text in texts]
    return _build_categorical(column, codes, categories), len(spellings) - len(categories)


class CategoryMatcher:
    """Matches cells to training categories, ignoring case unless two differ only in case."""

    def __init__(self, categories: Sequence[str]) -> None:
        self._categories = categories
        self._markers = UNIVERSAL_MISSING_MARKERS.difference(filter(None, categories))
        self.ignores_case = len(set(map(normalize_category, categories))) == len(categories)
        self.normalize = normalize_category if self.ignores_case else normalize_text
        self._code_by_key = {
            self.normalize(category): code for code, category in enumerate(categories)
        }

    def match_cells(self, column: RawColumn) -> pd.Categorical:
        """Encode `column`. Training categories keep their codes, and unseen ones follow."""
        unseen: dict[str, int] = {}
        codes = []
        for text in column.texts:
            is_missing = text in self._markers or not (normalized := self.normalize(text))
            code = -1 if is_missing else self._code_by_key.get(normalized)
            if code is None:
                code = unseen.setdefault(normalize_text(text), len(self._categories) + len(unseen))
            codes.append(code)
        return _build_categorical(column, codes, [*self._categories, *unseen])


def normalize_category(text: str) -> str:
    """Case-fold `text`, and rewrite integers such as 007 and 7.0 as 7, as other programs may."""
    text = fold_case(text)
    if integer := _INTEGER.fullmatch(text):
        return integer[1].lstrip("+0") or "0"
    return text


def _build_categorical(
    column: RawColumn, codes: Sequence[float], categories: Sequence[str]
) -> pd.Categorical:
    row_codes = column.broadcast(np.array(codes, dtype=np.min_scalar_type(-len(categories) - 1)))
    return pd.Categorical.from_codes(row_codes, pd.Index(categories, dtype="str"), validate=False)
