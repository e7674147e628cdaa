import os
import signal
import time

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from tests.runner.doubles import FakeGridStrategy, FakeObjective, compute_score
from tests.runner.process_helpers import STUDY_NAME, WAIT_TIMEOUT, read_trials
from tuner import optimize
from tuner.errors import InvalidInputError
from tuner.runner import AllTrialsFailedError, Interrupted, Task, run_study
from tuner.service.orchestrator import StudyOptions, open_study
from tuner.storage import ExperimentConflictError, Limits, Store


def get_param_sets(study):
    return [trial.params for trial in study.trials]


def get_evaluated_params(objective):
    return [params for batch in objective.batches for params in batch]


def make_categorical_objective(*choices):
    return FakeObjective(
        lambda params: len(params["kind"]), {"kind": CategoricalDistribution(choices)}
    )


def test_a_full_grid_runs_in_batches_and_builds_no_optuna_trial(
    storage_url, monkeypatch, forced_batches
):
    objective = FakeObjective(
        distributions={"x": IntDistribution(0, 49), "y": IntDistribution(0, 19)}
    )
    grid, progress = FakeGridStrategy(objective.distributions), []
    with Store(storage_url) as store:
        study, objective = open_study(store, objective, StudyOptions(name=STUDY_NAME))
        with monkeypatch.context() as patch:
            patch.delattr(optuna.trial.FrozenTrial, "__init__")
            assert run_study(study, Task(objective, grid), progress=progress.append) == "exhausted"
        records = store.get_study(STUDY_NAME).get_records()
        assert study.get_records() == records  # Cached records equal those read back.

    assert len(objective.batches) < 100
    assert progress[-1] == (1000, 0, None, 0)
    assert [record.params for record in records] == [proposal.params for proposal in grid.proposals]
    assert all(
        record.outcome.details == {"scores": [compute_score(record.params)] * 2}
        for record in records
    )
    trials = read_trials(storage_url)
    assert [trial.value for trial in trials] == [compute_score(record.params) for record in records]
    assert set(trials[-1].user_attrs) == {"leaves", "worker", "seconds"}
    times = [
        timestamp
        for trial in trials[-9:]
        for timestamp in (trial.datetime_start, trial.datetime_complete)
    ]
    assert times == sorted(times)


def test_the_budget_truncates_a_batch_and_a_larger_budget_resumes(run_optimize):
    objective = FakeObjective()
    assert (
        len(
            run_optimize(
                objective, n_trials=37, strategy=FakeGridStrategy(objective.distributions)
            ).trials
        )
        == 37
    )
    study = run_optimize(objective, n_trials=60, strategy=FakeGridStrategy(objective.distributions))
    assert get_param_sets(study) == get_evaluated_params(objective)
    assert get_param_sets(study) == [
        proposal.params for proposal in FakeGridStrategy(objective.distributions).proposals[:60]
    ]


def test_ctrl_c_keeps_the_finished_part_of_a_batch_that_shares_no_work(ctrl_c, forced_batches):
    def score(params):
        if params == {"x": 5, "y": 5}:
            signal.raise_signal(signal.SIGINT)
        return 1

    objective = FakeObjective(score)
    objective.shares_work = False
    with pytest.raises(Interrupted) as caught:
        optimize(objective, strategy=FakeGridStrategy(objective.distributions))
    assert len(caught.value.study.get_trials(states=[TrialState.COMPLETE])) == 55


def test_the_study_shows_its_metric_direction_and_seed(run_optimize):
    study = run_optimize(FakeObjective(), n_trials=1, random_state=5)
    assert (study.metric_names, study.direction.name) == (["depth_of_bowl"], "MAXIMIZE")
    assert study.user_attrs == {"seed": 5}


def test_two_choices_give_two_trials_and_an_exhausted_space(storage_url, run_optimize):
    for _ in range(2):
        assert len(run_optimize(make_categorical_objective("a", "b"), n_trials=10).trials) == 2
    with Store(storage_url) as store:
        assert store.get_study(STUDY_NAME).get_status().ending == "exhausted"


def test_one_seed_gives_the_same_trials_across_a_resume(run_optimize):
    uninterrupted = optimize(FakeObjective(), n_trials=30, random_state=0)
    run_optimize(FakeObjective(), n_trials=13, random_state=0)
    assert get_param_sets(run_optimize(FakeObjective(), n_trials=30)) == get_param_sets(
        uninterrupted
    )
    assert len({tuple(params.values()) for params in get_param_sets(uninterrupted)}) == 30


def test_queued_trials_run_first_and_no_parameter_set_is_evaluated_twice(run_optimize):
    objective = FakeObjective()
    study = run_optimize(objective, n_trials=1, strategy=FakeGridStrategy(objective.distributions))
    for params in ({"x": 7, "y": 7}, {"x": 7, "y": 7}, {"x": 0, "y": 0}, {"x": 5}, {"x": "no"}):
        study.enqueue_trial(params)

    trials = run_optimize(objective, strategy=FakeGridStrategy(objective.distributions)).trials

    assert [trial.value for trial in trials[:4]] == [-9, -23, -23, -9]
    assert trials[4].params["x"] == 5
    assert "does not fit the search space" in trials[5].user_attrs["failure"]
    assert len(get_evaluated_params(objective)) == len(trials) - 3 == 100


def test_parameter_sets_that_stock_optuna_evaluated_are_skipped(storage_url, run_optimize):
    objective = FakeObjective()
    optuna_study = optuna.create_study(
        storage=storage_url, study_name=STUDY_NAME, direction="maximize"
    )
    optuna_study.set_user_attr("seed", 11)
    optuna_study.optimize(objective, n_trials=1)

    study = run_optimize(objective, strategy=FakeGridStrategy(objective.distributions))
    assert len(study.trials) == 100
    assert optuna_study.trials[0].params not in get_evaluated_params(objective)
    assert study.user_attrs["seed"] == 11


def test_trials_are_pruned_only_with_an_explicit_pruner():
    assert not optimize(FakeObjective(), n_trials=20).get_trials(states=[TrialState.PRUNED])
    pruner = optuna.pruners.ThresholdPruner(lower=-5)
    for trial in optimize(FakeObjective(), n_trials=20, pruner=pruner, random_state=0).trials:
        assert (trial.state == TrialState.PRUNED) == (trial.value < -5)
        assert len(trial.intermediate_values) == (1 if trial.value < -5 else 3)


def test_sampler_attributes_are_stored_with_the_sampled_trial():
    sampler = optuna.samplers.NSGAIISampler(population_size=4)
    study = optimize(FakeObjective(), n_trials=14, sampler=sampler, random_state=0)
    assert max(trial.system_attrs.get("NSGAIISampler:generation", 0) for trial in study.trials) >= 2


def test_a_study_continues_unless_its_first_ten_trials_fail():
    def make_failing_score(limit):
        return lambda params: int("bad") if params["x"] < limit else 1

    space = {"x": IntDistribution(0, 99)}
    study = optimize(FakeObjective(make_failing_score(9), space), strategy=FakeGridStrategy(space))
    assert len(study.get_trials(states=[TrialState.COMPLETE])) == 91
    with pytest.raises(
        AllTrialsFailedError, match=r"all 10 trials failed.*\{'x': 9\}.*invalid literal"
    ):
        optimize(FakeObjective(make_failing_score(50), space), strategy=FakeGridStrategy(space))


def test_a_plateau_ends_a_grid_exactly():
    objective = FakeObjective()
    study = optimize(objective, strategy=FakeGridStrategy(objective.distributions), plateau=25)
    assert (study.best_trial.number, len(study.trials)) == (30, 56)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (FakeObjective(data="second"), {}, "data was first, now second"),
        (FakeObjective(), {"random_state": 1}, "the seed was 0, now 1"),
        (lambda trial: 0, {}, "metric was depth_of_bowl, now not set"),
    ],
)
def test_the_same_name_with_another_experiment_is_refused(run_optimize, other, options, message):
    study = run_optimize(FakeObjective(), n_trials=2, random_state=0)
    with pytest.raises(ExperimentConflictError, match=message):
        run_optimize(other, n_trials=4, **options)
    assert len(study.trials) == 2


def test_changed_choices_are_refused_before_any_trial_but_ranges_may_change(
    storage_url, run_optimize
):
    run_optimize(make_categorical_objective("a", "b"), n_trials=1)
    with pytest.raises(ExperimentConflictError, match=r"choices of 'kind' were \['a', 'b'\]"):
        run_optimize(make_categorical_objective("a", "b", "c"), n_trials=3)

    for high in (2, 4):
        study = optimize(
            FakeObjective(compute_score, {"x": IntDistribution(0, high)}), storage=storage_url
        )
    assert sorted(params["x"] for params in get_param_sets(study)) == [0, 1, 2, 3, 4]


def test_the_default_name_follows_the_fingerprint(sqlite_url):
    def get_name(data):
        return optimize(FakeObjective(data=data), n_trials=1, storage=sqlite_url).study_name

    assert get_name("first") == get_name("first") != get_name("second")


def test_a_score_cannot_be_minimised():
    with pytest.raises(InvalidInputError, match="maximize"):
        optimize(FakeObjective(), n_trials=1, direction="minimize")


def test_an_in_process_worker_finishes_a_short_study_without_waiting_for_the_pool(sqlite_url):
    def load_forever(study):
        time.sleep(600)

    with Store(sqlite_url) as store:
        study, objective = open_study(store, FakeObjective(), limits=Limits(budget=5))
        assert run_study(study, load_forever, n_jobs=2, in_process_task=Task(objective)) == "budget"
        assert (study.get_status().complete, study.list_workers()) == (5, [])


def test_an_in_process_worker_replaces_a_killed_child(sqlite_url):
    caller_pid, child_pids = os.getpid(), []

    def kill_first_child_and_stop_at_second(progress):
        for worker in study.list_workers():
            if (pid := worker.process.pid) not in (caller_pid, *child_pids):
                child_pids.append(pid)
                if len(child_pids) == 1:
                    os.kill(pid, signal.SIGKILL)
        if len(child_pids) == 2:
            study.stop()

    def score_slowly(params):
        time.sleep(0.05)
        return 0

    with Store(sqlite_url) as store:
        objective = FakeObjective(score_slowly, {"x": IntDistribution(0, 10_000)})
        study, objective = open_study(store, objective, limits=Limits(timeout=WAIT_TIMEOUT))
        task, on_progress = Task(objective), kill_first_child_and_stop_at_second
        assert (
            run_study(study, task, n_jobs=2, in_process_task=task, progress=on_progress)
            == "stopped"
        )
        workers = [record.outcome.user_attrs["worker"] for record in study.get_records()]
    assert any(worker.endswith(f":{caller_pid}") for worker in workers[-10:])
