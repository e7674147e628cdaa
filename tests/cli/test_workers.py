import json
import signal
from pathlib import Path

import pytest

from tests.cli.commands import run_tuner, start_tuner, wait_for_exit, wait_until
from tests.postgres import PASSWORD
from tuner.storage import Store

pytestmark = pytest.mark.usefixtures("loans")

LOANS = ("loans.csv", "--target", "repaid", "--repeats", "1", "--name", "loans")
CUSTOM_ESTIMATOR = """
from sklearn.naive_bayes import GaussianNB

class Bayes(GaussianNB):
    def predict_proba(self, X):
        return {sign} * super().predict_proba(X)
"""
CUSTOM_STUDY = """
example = "breast_cancer"
name = "custom"
estimator = "custom_module.Bayes"
repeats = 1
space.var_smoothing = { low = 1e-12, high = 1.0, log = true }
"""


def get_status(name="loans"):
    return run_tuner("status", name, "--json").json


def test_a_submitted_study_needs_only_the_database_and_matches_tune(storage_url, monkeypatch):
    local_result = run_tuner("tune", *LOANS, "--trials", 12, "--strategy", "random", "--json").json
    monkeypatch.setenv("TUNER_STORAGE", storage_url)
    assert run_tuner("submit", *LOANS, "--trials", 12, "--strategy", "random").exit_code == 0
    assert (get_status()["state"], get_status()["n_trials"]) == ("waiting", 0)
    assert "no complete trial yet" in run_tuner("report", "loans").get_error_line()
    Path("loans.csv").unlink()

    worker = wait_for_exit(start_tuner("worker", "--until-idle"))
    assert (worker.exit_code, worker.stdout) == (0, "")
    assert "'loans' is finished" in worker.stderr
    fetched = run_tuner("report", "loans", "--out", "fetched", "--json").json
    for key in ("n_trials", "best_params", "cv_score", "test_score"):
        assert fetched[key] == local_result[key]
    assert get_status()["best_value"] == fetched["cv_score"]
    written = [path.read_text() for path in Path("fetched").iterdir()]
    assert len(written) == 3
    assert PASSWORD not in "".join([worker.stderr, run_tuner("status").stdout, *written])


def test_a_study_can_be_watched_reported_on_stopped_continued_and_deleted():
    run_tuner("submit", *LOANS, "--trials", 1_000_000)
    worker = start_tuner("worker")
    try:
        wait_until(lambda: get_status()["complete"] > 5)
        assert (get_status()["state"], len(get_status()["workers"])) == ("running", 1)
        assert "1,000,000" in run_tuner("status").stdout
        interim = run_tuner("report", "loans", "--json").json
        assert (interim["finished"], interim["test_score"]) == (False, None)

        assert "Stopped loans" in run_tuner("stop", "loans").stdout
        assert "(stopped)" in run_tuner("status", "loans", "--live").stdout
        wait_until(lambda: get_status()["state"] == "finished")
        assert run_tuner("report", "loans", "--json").json["test_score"] > 0.5

        total = get_status()["n_trials"] + 5
        run_tuner("submit", *LOANS, "--trials", total)
        wait_until(lambda: get_status()["state"] == "finished")
        assert (get_status()["n_trials"], get_status()["ending"]) == (total, "budget")
    finally:
        worker.terminate()
        stopped = wait_for_exit(worker)
    assert (stopped.exit_code, "Traceback" in stopped.stderr) == (128 + signal.SIGTERM, False)
    assert f"its {total:,} trials" in run_tuner("delete", "loans").stdout
    assert run_tuner("status", "--json").json == {"studies": []}


def test_a_worker_imports_only_what_it_allows_and_declines_code_that_scores_differently(
    monkeypatch,
):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("custom_module.py").write_text(CUSTOM_ESTIMATOR.format(sign="1"))
    Path("custom.toml").write_text(CUSTOM_STUDY)
    allow_flags = ("--allow-import", "custom_module")

    def submit_and_run_worker(trials, *flags):
        assert run_tuner("submit", "custom.toml", "--trials", trials, *allow_flags).exit_code == 0
        return run_tuner("worker", "--until-idle", *flags)

    assert "--allow-import custom_module" in submit_and_run_worker(3).get_error_line()
    assert "--allow-import custom_module" in get_status("custom")["problem"]
    assert run_tuner("worker", "--until-idle", *allow_flags).exit_code == 0
    assert run_tuner("report", "custom", "--json").json["n_trials"] == 3

    Path("custom_module.py").write_text(CUSTOM_ESTIMATOR.format(sign="-1"))
    assert (
        "this code does not reproduce study"
        in submit_and_run_worker(5, *allow_flags).get_error_line()
    )
    assert get_status("custom")["n_trials"] == 3


def test_other_versions_resume_a_study_whose_scores_they_reproduce():
    run_tuner("tune", *LOANS, "--trials", 3)
    with Store("tuner.db") as store:
        store.get_study("loans").set_system_attrs({"tuner:scored_by": {"numpy": "0.1"}})
    assert run_tuner("tune", *LOANS, "--trials", 5, "--json").json["n_trials"] == 5


def test_a_stored_spec_cannot_make_a_worker_import_anything(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("untrusted.py").write_text("open('imported', 'w').close()")
    run_tuner("submit", *LOANS, "--trials", 3)
    with Store("tuner.db") as store:
        study = store.get_study("loans")
        document = json.loads(study.get_blob("spec"))
        document["spec"]["estimator"] = ["untrusted.Thing"]
        study.put_blobs({"spec": json.dumps(document).encode()})
    assert "--allow-import untrusted" in run_tuner("worker", "--until-idle").get_error_line()
    assert not Path("imported").exists()


def test_a_url_passed_as_the_wrong_argument_is_shown_without_its_password():
    result = run_tuner("worker", "postgresql://me:hunter2@host/db")
    assert (result.exit_code, "me:***@host" in result.stderr, "hunter2" in result.stderr) == (
        2,
        True,
        False,
    )


@pytest.mark.parametrize("command", ["status", "stop", "delete", "report"])
def test_an_unknown_study_or_database_is_rejected_and_creates_nothing(command):
    assert "no database" in run_tuner(command, "loans").get_error_line()
    assert not Path("tuner.db").exists()
    run_tuner("submit", *LOANS)
    assert "Did you mean 'loans'?" in run_tuner(command, "loan").get_error_line()
