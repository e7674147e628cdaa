"""Statistics of a table's first rows, which distinguish data from headers and footers."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import zip_longest

from tuner.data.column import is_missing_marker
from tuner.data.parsing.categories import is_boolean
from tuner.data.parsing.dates import is_date
from tuner.data.parsing.numbers import is_number

type Row = Sequence[str]


def is_typed_value(text: str) -> bool:
    return is_number(text) or is_boolean(text) or is_date(text)


def is_label(text: str) -> bool:
    """Return whether `text` is neither a typed value nor a mistyped number such as 4O."""
    return not (text[:1].isdigit() or is_typed_value(text))


class ColumnSample:
    """The stripped cells of one column in the sampled rows."""

    def __init__(self, cells: Iterable[str], extra_missing: Collection[str] = ()) -> None:
        self.counts = Counter(map(str.strip, cells))
        self._extra_missing = extra_missing

    def is_missing(self, text: str) -> bool:
        return is_missing_marker(text) or text in self._extra_missing

    @cached_property
    def present(self) -> Counter[str]:
        """The counts of the non-missing cells."""
        return Counter({text: n for text, n in self.counts.items() if not self.is_missing(text)})

    @cached_property
    def is_mostly_present(self) -> bool:
        return self.present.total() > self.counts.total() / 2

    @cached_property
    def is_typed(self) -> bool:
        """Whether most non-missing cells are numbers, dates or booleans."""
        typed_count = sum(n for text, n in self.present.items() if is_typed_value(text))
        return typed_count > self.present.total() / 2

    @cached_property
    def is_categorical(self) -> bool:
        """Whether a new value is unlikely, because nearly every sampled value repeats."""
        singleton_count = sum(count == 1 for count in self.present.values())
        return self.present.total() >= 8 and singleton_count <= self.present.total() / 20


def sample_columns(
    rows: Sequence[Row], width: int, extra_missing: Collection[str] = ()
) -> list[ColumnSample]:
    """Return a sample of each of the first `width` columns of the non-empty `rows`."""
    columns = zip_longest(*(row for row in rows if "".join(row).strip()), fillvalue="")
    return [ColumnSample(next(columns, ()), extra_missing) for _ in range(width)]
