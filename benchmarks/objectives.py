"""Objectives of known cost for the runner's benchmarks, in a module that workers can import."""

import itertools
import os
import random
import time
from collections.abc import Sequence
from typing import Self

import optuna
from optuna.trial import TrialState

from tuner.trials import (
    Distributions,
    History,
    Outcome,
    Params,
    Proposal,
    Strategy,
    make_params_key,
)


def run_no_op(trial: optuna.Trial) -> float:
    return trial.suggest_float("x", 0, 1)


def compute_sphere(trial: optuna.Trial) -> float:
    return sum(trial.suggest_float(name, -1, 1) ** 2 for name in "abcd")


def consume_cpu(trial: optuna.Trial) -> float:
    end = time.process_time() + 0.25
    while time.process_time() < end:
        sum(range(10_000))
    return run_no_op(trial)


def sleep_one_second(trial: optuna.Trial) -> float:
    value = run_no_op(trial)
    time.sleep(1)
    trial.set_user_attr("pid", os.getpid())
    return value


def sleep_randomly(trial: optuna.Trial) -> float:
    x = run_no_op(trial)
    time.sleep(0.1 * x**3)
    return x


class ZeroCostObjective:
    """A declared objective that costs nothing, with the attributes and details of a real one."""

    metric_name = "nothing"
    shares_work = True

    def __init__(self, distributions: Distributions) -> None:
        self.distributions = distributions

    def __call__(self, trial: optuna.Trial) -> float:
        return 0.5

    def find_score_change(self, records: object, *, include_failures: bool = False) -> None:
        return None

    def get_fingerprint(self) -> dict[str, str]:
        return {"metric": self.metric_name}

    def seeded(self, seed: int) -> Self:
        return self

    def make_default_strategy(self) -> Strategy:
        return CounterStrategy(self.distributions)

    def warm_up(self) -> None:
        pass

    def evaluate(self, param_sets: Sequence[Params], should_prune: object = None) -> list[Outcome]:
        user_attrs = {"standard_error": 1 / 300, "leaves": 12.2, "depth": 5.4}
        details = {"scores": [6 / 7] * 5, "fit_time": [1 / 3000] * 5}
        return [Outcome(TrialState.COMPLETE, [6 / 7], user_attrs, details, {})] * len(param_sets)


class SleepingObjective(ZeroCostObjective):
    shares_work = False

    def evaluate(self, param_sets: Sequence[Params], should_prune: object = None) -> list[Outcome]:
        time.sleep(0.1 * random.random() ** 3)
        outcomes = zip(super().evaluate(param_sets), param_sets, strict=True)
        return [outcome._replace(values=[params["x"]]) for outcome, params in outcomes]


class CounterStrategy:
    """A grid over x = 0, 1, 2, ... that does not make each new worker import SciPy."""

    is_adaptive = False

    def __init__(self, distributions: Distributions) -> None:
        self._distributions = distributions
        self._first_unclaimed = 0

    def propose(self, history: History, count: int) -> list[Proposal]:
        param_sets = ({"x": x} for x in itertools.count(self._first_unclaimed))
        proposals = (
            Proposal(make_params_key(params), params, self._distributions) for params in param_sets
        )
        unclaimed = list(
            itertools.islice((p for p in proposals if p.key not in history.claimed_keys), count)
        )
        self._first_unclaimed = unclaimed[0].params["x"]
        return unclaimed
