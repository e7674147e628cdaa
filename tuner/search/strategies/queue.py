"""Proposal of parameter sets from a fixed sequence.

Every worker iterates over the same sequence and skips the claimed keys, so workers and resumed
runs need no other coordination.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tuner.trials import History, Proposal, Strategy


class ProposalCursor:
    """Iterates over `proposals` once, and repeats those whose claim failed or was released."""

    def __init__(self, proposals: Iterable[Proposal]) -> None:
        self._remaining = iter(proposals)
        self._visited: dict[str, Proposal] = {}
        self._offered: list[Proposal] = []

    def take(self, history: History, count: int) -> list[Proposal]:
        """Return up to `count` proposals that `history` has not claimed."""
        claimed = history.claimed_keys
        batch = [proposal for proposal in self._offered if proposal.key not in claimed]
        unclaimed = (proposal for proposal in self._advance() if proposal.key not in claimed)
        batch += islice(unclaimed, max(0, count - len(batch)))
        # At the end of the sequence, rescan for the released claims of dead workers.
        self._offered = batch or [self._visited[key] for key in self._visited if key not in claimed]
        return self._offered[:count]

    def _advance(self) -> Iterator[Proposal]:
        for proposal in self._remaining:
            if proposal.key not in self._visited:
                self._visited[proposal.key] = proposal
                yield proposal


class QueueStrategy:
    """Proposes `proposals`, then delegates to `fallback` if there is one."""

    def __init__(self, proposals: Sequence[Proposal], fallback: Strategy | None) -> None:
        self._proposals = list({proposal.key: proposal for proposal in proposals}.values())
        self._fallback = fallback
        self.is_adaptive = fallback is not None and fallback.is_adaptive

    def propose(self, history: History, count: int) -> list[Proposal]:
        claimed = history.claimed_keys
        unclaimed = [proposal for proposal in self._proposals if proposal.key not in claimed]
        if unclaimed or self._fallback is None:
            return unclaimed[:count]
        return self._fallback.propose(history, count)
