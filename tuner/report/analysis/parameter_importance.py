"""The fraction of the variance in score that each parameter explains, by fANOVA.

Optuna's default, PED-ANOVA, ranks a parameter low once the search has converged on its value,
which contradicts the validation curves. fANOVA averages a model of the score over whole ranges.
"""

import warnings

import numpy as np
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.importance import FanovaImportanceEvaluator, get_param_importances
from optuna.trial import create_trial

from tuner.report.analysis.history import TrialHistory
from tuner.storage.optuna_adapter import StudySnapshot

_MIN_TRIALS, _MAX_TRIALS = 8, 600


def compute_parameter_importance(history: TrialHistory) -> dict[str, float]:
    """Return fractions that sum to 1, largest first, or none if the trials vary too little."""
    indices = np.random.default_rng(0).permutation(len(history.scored))[:_MAX_TRIALS]
    scores = history.scores[indices]
    if len(indices) < _MIN_TRIALS or len(history.axes) < 2 or np.ptp(scores) == 0:
        return {}
    param_sets = [history.scored[index].params for index in indices]
    columns: dict[str, list[float]] = {}
    distributions: dict[str, BaseDistribution] = {}
    # Categorical parameters become positions too, since fANOVA's time doubles with each choice.
    for name, axis in history.axes.items():
        step = 1 / (len(axis.values) - 1)
        positions = dict(zip(axis.values, axis.positions.tolist(), strict=True))
        column = columns[name] = [positions[p[name]] if name in p else -step for p in param_sets]
        # Half a step of padding gives the end values the same weight as the others.
        distributions[name] = FloatDistribution(min(column) - step / 2, max(column) + step / 2)
    study = StudySnapshot("importance", ["maximize"], {}, {}, ()).to_optuna()
    for index, score in enumerate(((scores - scores.min()) / np.ptp(scores)).tolist()):
        params = {name: column[index] for name, column in columns.items()}
        study.add_trial(create_trial(value=score, params=params, distributions=distributions))
    evaluator = FanovaImportanceEvaluator(n_trees=16, max_depth=8, seed=0)
    with warnings.catch_warnings(action="ignore"):
        importances = get_param_importances(study, evaluator=evaluator)
    return importances if np.isfinite(list(importances.values())).all() else {}
