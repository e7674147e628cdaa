import copy
import itertools
import math
import pickle
import tempfile
import time

import numpy as np
import optuna
import pytest
from optuna import artifacts, pruners, samplers
from optuna.trial import TrialState

from tests.runner.process_helpers import STUDY_NAME, read_states
from tuner import optimize
from tuner.errors import InvalidInputError
from tuner.runner import AllTrialsFailedError
from tuner.storage import ExperimentConflictError, Store

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


def compute_square(trial):
    return trial.suggest_float("x", -1, 1) ** 2


def compute_two_objectives(trial):
    x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
    return x + y, x - y


def get_x_values(study):
    return [trial.params["x"] for trial in study.trials]


def test_stock_optuna_reads_back_all_trial_data(run_optimize):
    def objective(trial):
        trial.suggest_categorical("kind", [None, True, "a'b", 1.5])
        trial.suggest_int("n", 2, 64, log=True)
        trial.set_user_attr("numpy", np.float32(0.5))
        trial.set_user_attr("nested", {"list": np.arange(2), "text": "é%s\0"})
        for step, value in enumerate([1.0, math.inf, -math.inf]):
            trial.report(value, step)
        trial.report(math.nan, 3)
        observed.append(trial.params)
        return -math.inf if len(observed) == 40 else len(observed)

    observed, start_time = [], time.time()
    study = run_optimize(objective, n_trials=60, sampler=samplers.RandomSampler())

    assert [trial.number for trial in study.trials] == list(range(60))
    assert [trial.params for trial in study.trials] == observed
    assert study.best_trial.number == 39
    for trial in study.trials:
        assert trial.user_attrs == {"numpy": 0.5, "nested": {"list": [0, 1], "text": "é%s\0"}}
        assert str(trial.intermediate_values) == "{0: 1.0, 1: inf, 2: -inf, 3: nan}"
        assert trial.datetime_start <= trial.datetime_complete
        assert start_time - 1 < trial.datetime_start.timestamp() < time.time() + 1


def test_one_seed_gives_the_same_trials_however_they_are_batched_or_resumed(run_optimize):
    uninterrupted = optimize(compute_square, n_trials=40, random_state=0)
    unbatched = optimize(compute_square, n_trials=40, random_state=0, callbacks=[lambda *_: None])
    run_optimize(compute_square, n_trials=17, random_state=0)

    assert (
        get_x_values(uninterrupted)
        == get_x_values(unbatched)
        == get_x_values(run_optimize(compute_square, n_trials=40))
    )
    assert get_x_values(uninterrupted) != get_x_values(
        optimize(compute_square, n_trials=40, random_state=1)
    )


def test_a_samplers_own_seed_makes_a_run_repeatable():
    def get_samples(seed):
        return get_x_values(
            optimize(compute_square, n_trials=5, sampler=samplers.TPESampler(seed=seed))
        )

    assert get_samples(3) == get_samples(3) != get_samples(4)
    assert get_samples(None) != get_samples(None)


def test_tpe_learns_from_results_that_are_not_yet_written():
    study = optimize(compute_square, n_trials=80, random_state=0)
    assert np.median(np.abs(get_x_values(study)[40:])) < 0.3  # Random draws give 0.5.


def test_a_number_first_read_during_a_batch_is_the_stored_one(
    storage_url, run_optimize, forced_batches
):
    def objective(trial):
        calls.append(compute_square(trial))
        if len(calls) == 30:
            # Another process adds a trial, which takes the number that this batch would have had.
            other = optuna.load_study(study_name=STUDY_NAME, storage=storage_url)
            other.add_trial(optuna.create_trial(value=7.0))
            trial.set_user_attr("number", trial.number)
        return calls[-1]

    calls = []
    trials = run_optimize(objective, n_trials=50, sampler=samplers.RandomSampler()).trials

    [numbered] = [trial for trial in trials if trial.user_attrs]
    assert numbered.user_attrs["number"] == numbered.number == 30
    assert [trial.value for trial in trials if trial.params] == calls
    assert [trial.number for trial in trials] == list(range(50))


def test_pruned_and_failed_trials_count_toward_the_budget(run_optimize):
    def objective(trial):
        trial.report(trial.suggest_float("x", 0, 1), 0)
        if trial.number == 2:
            raise KeyError("boom")
        if trial.should_prune():
            raise optuna.TrialPruned
        return math.nan if trial.number == 3 else trial.params["x"]

    trials = run_optimize(
        objective, n_trials=30, random_state=0, sampler=samplers.RandomSampler()
    ).trials

    assert len(trials) == 30
    assert trials[2].user_attrs == {"failure": "KeyError: 'boom'"}
    assert "nan" in trials[3].user_attrs["failure"]
    assert trials[2].state == trials[3].state == TrialState.FAIL
    pruned = [trial for trial in trials if trial.state == TrialState.PRUNED]
    assert pruned
    assert all(trial.value == trial.params["x"] for trial in pruned)


def test_a_study_whose_first_trials_all_fail_stops_and_can_be_run_again(storage_url, run_optimize):
    with pytest.raises(
        AllTrialsFailedError, match=r"all 10 trials failed.*ZeroDivisionError"
    ) as caught:
        run_optimize(lambda trial: compute_square(trial) / 0, n_trials=100)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)

    run_optimize(compute_square, n_trials=12)
    assert read_states(storage_url) == ["FAIL"] * 10 + ["COMPLETE"] * 2


def test_an_unstorable_value_fails_only_its_own_trial(run_optimize, forced_batches):
    faults = {
        20: (lambda trial: trial.set_user_attr("object", object()), "JSON"),
        21: (lambda trial: trial.set_user_attr("a\0b", 1), "an attribute's name"),
        22: (lambda trial: trial.suggest_int("n" * 513, 0, 1), "a parameter's name"),
        23: (lambda trial: trial.report(0, 2**31), "step"),
    }

    def objective(trial):
        if fault := faults.get(next(calls)):
            fault[0](trial)
        return compute_square(trial)

    calls = itertools.count()
    failed = run_optimize(objective, n_trials=30).get_trials(states=[TrialState.FAIL])
    assert [trial.number for trial in failed] == list(faults)
    assert all(faults[trial.number][1] in trial.user_attrs["failure"] for trial in failed)


def test_an_attribute_is_stored_as_it_was_when_it_was_set(forced_batches):
    def objective(trial):
        counter[0] += 1
        trial.set_user_attr("counter", counter)
        return compute_square(trial)

    counter = [-1]
    trials = optimize(objective, n_trials=30).trials
    assert [trial.user_attrs["counter"] for trial in trials] == [[n] for n in range(30)]


def test_a_password_in_a_trials_error_is_neither_stored_nor_logged(caplog):
    url = "postgresql://me:s3cret@127.0.0.1/data"
    study = optimize(
        lambda trial: compute_square(trial) if trial.number else float(url), n_trials=2
    )
    assert "me:***@" in study.trials[0].user_attrs["failure"]
    assert "Traceback" in caplog.text
    assert "s3cret" not in caplog.text


def test_cma_es_pickles_are_neither_written_to_the_database_nor_read_from_it(
    storage_url, run_optimize
):
    def objective(trial):
        trial.study._storage.set_trial_system_attr(trial._trial_id, "cma:optimizer:0", "local")
        observed[:] = [other.system_attrs.get("cma:optimizer:0") for other in trial.study.trials]
        return 0

    observed = []
    optuna_study = optuna.create_study(storage=storage_url, study_name=STUDY_NAME)
    optuna_study.add_trial(optuna.create_trial(value=1, system_attrs={"cma:optimizer:0": "stored"}))
    stored = run_optimize(objective, n_trials=3).trials
    assert observed == [None, "local", "local"]
    assert [trial.system_attrs for trial in stored[1:]] == [{}, {}]


@pytest.mark.parametrize(
    "pruner",
    [
        pruners.HyperbandPruner(max_resource=9),
        pruners.SuccessiveHalvingPruner(),
        pruners.MedianPruner(),
    ],
)
def test_a_pruner_decides_as_it_does_under_stock_optuna(pruner):
    def objective(trial):
        base_value = next(base_values)
        for step in range(9):
            trial.report(base_value + step / 100, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return base_value

    def get_decisions(study):
        return [(trial.state, trial.intermediate_values) for trial in study.trials]

    base_values = itertools.cycle(np.random.default_rng(0).random(30).tolist())
    optuna_study = optuna.create_study(study_name=STUDY_NAME, pruner=copy.deepcopy(pruner))
    optuna_study.optimize(objective, n_trials=30)
    assert optuna_study.get_trials(states=[TrialState.PRUNED])
    study = optimize(objective, n_trials=30, study_name=STUDY_NAME, pruner=pruner)
    assert get_decisions(study) == get_decisions(optuna_study)


def test_a_trial_can_upload_an_artifact(sqlite_url, tmp_path):
    def objective(trial):
        (file := tmp_path / "note.txt").write_text("hello")
        artifacts.upload_artifact(
            artifact_store=artifact_store, file_path=file, study_or_trial=trial
        )
        return 0

    artifact_store = artifacts.FileSystemArtifactStore(tmp_path)
    study = optimize(objective, n_trials=20, storage=sqlite_url)
    [meta] = artifacts.get_all_artifact_meta(study.trials[-1], storage=study._storage)
    assert (tmp_path / meta.artifact_id).read_text() == "hello"


def test_several_directions_with_a_genetic_sampler_across_a_resume(run_optimize):
    options = {"directions": ["minimize", "maximize"]}
    run_optimize(
        compute_two_objectives,
        n_trials=12,
        sampler=samplers.NSGAIISampler(population_size=5),
        **options,
    )
    study = run_optimize(
        compute_two_objectives, n_trials=22, sampler=samplers.NSGAIISampler(population_size=5)
    )

    generations = [trial.system_attrs["NSGAIISampler:generation"] for trial in study.trials]
    assert generations == [number // 5 for number in range(22)]
    assert study.best_trials
    assert all(trial.values[0] == sum(trial.params.values()) for trial in study.trials)


@pytest.mark.parametrize(
    "make_sampler", [lambda: samplers.GridSampler({"n": range(20)}), samplers.BruteForceSampler]
)
def test_an_exhaustive_sampler_ends_the_study(sqlite_url, make_sampler):
    def objective(trial):
        return trial.suggest_int("n", 0, 19)

    options = {"storage": sqlite_url, "study_name": STUDY_NAME}
    study = optimize(objective, n_trials=99, sampler=make_sampler(), **options)
    assert sorted(trial.value for trial in study.trials) == list(range(20))
    with Store(sqlite_url) as store:
        assert store.get_study(STUDY_NAME).get_status().ending == "exhausted"


def test_a_quasi_random_sequence_continues_after_a_resume(run_optimize):
    run_optimize(compute_square, n_trials=6, sampler=samplers.QMCSampler())
    assert (
        len(
            set(
                get_x_values(
                    run_optimize(compute_square, n_trials=12, sampler=samplers.QMCSampler())
                )
            )
        )
        == 12
    )


def test_constraints_reach_the_stored_study():
    def objective(trial):
        x = trial.suggest_float("x", -1, 1)
        trial.set_constraint("positive", -x)
        return x

    assert optimize(objective, n_trials=30, random_state=0).best_value >= 0


def test_optimize_and_stock_optuna_resume_each_others_trials(storage_url):
    storage = optuna.storages.RDBStorage(storage_url)
    optuna_study = optuna.create_study(storage=storage, study_name=STUDY_NAME, direction="maximize")
    optuna_study.optimize(compute_square, n_trials=3)
    optuna_study.enqueue_trial({"x": 0.25}, user_attrs={"source": "manual"})

    study = optimize(compute_square, n_trials=20, storage=storage, study_name=STUDY_NAME)
    assert study.direction.name == "MAXIMIZE"
    assert (study.trials[3].value, study.trials[3].user_attrs) == (0.0625, {"source": "manual"})

    optuna_study.optimize(compute_square, n_trials=2)
    assert [trial.number for trial in optuna_study.trials] == list(range(22))
    assert read_states(storage_url) == ["COMPLETE"] * 22


def test_a_long_queue_runs_in_order_and_counts_toward_the_budget(sqlite_url):
    optuna_study = optuna.create_study(storage=sqlite_url, study_name=STUDY_NAME)
    for index in range(40):
        optuna_study.enqueue_trial({"x": index / 40})
    optimize(compute_square, n_trials=35, storage=sqlite_url, study_name=STUDY_NAME)
    assert read_states(sqlite_url) == ["COMPLETE"] * 35 + ["WAITING"] * 5
    assert (
        get_x_values(
            optimize(compute_square, n_trials=41, storage=sqlite_url, study_name=STUDY_NAME)
        )[39]
        == 39 / 40
    )


def test_callbacks_see_each_stored_trial_and_can_queue_and_stop(run_optimize):
    def callback(study, trial):
        observed.append((trial.number, len(study.trials), study.best_value <= trial.value))
        if trial.number == 10:
            study.enqueue_trial({"x": 0.5})
            study.set_user_attr("queued", True)
        if trial.number == 14:
            study.stop()

    observed = []
    study = run_optimize(compute_square, n_trials=99, callbacks=[callback])
    assert observed == [(number, number + 1, True) for number in range(15)]
    assert (len(study.trials), get_x_values(study)[11], study.user_attrs) == (
        15,
        0.5,
        {"queued": True},
    )


def test_an_objective_can_enqueue_and_stop_during_a_batch(forced_batches):
    def objective(trial):
        calls.append(None)
        if len(calls) == 20:
            trial.study.enqueue_trial({"x": 0.5})
        if len(calls) == 40:
            trial.study.stop()
        return compute_square(trial)

    calls = []
    study = optimize(objective, n_trials=999, sampler=samplers.RandomSampler())
    assert [trial.state for trial in study.trials] == [TrialState.COMPLETE] * 40
    assert 0.5 in get_x_values(study)


def test_a_timeout_ends_the_run_and_restarts_for_the_next_run(storage_url, run_optimize):
    def simulate_slow_trial(trial):
        # Moving the run's start back by 400,000 seconds equals a trial of that duration.
        with Store(storage_url) as store:
            sql = "UPDATE tuner_studies SET began = began - 400000"
            store.database.write(lambda transaction: transaction.execute(sql))
        return compute_square(trial)

    for expected_count in (3, 6):
        run_optimize(simulate_slow_trial, timeout=10**6, n_trials=8)
        assert read_states(storage_url) == ["COMPLETE"] * expected_count


def test_a_plateau_ends_the_study_exactly(run_optimize):
    options = {"plateau": 50, "sampler": samplers.RandomSampler(), "random_state": 0}
    study = run_optimize(compute_square, **options)
    assert len(study.trials) == study.best_trial.number + 51
    assert len(run_optimize(compute_square, **options).trials) == study.best_trial.number + 51


def test_changed_choices_are_refused_and_fail_no_trial(storage_url, run_optimize):
    run_optimize(lambda trial: len(trial.suggest_categorical("kind", ["a", "b"])), n_trials=2)
    with pytest.raises(ExperimentConflictError, match="choices of 'kind'"):
        run_optimize(
            lambda trial: len(trial.suggest_categorical("kind", ["a", "b", "c"])), n_trials=4
        )
    assert read_states(storage_url) == ["COMPLETE"] * 2 + ["WAITING"]


def test_another_direction_is_refused(run_optimize):
    run_optimize(compute_square, n_trials=1)
    with pytest.raises(ExperimentConflictError, match="direction was minimize, now maximize"):
        run_optimize(compute_square, n_trials=2, direction="maximize")


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_no_storage_leaves_no_file(tmp_path, monkeypatch, n_jobs):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    observed = []

    study = optimize(
        compute_square, n_trials=20, n_jobs=n_jobs, callbacks=[lambda _, t: observed.append(t)]
    )

    assert not list(tmp_path.iterdir())
    assert sorted(trial.number for trial in observed) == list(range(20))
    unpickled = pickle.loads(pickle.dumps(study))
    unpickled.optimize(compute_square, n_trials=1)
    assert get_x_values(unpickled)[:20] == get_x_values(study)


def test_a_samplers_missing_dependency_is_reported_before_any_trial(monkeypatch):
    monkeypatch.setattr("tuner.runner.sampling.find_spec", lambda name: None)
    sampler = samplers.PartialFixedSampler({}, samplers.GPSampler())
    with pytest.raises(InvalidInputError, match="GPSampler needs torch"):
        optimize(pytest.fail, n_trials=20, sampler=sampler)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_trials": -1}, "number of trials"),
        ({"n_trials": 2.5}, "whole number"),
        ({"timeout": math.nan}, "timeout"),
        ({"n_jobs": 0}, "number of workers"),
        ({"direction": "maximise"}, "Did you mean 'maximize'"),
        ({"direction": "maximize", "directions": ["maximize"]}, "not both"),
        ({"directions": ["maximize"] * 2, "plateau": 3}, "single direction"),
        ({"sampler": "tpe"}, "sampler object"),
        ({"study_name": "x" * 513}, "512"),
        ({"random_state": -1}, "random_state"),
        ({"storage": optuna.storages.InMemoryStorage()}, "InMemoryStorage"),
    ],
)
def test_invalid_arguments_are_named_in_the_error(options, message):
    with pytest.raises(InvalidInputError, match=message):
        optimize(compute_square, **{"n_trials": 1} | options)
