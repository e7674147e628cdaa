"""Digests that identify the training categories that a model file does not list."""

import hashlib
from collections.abc import Iterable, Sequence

from tuner.data.parsing.categories import CategoryMatcher
from tuner.data.schema import Field
from tuner.data.text_normalization import fold_case

_DIGEST_BYTES = 4


def hash_categories(field: Field, categories: Iterable[str]) -> list[str]:
    """Hash `categories`. Spellings that `field` reads as one category get the same digest."""
    normalize = CategoryMatcher(field.levels).normalize
    encoded = (normalize(category).encode(errors="surrogatepass") for category in categories)
    return [hashlib.blake2s(text, digest_size=_DIGEST_BYTES).hexdigest() for text in encoded]


def find_unseen_categories(field: Field, categories: Sequence[str]) -> list[bool]:
    """Return whether each of `categories` (none in `field.levels`) is provably unseen."""
    if not field.omitted_digests:
        return [field.omitted_digests is not None] * len(categories)
    omitted = set(field.omitted_digests)
    return [digest not in omitted for digest in hash_categories(field, categories)]


class TrainingCategories:
    """The categories of `field` that a model file lists or has digests of, in any letter case."""

    def __init__(self, field: Field) -> None:
        self._field = field

    def __contains__(self, text: object) -> bool:
        field, text = self._field, str(text)
        if fold_case(text) in map(fold_case, field.levels):
            return True
        return bool(field.omitted_digests) and not find_unseen_categories(field, [text])[0]
