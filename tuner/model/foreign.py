"""Model files contain the path `tuner.model.foreign.StoredTree`, so it cannot change."""

from dataclasses import dataclass


@dataclass
class StoredTree:
    """A tree as JSON inside a skops archive, so that it is versioned and validated on loading."""

    text: str
