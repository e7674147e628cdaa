"""Unicode normalization as a list of string replacements.

SQLite has no normalization or case folding, and `LOWER` elsewhere depends on the locale. But a cell
is only compared with a known set of keys, so it is enough to replace the characters that decompose
or fold to a part of some key. Keys are in NFD, which is equal exactly where NFC is.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from itertools import combinations

from tuner.data.text_normalization import INVISIBLE_CHARACTERS

WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
_MAX_DECOMPOSITION_LENGTH = 4
_LAST_DECOMPOSABLE_CODE_POINT = 0x2FFFF


def decompose_text(text: str, *, ignore_case: bool) -> str:
    decomposed = unicodedata.normalize("NFD", text)
    return unicodedata.normalize("NFD", decomposed.casefold()) if ignore_case else decomposed


def list_replacements(keys: Collection[str], *, ignore_case: bool) -> list[tuple[str, str]]:
    """Return the (old, new) pairs that turn each equivalent spelling of a key into that key.

    With `ignore_case`, they assume that ASCII letters are in lower case. The result needs a `TRIM`.
    """
    replacements = [(chr(code), "") for code in INVISIBLE_CHARACTERS if code]
    replacements += [(space, " ") for space in WHITESPACE if space != " "]
    if any(" " in key for key in keys):
        # Collapse runs of spaces. Tabs were replaced above, so they are free to use as markers.
        replacements += [(" ", " \t"), ("\t ", ""), ("\t", "")]
    sources = _invert_decompositions(ignore_case)
    clusters = {cluster for key in keys for cluster in _split_clusters(key)}
    fragments = {
        key[start : start + length]
        for key in keys
        for start in range(len(key))
        for length in range(1, _MAX_DECOMPOSITION_LENGTH + 1)
    }
    swaps = set()
    for cluster in clusters:
        # A precomposed character can hold any subset of its cluster's combining marks.
        for length in range(2, _MAX_DECOMPOSITION_LENGTH):
            fragments.update(map("".join, combinations(cluster[:8], length)))
        swaps |= {
            (second + first, first + second)
            for first, second in combinations(cluster[:8], 2)
            if 0 < unicodedata.combining(first) < unicodedata.combining(second)
        }
    replacements += [(old, new) for new in sorted(fragments) for old in sources.get(new, ())]
    # Bubble sort puts combining marks in canonical order.
    pass_count = max(map(len, clusters), default=0) - 2
    return replacements + sorted(swaps) * pass_count


def _split_clusters(text: str) -> Iterator[str]:
    """Yield each base character with the combining marks that follow it."""
    start = 0
    for index in range(1, len(text) + 1):
        if index == len(text) or not unicodedata.combining(text[index]):
            yield text[start:index]
            start = index


@cache
def _invert_decompositions(ignore_case: bool) -> dict[str, list[str]]:
    """Map each result of `decompose_text` to the other non-ASCII characters that produce it."""
    sources = defaultdict(list)
    for character in map(chr, range(0x80, _LAST_DECOMPOSABLE_CODE_POINT + 1)):
        if (result := decompose_text(character, ignore_case=ignore_case)) != character:
            sources[result].append(character)
    return sources
