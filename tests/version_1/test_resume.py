"""Studies that the first release stored under Python 3.11 must resume in every later one."""

import gzip
from pathlib import Path

import optuna
import pytest

from tests.cli.commands import run_tuner
from tests.version_1 import experiments
from tests.version_1.experiments import STORED_TRIAL_COUNT
from tuner import load_model

STORAGE = "sqlite:///tuner.db"
pytestmark = pytest.mark.filterwarnings(
    "ignore:metric .* takes no sample_weight",
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
)


@pytest.fixture(autouse=True)
def stored_trials(tmp_path, monkeypatch):
    """Unpack the database. Return each study's trial values by the study's name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TUNER_STORAGE", raising=False)
    archive = Path(__file__).with_name("studies.db.gz")
    Path("tuner.db").write_bytes(gzip.decompress(archive.read_bytes()))
    experiments.write_study_files(tmp_path)
    return read_trial_values()


def read_trial_values():
    return {
        name: [trial.value for trial in optuna.load_study(study_name=name, storage=STORAGE).trials]
        for name in optuna.get_all_study_names(STORAGE)
    }


def assert_resumed(study, stored_trials, trial_count):
    values = [trial.value for trial in study.trials]
    assert values[:STORED_TRIAL_COUNT] == stored_trials[study.study_name]
    assert len(values) == trial_count
    assert len({str(sorted(trial.params.items())) for trial in study.trials}) == trial_count


def test_searches_resume_before_and_after_their_migration(stored_trials):
    for trial_count in (4, 6):
        searches = experiments.fit_searches(STORAGE, trial_count).values()
        assert len({search.study_.study_name for search in searches}) == len(searches)
        for search in searches:
            assert_resumed(search.study_, stored_trials, trial_count)
        assert_resumed(experiments.run_objective(STORAGE, trial_count), stored_trials, trial_count)
    assert read_trial_values().keys() == stored_trials.keys()


def test_a_scorer_edited_since_is_detected(stored_trials, monkeypatch):
    edited = lambda estimator, X, y: estimator.score(X, y)  # noqa: E731
    monkeypatch.setattr(experiments.score_without_weights, "__code__", edited.__code__)
    assert experiments.run_objective(STORAGE, 4).study_name not in stored_trials


def test_stock_optuna_resumes_a_study_whose_choices_are_functions(stored_trials):
    (name,) = (name for name in stored_trials if name.startswith("random-"))
    study = optuna.load_study(study_name=name, storage=STORAGE)
    study.optimize(experiments.make_selection_objective(), n_trials=2)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 5


@pytest.mark.parametrize("name", ["pipeline", "neighbors"])
def test_a_stored_model_loads_and_its_study_resumes(name, stored_trials):
    stored = run_tuner("report", name, "--json").json
    assert stored["cv_score"] == max(stored_trials[name])
    row = [[14.2, 1.7, 2.4, 15.6, "dark"]]
    assert load_model(stored["model"]).predict(row).tolist() == ["a"]
    resumed = run_tuner("tune", f"{name}.toml", "--name", name, "--trials", 4, "--json").json
    assert (resumed["n_trials"], resumed["n_test_rows"]) == (4, stored["n_test_rows"])


def test_a_study_keeps_the_splits_that_separate_copies(stored_trials):
    for trial_count in (4, 5):
        run = run_tuner("tune", "tree.toml", "--trials", trial_count, "--json")
        assert run.json["study"] in stored_trials
        assert run.json["n_trials"] == trial_count
        assert "keeps its original splits" in run.stderr
    renamed = run_tuner("tune", "tree.toml", "--trials", 2, "--name", "new", "--json")
    assert "Copies are kept" in " ".join(renamed.stderr.split())
