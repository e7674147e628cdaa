"""A declared objective and two strategies, each a minimal implementation of its protocol."""

import copy
import itertools

from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from tuner.trials import FAILURE, Outcome, Proposal, make_params_key


def list_values(distribution):
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices
    return range(distribution.low, distribution.high + 1)


class FakeGridStrategy:
    is_adaptive = False

    def __init__(self, distributions):
        combinations = itertools.product(*map(list_values, distributions.values()))
        param_sets = (dict(zip(distributions, values, strict=True)) for values in combinations)
        self.proposals = [
            Proposal(make_params_key(params), params, distributions) for params in param_sets
        ]

    def propose(self, history, count):
        claimed_keys = history.claimed_keys
        unclaimed = (proposal for proposal in self.proposals if proposal.key not in claimed_keys)
        return list(itertools.islice(unclaimed, count))


class SampledStrategy(FakeGridStrategy):
    """Samples parameter sets, and falls back to the grid after three duplicates."""

    is_adaptive = True

    def propose(self, history, count):
        distributions = self.proposals[0].distributions
        for attempt in range(3):
            params = history.sample(distributions, attempt)
            if make_params_key(params) not in history.claimed_keys:
                return [Proposal(make_params_key(params), params, distributions)]
        return super().propose(history, 1)


def compute_score(params):
    return -((params["x"] - 3) ** 2) - params.get("y", 0)


class FakeObjective:
    metric_name = "depth_of_bowl"
    shares_work = True

    def __init__(self, score=compute_score, distributions=None, data="first"):
        self.score = score
        self.distributions = distributions or {
            "x": IntDistribution(0, 9),
            "y": IntDistribution(0, 9),
        }
        self.data = data
        self.seed = None
        self.batches = []

    def __call__(self, trial):
        params = {
            name: trial.suggest_int(name, distribution.low, distribution.high)
            for name, distribution in self.distributions.items()
        }
        return self.score(params)

    def get_fingerprint(self):
        return {"data": self.data, "metric": self.metric_name}

    def seeded(self, seed):
        seeded = copy.copy(self)
        seeded.seed = seed
        return seeded

    def find_score_change(self, records, include_failures=False):
        return None

    def make_default_strategy(self):
        return SampledStrategy(self.distributions)

    def warm_up(self):
        pass

    def evaluate(self, param_sets, should_prune=None):
        self.batches.append(list(param_sets))
        return [self._compute_outcome(params, should_prune) for params in param_sets]

    def _compute_outcome(self, params, should_prune):
        try:
            value = float(self.score(params))
        except ValueError as error:
            return Outcome(TrialState.FAIL, None, {FAILURE: str(error)}, {}, {})
        steps = {}
        for step in range(3) if should_prune else ():
            steps[step] = value
            if should_prune(step, value):
                return Outcome(TrialState.PRUNED, [value], {}, {}, steps)
        return Outcome(TrialState.COMPLETE, [value], {"leaves": 4}, {"scores": [value] * 2}, steps)
