"""A first trial that keeps the default search from ending below the untuned estimator."""

from collections.abc import Callable

from tuner.search.space.dimensions import NumericDimension
from tuner.search.space.search_space import SearchSpace
from tuner.trials import History, Params, Proposal, Strategy

type IsBelowUntuned = Callable[[Params], bool]


class StartingPointStrategy:
    """Proposes the least regularized parameter set of `space`, then delegates to `strategy`.

    If that set scores clearly below the untuned estimator, the empty set is proposed in its place.
    The empty set is not always tried, since Optuna's multivariate samplers and plots use only the
    parameters that all complete trials have.
    """

    def __init__(
        self, space: SearchSpace, is_below_untuned: IsBelowUntuned, strategy: Strategy
    ) -> None:
        params = {
            name: (dimension.high if name.endswith("max_depth") else dimension.low)
            if isinstance(dimension, NumericDimension)
            else space.decode({name: dimension.values[0]})[name]
            for name, dimension in space.branches[0].items()
        }
        self._candidates = [space.make_proposal(params), space.make_proposal({})]
        self._is_below_untuned = is_below_untuned
        self._strategy = strategy
        self.is_adaptive = strategy.is_adaptive

    def propose(self, history: History, count: int) -> list[Proposal]:
        unclaimed = [item for item in self._candidates if item.key not in history.claimed_keys]
        # The comparison runs outside any trial, where `trial_timeout` could not stop it.
        if history.trial_timeout is None and len(self._candidates) > 1:
            in_space, untuned = self._candidates
            if len(unclaimed) < len(self._candidates):
                unclaimed = []
            else:
                unclaimed = [untuned if self._is_below_untuned(in_space.params) else in_space]
            self._candidates = unclaimed
        return unclaimed[:1] or self._strategy.propose(history, count)
