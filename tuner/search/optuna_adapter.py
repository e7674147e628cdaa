"""Running an objective under Optuna's `study.optimize`. Holds all uses of its private API."""

import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from optuna import Study, Trial, TrialPruned
from optuna.pruners import MedianPruner, NopPruner
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tuner.errors import ConflictError, InvalidInputError
from tuner.identity import (
    EXPERIMENT,
    LabelChanges,
    find_fingerprint_differences,
    find_label_changes,
    is_version_1,
    make_experiment_attribute,
    rename_choices,
)
from tuner.search.space.dimensions import CategoricalDimension, Dimension
from tuner.search.space.search_space import SearchSpace
from tuner.trials import (
    DETAILS,
    FAILURE,
    MAX_INITIAL_FAILURES,
    SEED,
    DeclaredObjective,
    Outcome,
    Params,
    ShouldPrune,
    TrialRecord,
)


class _StudyIdentity(NamedTuple):
    seed: int
    label_changes: LabelChanges


# Cached per study and objective, so that only the first trial rescores recorded trials.
_verified_studies = WeakKeyDictionary[Study, WeakKeyDictionary[DeclaredObjective, _StudyIdentity]]()


def run_trial(
    trial: Trial, objective: DeclaredObjective, space: SearchSpace, prune: bool | None
) -> float:
    """Suggest a parameter set from `space`, evaluate it, and return the value of `trial`."""
    study: Study | None = getattr(trial, "study", None)
    label_changes: LabelChanges = {}
    seed, should_prune = 0, None
    if study is not None:  # A FixedTrial and a FrozenTrial have no study.
        identities = _verified_studies.setdefault(study, WeakKeyDictionary())
        if objective not in identities:
            identities[objective] = _verify_study(study, objective)
        seed, label_changes = identities[objective]
        should_prune = _make_pruning_callback(trial, prune)
    params = suggest_params(trial, space, label_changes)
    return _record_outcome(trial, objective.seeded(seed).evaluate([params], should_prune)[0])


def _verify_study(study: Study, objective: DeclaredObjective) -> _StudyIdentity:
    """Raise `ConflictError` unless `study` is new or holds the experiment of `objective`."""
    if study.directions != [StudyDirection.MAXIMIZE]:
        raise InvalidInputError(
            "higher scores are better, but this study does not maximize a single value. "
            "Create it with direction='maximize'."
        )
    stored = study._storage.get_study_system_attrs(study._study_id).get(EXPERIMENT)
    fingerprint = objective.get_fingerprint()
    # The first seed is a constant, so that processes which start together agree on it.
    attribute = stored or make_experiment_attribute(int(study.user_attrs.get(SEED, 0)), fingerprint)
    differences = find_fingerprint_differences(
        attribute["fingerprint"], fingerprint, stored_as_version_1=is_version_1(attribute)
    )
    trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    label_changes: LabelChanges = {}
    if is_version_1(attribute):
        distributions = dict(item for trial in trials for item in trial.distributions.items())
        label_changes = find_label_changes(distributions, objective.distributions)
    if not differences:
        records = [_convert_to_record(trial, label_changes) for trial in trials]
        if change := objective.seeded(attribute["seed"]).find_score_change(records):
            differences.append(f"the code or the data has changed, since {change}")
    if differences:
        raise ConflictError(
            f"study {study.study_name!r} holds another experiment: {'; '.join(differences)}. "
            "Start a new study."
        )
    if stored is None:
        study.set_user_attr(SEED, attribute["seed"])
        study._storage.set_study_system_attr(study._study_id, EXPERIMENT, attribute)
    return _StudyIdentity(attribute["seed"], label_changes)


def _convert_to_record(trial: FrozenTrial, label_changes: LabelChanges) -> TrialRecord:
    details = trial.system_attrs.get(DETAILS, {})
    outcome = Outcome(trial.state, trial.values, trial.user_attrs, details, {})
    params = rename_choices(trial.params, label_changes)
    return TrialRecord(trial.number, params, trial.distributions, outcome)


def suggest_params(trial: Trial, space: SearchSpace, label_changes: LabelChanges) -> Params:
    """Suggest a parameter set. Optuna forbids changing choices, so old labels stay in use."""
    branch = space.branches[trial.number % len(space.branches)]
    params = {}
    for name, dimension in branch.items():
        if name in label_changes:
            dimension = CategoricalDimension(tuple(label_changes[name]))
        elif dimension != space.dimensions[name]:
            raise InvalidInputError(
                f"study.optimize cannot search dicts that give {name!r} different values. "
                "Use tuner.optimize, or a single dict."
            )
        params[name] = _suggest_value(trial, name, dimension)
    return rename_choices(params, label_changes)


def _suggest_value(trial: Trial, name: str, dimension: Dimension) -> Any:
    if isinstance(dimension, CategoricalDimension):
        return trial.suggest_categorical(name, dimension.values)
    distribution = dimension.distribution
    if dimension.support and (study := getattr(trial, "study", None)) is not None:
        # Optuna has no sparse integer distribution, and a trial must record the value that is
        # scored. So sample first, then suggest from a range that holds only the nearest value.
        frozen = study._storage.get_trial(trial._trial_id)
        value = frozen.system_attrs.get("fixed_params", {}).get(name)
        if value is None:
            value = dimension.snap(
                study.sampler.sample_independent(study, frozen, name, distribution)
            )
        return trial.suggest_int(name, value, value)
    suggest: Any = trial.suggest_int if dimension.is_integer else trial.suggest_float
    low, high = distribution.low, distribution.high
    return suggest(name, low, high, step=distribution.step, log=distribution.log)


def _make_pruning_callback(trial: Trial, prune: bool | None) -> ShouldPrune | None:
    pruner = trial.study.pruner
    if prune is None:
        # Every Optuna study has a pruner. The default one does not count as a request to prune.
        is_default = type(pruner) is MedianPruner and vars(pruner) == vars(MedianPruner())
        prune = not (is_default or isinstance(pruner, NopPruner))

    def should_prune(step: int, value: float) -> bool:
        trial.report(value, step)
        return trial.should_prune()

    return should_prune if prune else None


def _record_outcome(trial: Trial, outcome: Outcome) -> float:
    """Store `outcome` and return the trial's value. Optuna records NaN as a failed trial."""
    for name, value in outcome.user_attrs.items():
        trial.set_user_attr(name, value)
    if hasattr(trial, "study"):
        trial.storage.set_trial_system_attr(trial._trial_id, DETAILS, dict(outcome.details))
    if outcome.state == TrialState.PRUNED:
        raise TrialPruned
    if outcome.values is not None:
        return outcome.values[0]
    if hasattr(trial, "study") and _have_all_trials_failed(trial.study):
        raise InvalidInputError(f"every trial so far has failed. {outcome.user_attrs[FAILURE]}")
    return math.nan


def _have_all_trials_failed(study: Study) -> bool:
    states = [trial.state for trial in study.get_trials(deepcopy=False)]
    finished = [state for state in states if state.is_finished()]
    return len(finished) + 1 >= MAX_INITIAL_FAILURES and set(finished) == {TrialState.FAIL}
