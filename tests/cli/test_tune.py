import json
import re
import signal
import tomllib
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.cli.commands import ROOT, run_tuner, start_tuner, wait_for_exit, wait_until
from tuner import load_model
from tuner.service.plan import load_table, make_plan, read_spec

pytestmark = pytest.mark.usefixtures("loans")

LOANS = ("loans.csv", "--target", "repaid", "--repeats", "1")
SPACE_SIZES = {
    "diagonal_oblique": 10,
    "diagonal_pca": 10,
    "grid_classification": 7_600,
    "grid_regression": 3_800,
    "manual": 3,
    "xor": 8,
}


def run_tune(*flags, trials=8):
    return run_tuner("tune", *LOANS, "--trials", trials, "--json", *flags)


def load_trials(name):
    return optuna.load_study(study_name=name, storage="sqlite:///tuner.db").trials


def plan_splits():
    spec = read_spec("loans.csv", {"target": "repaid"})
    return make_plan(spec, load_table(spec), ()).splits


def test_tune_writes_a_model_that_reproduces_the_test_score(loans):
    command = wait_for_exit(
        start_tuner("tune", *LOANS, "--trials", 30, "--workers", 2, "--out", "out", "--json")
    )
    result = command.json
    trials = load_trials(result["study"])
    assert result["n_trials"] == len(trials) == len(pd.read_csv("out/trials.csv")) == 30
    assert result["cv_score"] == max(trial.value for trial in trials)
    assert "classification" in command.stderr
    assert "\x1b" not in command.stderr

    test = loans.iloc[plan_splits().test]
    assert len(test) == 80
    test.to_csv("new.csv", index=False)
    assert (
        run_tuner("predict", result["model"], "new.csv", "--out", "predictions.csv").exit_code == 0
    )
    model = load_model(result["model"])
    assert pd.read_csv("predictions.csv").prediction.tolist() == model.predict(test).tolist()
    score = roc_auc_score(test.repaid, model.predict_proba(test)[:, 1])
    assert result["test_score"] == pytest.approx(score)


def test_the_summary_shows_the_baselines_within_80_columns():
    command = run_tuner("tune", *LOANS, "--trials", 8)
    assert command.exit_code == 0
    assert "constant guess" in command.stdout.lower()
    assert "untuned" in command.stdout.lower()
    assert max(map(len, command.stdout.splitlines())) <= 80


def test_the_same_command_resumes_and_trials_is_the_total():
    first = run_tune().json
    earlier = [trial.params for trial in load_trials(first["study"])]
    assert run_tune().json == first
    assert run_tuner("tune", *LOANS, "--json").json == first
    assert run_tune(trials=12).json["study"] == first["study"]
    later = [trial.params for trial in load_trials(first["study"])]
    assert (len(later), later[:8]) == (12, earlier)


def test_the_test_set_does_not_affect_model_selection(loans):
    first = run_tune().json
    loans.loc[plan_splits().test, "income"] = 1.0
    loans.to_csv("loans.csv", index=False)
    second = run_tune().json
    assert second["study"] != first["study"]
    assert second["test_score"] != first["test_score"]
    assert (second["best_params"], second["cv_score"]) == (first["best_params"], first["cv_score"])


def test_refit_all_saves_another_model_and_keeps_the_tested_score(loans):
    tested = run_tune("--out", "tested").json
    refitted = run_tune("--refit-all", "--out", "refitted").json
    assert refitted["test_score"] == tested["test_score"]
    probabilities = [
        load_model(result["model"]).predict_proba(loans) for result in (tested, refitted)
    ]
    assert (probabilities[0] != probabilities[1]).any()


def test_select_simplest_saves_that_trial():
    result = run_tune("--select", "simplest", trials=25).json
    assert result["best_params"] == result["simplest"]["setting"] != result["best"]["setting"]
    saved = load_model(result["model"]).get_params()
    assert result["best_params"].items() <= saved.items()


@pytest.mark.parametrize(
    ("target", "metric"), [("repaid", "roc_auc"), ("region", "accuracy"), ("income", "r2")]
)
def test_the_default_metric_depends_on_the_target(target, metric):
    command = run_tuner("tune", "loans.csv", "--target", target, "--trials", 2, "--json")
    assert command.json["metric"] == metric


def test_the_positive_class_defaults_to_the_rarer_class():
    rarer, other = run_tune("--scoring", "f1"), run_tune("--scoring", "f1", "--positive", "YES")
    assert "positive class is 'no'" in rarer.stderr
    assert rarer.json["cv_score"] < other.json["cv_score"]


def test_the_test_score_is_weighted(loans):
    loans["w"] = 1 + 9 * (loans.region == "east")
    loans.to_csv("loans.csv", index=False)
    result = run_tune("--weight", "w", "--scoring", "accuracy").json
    test = loans.iloc[plan_splits().test]
    is_correct = load_model(result["model"]).predict(test) == test.repaid
    assert result["test_score"] == pytest.approx((is_correct * test.w).sum() / test.w.sum())


def test_copies_of_a_row_stay_on_one_side_of_every_split():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(1_000, 4)), columns=list("abcd"))
    noise["repaid"] = rng.choice(["yes", "no"], len(noise))
    pd.concat([noise] * 2).to_csv("loans.csv", index=False)
    assert run_tune("--no-group-duplicates").json["baselines"][1]["test"]["low"] > 0.7
    result = run_tune().json
    for test in (result["test"], result["baselines"][1]["test"]):
        assert test["low"] < 0.5 < test["high"]
    assert result["test"]["high"] - result["test"]["low"] > 0.13  # Of 200 rows, not 400.
    assert result["cv_score"] < 0.56


def test_the_rows_of_a_group_stay_on_one_side_of_every_split(loans):
    loans["repaid"] = loans.repaid.sample(frac=1, random_state=0).to_numpy()
    visits = [loans.assign(person=loans.index * 7, income=loans.income + n / 1e4) for n in range(4)]
    pd.concat(visits).to_csv("loans.csv", index=False)
    leaked, grouped = run_tune("--drop", "person").json, run_tune("--group", "person").json
    assert min(leaked["baselines"][1]["cv_score"], leaked["test_score"]) > 0.7
    assert max(grouped["cv_score"], grouped["test_score"]) < 0.65


def test_with_a_time_column_the_test_set_is_the_latest_rows(loans):
    loans["day"] = pd.Timestamp("2024-01-01") - pd.to_timedelta(loans.index, unit="D")
    loans.to_csv("loans.csv", index=False)
    result = run_tune("--time", "day", "--scoring", "accuracy").json
    is_correct = load_model(result["model"]).predict(loans[:80]) == loans.repaid[:80]
    assert result["test_score"] == pytest.approx(is_correct.mean())


def test_without_a_test_set_there_is_no_test_score():
    assert run_tune("--test-fraction", 0).json["test_score"] is None


def test_a_timeout_alone_ends_the_study():
    assert run_tuner("tune", *LOANS, "--timeout", "0.5s", "--json").json["ending"] == "timeout"


def test_a_named_study_rejects_a_changed_experiment(loans):
    run_tune("--name", "named")
    assert (
        "metric was roc_auc, now accuracy"
        in run_tune("--name", "named", "--scoring", "accuracy").get_error_line()
    )
    loans.loc[plan_splits().test[0], "age"] += 1
    loans.to_csv("loans.csv", index=False)
    assert "test set was" in run_tune("--name", "named").get_error_line()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("loan.csv", "--target", "repaid"), "Did you mean 'loans.csv'?"),
        (("loans.csv", "--target", "repayed"), "Did you mean 'repaid'?"),
        (("loans.csv",), "--target"),
        ((*LOANS, "--scoring", "roc_au"), "Did you mean 'roc_auc'?"),
        ((*LOANS, "--strategy", "gird"), "Did you mean 'grid'?"),
        ((*LOANS, "--strategy", "manual"), "[[settings]]"),
        ((*LOANS, "--trials", 0), "trials = 0"),
        ((*LOANS, "--timeout", "soon"), "--timeout soon is not a duration"),
        ((*LOANS, "--timeout", "-5"), "above 0"),
        ((*LOANS, "--workers", 0), "--workers cannot be 0"),
        ((*LOANS, "--backend", "dask"), "--scheduler"),
        ((*LOANS, "--name", ""), "name must be"),
        ((*LOANS, "--out", "loans.csv"), "not a writable directory"),
        (("postgresql://me:hunter2@host/db", "--target", "y"), "me:***@host"),
    ],
)
def test_an_invalid_argument_gives_a_one_line_error_and_stores_nothing(arguments, message):
    assert message in run_tuner("tune", *arguments).get_error_line()
    assert [path.name for path in Path().iterdir()] == ["loans.csv"]


def test_another_studys_outputs_are_replaced_only_with_overwrite():
    first = run_tune("--out", "out").json
    assert first["study"] in run_tune("--out", "out", "--seed", 1).get_error_line()
    assert len(run_tuner("status", "--json").json["studies"]) == 1
    second = run_tune("--out", "out", "--seed", 1, "--overwrite").json
    assert json.loads(Path("out/model.json").read_text())["provenance"]["study"] == second["study"]


def test_a_users_own_trials_csv_is_not_replaced():
    Path("trials.csv").write_text("patient,dose\n")
    assert "trials.csv was not written by tuner" in run_tune("--out", ".").get_error_line()
    assert Path("trials.csv").read_text() == "patient,dose\n"


def test_a_study_of_the_same_name_in_another_database_gets_another_directory(monkeypatch):
    first = run_tune().json
    monkeypatch.setenv("TUNER_STORAGE", "sqlite:///other.db")
    second = run_tune().json
    assert Path("other.db").exists()
    assert second["model"] == first["model"].replace("/model", "-2/model")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_finished_work_and_says_how_to_resume(signal_number):
    process = start_tuner("tune", *LOANS, "--name", "long", "--trials", 1_000_000)
    try:
        wait_until(
            lambda: json.loads(run_tuner("status", "long", "--json").stdout or "{}").get("complete")
        )
        process.send_signal(signal_number)
    finally:
        command = wait_for_exit(process)
    assert (command.exit_code, "Traceback" in command.stderr) == (128 + signal_number, False)
    assert "run the same command to resume" in command.stderr
    finished = [trial for trial in load_trials("long") if trial.state.name != "WAITING"]
    assert {trial.state.name for trial in finished} == {"COMPLETE"}
    assert (
        run_tune("--name", "long", trials=len(finished) + 3).json["n_trials"] == len(finished) + 3
    )


def test_help_loads_no_numerical_library():
    command = wait_for_exit(start_tuner("tune", "--help", python=["-X", "importtime"]))
    assert "--target" in command.stdout
    loaded = {line.rpartition("|")[2].strip() for line in command.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "optuna", "pandas", "sqlalchemy"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("studies/*.toml")), ids=lambda path: path.stem)
def test_every_example_study_runs(path):
    result = run_tuner("tune", path, "--json").json
    constant_guess = result["baselines"][0]["cv_score"]
    assert result["n_failed"] == 0
    assert result["cv_score"] > constant_guess
    spec = tomllib.loads(path.read_text())
    if "plateau" in spec:
        assert result["ending"] == "plateau"
        assert spec["plateau"] < result["n_trials"] < spec["trials"]
    else:
        assert result["n_trials"] == SPACE_SIZES.get(path.stem, spec.get("trials", 100))
    if spec["example"] in ("xor", "diagonal"):
        assert result["test_score"] >= 0.98
        assert result["chosen"]["leaves"] <= 8


def test_a_baseline_that_fails_is_shown_with_its_error():
    base = 'example = "iris"\nestimator = "KNeighborsClassifier"\nfolds = 2\nrepeats = 1\n'
    # Each fold trains on three rows, and the default is five neighbors.
    Path("few.toml").write_text(base + "test_fraction = 0.96\n[space]\nn_neighbors = [1, 2]")
    command = run_tuner("tune", "few.toml", "--out", "out")
    assert re.search(r"untuned model +failed", command.stdout)
    assert "The untuned model failed: ValueError" in command.stdout
    assert "The untuned model failed: ValueError" in Path("out/report.html").read_text()
    untuned = run_tuner("tune", "few.toml", "--json").json["baselines"][1]
    assert (untuned["cv_score"], "n_neighbors" in untuned["failure"]) == (None, True)


def test_the_untuned_tree_is_saved_if_it_scores_highest():
    positions = np.random.default_rng(0).integers(200, size=3_000)
    pd.DataFrame({"x": positions / 2, "y": positions % 2}).to_csv("deep.csv", index=False)
    result = run_tuner("tune", "deep.csv", "--target", "y", "--trials", 12, "--json").json
    assert result["cv_score"] == result["baselines"][1]["cv_score"] > 0.99
    assert result["best_params"]["max_depth"] is None
