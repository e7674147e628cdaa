"""Only a trial that satisfies its constraints can be the best one."""

import pytest
from optuna.samplers import TPESampler
from sklearn.datasets import load_iris

from tests.runner.process_helpers import STUDY_NAME
from tuner import CARTClassifier, TunerSearchCV, optimize
from tuner.errors import InvalidInputError
from tuner.runner import Task, run_study
from tuner.service.orchestrator import open_study
from tuner.storage import Limits, Store

# Optuna warns that `constraints_func` is deprecated or experimental, and still supports it.
pytestmark = pytest.mark.filterwarnings("ignore:.*constraints_func")


def create_objective(results):
    """Trial `n` gets the value and the constraint in `results[n]`, or else in the last item."""

    def objective(trial):
        value, constraint = results[min(trial.number, len(results) - 1)]
        trial.set_constraint("limit", constraint)
        return value

    return objective


def get_best_value(storage_url):
    with Store(storage_url) as store:
        return store.get_study(STUDY_NAME).get_status().best_value


@pytest.mark.parametrize("sign", [1, -1])
def test_status_shows_the_best_feasible_value(run_optimize, storage_url, sign):
    results = [(sign * -9.0, 0.1), (sign * 3.0, 0), (sign * 2.0, -1), (sign * -float("inf"), 1)]
    direction = "minimize" if sign == 1 else "maximize"

    run_optimize(create_objective(results), n_trials=1, direction=direction)
    assert get_best_value(storage_url) is None

    study = run_optimize(create_objective(results), n_trials=4)
    assert get_best_value(storage_url) == study.best_value == sign * 2


def test_status_reads_the_constraints_of_a_sampler(run_optimize, storage_url):
    sampler = TPESampler(constraints_func=lambda trial: (-1, 2 - trial.number))
    study = run_optimize(lambda trial: trial.number, n_trials=4, sampler=sampler)
    assert get_best_value(storage_url) == study.best_value == 2


def test_progress_shows_the_best_feasible_value():
    objective, updates = create_objective([(0, 1), (5, -1), (1, 1)]), []
    with Store.create_temporary() as store:
        study, _ = open_study(store, objective, limits=Limits(3))
        run_study(study, Task(objective), progress=updates.append)
    assert updates[-1].best_value == 5


def test_plateau_counts_from_the_best_feasible_trial():
    results = [(0, 1)] * 5 + [(9, -1), (-1, 1), (8, -1), (-2, 1)]
    study = optimize(create_objective(results), n_trials=50, plateau=3)
    assert (study.best_trial.number, len(study.trials)) == (7, 11)


def test_plateau_as_the_only_limit_ends_when_the_violation_stops_decreasing():
    study = optimize(create_objective([(0, 5), (0, 6), (0, 4), (0, 4)]), plateau=3)
    assert len(study.trials) == 6


def fit_search(constraints_func, **options):
    search = TunerSearchCV(
        CARTClassifier(),
        {"max_depth": [1, 2, 3, 4]},
        strategy=TPESampler(constraints_func=constraints_func),
        random_state=0,
        **options,
    )
    return search.fit(*load_iris(return_X_y=True))


@pytest.mark.parametrize("settings", [None, [{"max_depth": 4}, {"max_depth": 3}]])
def test_search_selects_the_best_feasible_params(settings):
    search = fit_search(lambda trial: [trial.params["max_depth"] - 1], settings=settings)
    assert search.best_params_ == search.study_.best_params == {"max_depth": 1}
    assert search.best_score_ < max(search.cv_results_["mean_test_score"])


def test_simplest_tree_is_feasible_and_constraints_can_read_user_attrs():
    unconstrained = fit_search(None, select="simplest")
    leaf_count = unconstrained.best_trial_.user_attrs["leaves"]

    search = fit_search(
        lambda trial: [leaf_count + 0.1 - trial.user_attrs["leaves"]], select="simplest"
    )
    assert search.best_trial_.user_attrs["leaves"] > leaf_count


def test_search_without_a_feasible_trial_raises():
    with pytest.raises(InvalidInputError, match="trial"):
        fit_search(lambda trial: [1])
