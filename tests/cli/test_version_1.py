"""Studies stored by the first release must open without loss in every later release.

The database holds `v1.toml` twice: finished after 4 trials, and submitted with 3 of its 6 done.
"""

import gzip
from pathlib import Path

import pytest

from tests.cli.commands import run_tuner
from tuner import load_model

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(autouse=True)
def database(working_directory):
    Path("tuner.db").write_bytes(gzip.decompress((FIXTURES / "v1.db.gz").read_bytes()))


def test_a_finished_study_returns_its_result_and_resumes():
    stored = run_tuner("report", "finished", "--json").json
    assert (stored["n_trials"], stored["ending"]) == (4, "budget")
    assert load_model(stored["model"]).predict([[5.0, 3.5, 1.4, 0.2]]).tolist() == ["setosa"]
    resumed = run_tuner(
        "tune", FIXTURES / "v1.toml", "--name", "finished", "--trials", 6, "--json"
    ).json
    assert resumed["n_trials"] == 6
    assert resumed["cv_score"] >= stored["cv_score"]


def test_a_worker_finishes_a_submitted_study_from_its_stored_spec_and_table():
    assert run_tuner("report", "halfway", "--json").json["n_trials"] == 3
    assert run_tuner("worker", "--until-idle").exit_code == 0
    assert run_tuner("report", "halfway", "--json").json["n_trials"] == 6
