import html
import re
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.commands import run_tuner, start_tuner, wait_for_exit
from tuner import load_model

pytestmark = pytest.mark.usefixtures("loans")

BASE_TOML = 'data = "loans.csv"\ntarget = "repaid"\nrepeats = 1\n'


def run_tune(text, *flags, base=BASE_TOML):
    Path("study.toml").write_text(base + text)
    return run_tuner("tune", "study.toml", "--json", *flags)


def test_keys_and_flags_define_the_same_study_and_flags_override():
    flags = ("--target", "repaid", "--repeats", 1, "--drop", "age", "--test-fraction", 0.3)
    by_flags = run_tuner("tune", "loans.csv", *flags, "--trials", 5, "--json").json
    assert (
        run_tune('drop = "age"\ntest-fraction = 0.3\ntrials = 99', "--trials", 5).json == by_flags
    )


def test_the_data_path_is_relative_to_the_study_file():
    Path("studies").mkdir()
    Path("studies/a.toml").write_bytes(
        b'\xef\xbb\xbfdata = "../loans.csv"\r\ntarget = "repaid"\r\ntrials = 2\r\n'
    )
    assert run_tuner("tune", "studies/a.toml", "--json").json["n_trials"] == 2


def test_a_space_takes_lists_ranges_none_and_tables():
    result = run_tune("""strategy = "grid"
        [space]
        max_depth = ["None", 2]
        min_impurity_decrease = { low = 0, high = 0.02, step = 0.01 }
        class_weight = [{ no = 3, yes = 1 }, "balanced"]
        criterion = "entropy"
    """).json
    trials = pd.read_csv(result["trials"], keep_default_na=False)
    assert (len(trials), set(trials.state)) == (12, {"complete"})
    assert set(trials.param_max_depth) == {"None", "2"}


def test_fixed_parameters_are_removed_from_the_default_space():
    result = run_tune('trials = 4\n[params]\nsplitter = "best"\nmax_depth = 2').json
    assert not {"splitter", "max_depth"} & result["best_params"].keys()
    assert load_model(result["model"]).get_depth() <= 2


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        ('"LogisticRegression"', "alpha"),
        (
            '["StandardScaler", "sklearn.linear_model.LogisticRegression"]',
            "logisticregression__alpha",
        ),
    ],
)
def test_another_estimator_gets_one_hot_encoding_and_imputation(estimator, name, loans):
    result = run_tune(f"estimator = {estimator}\n[space]\n{name} = [1e9, 1.0]").json
    assert result["best_params"] == {name: 1.0}
    assert (
        run_tuner("predict", result["model"], "loans.csv", "--out", "predictions.csv").exit_code
        == 0
    )
    assert (pd.read_csv("predictions.csv").prediction == loans.repaid).mean() > 0.75


def test_a_parameter_that_pipelines_have_too_goes_to_the_estimator():
    result = run_tune('estimator = "SVC"\nparams.verbose = 0\nspace.C = [1.0]').json
    assert repr(load_model(result["model"])[-1][-1].verbose) == "0"


def test_an_estimators_warning_is_shown_once_by_each_process():
    study = 'estimator = "LogisticRegression"\nparams.max_iter = 1\nspace.alpha = [1.0, 2.0, 3.0]'
    Path("study.toml").write_text(BASE_TOML + study)
    result = wait_for_exit(start_tuner("tune", "study.toml"))
    assert (result.exit_code, result.stderr.count("ConvergenceWarning")) == (0, 2)


def test_the_spec_in_the_report_reproduces_the_study():
    first = run_tune("trials = 6\nseed = 4").json
    report_html = Path(first["report"]).read_text()
    (spec,) = re.findall(r">(data = .*?)</", report_html, re.DOTALL)
    second = run_tune(html.unescape(spec), "--storage", "other.db", base="").json
    assert (second["study"], second["best"]) == (first["study"], first["best"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trails = 5", "study.toml: no key named 'trails'. Did you mean 'trials'?"),
        ('trials = "many"', "trials = 'many'"),
        ("scoring = roc_auc\n", "line 4"),
        ("trials =\xa05\n", r"'trials =\xa05'"),
        ('select = "simple"', "Did you mean 'simplest'?"),
        ('example = "iris"', "one key"),
        ("[space]\nmax_dept = [1]", "Did you mean 'max_depth'?"),
        ("[space]\nmax_depth = { low = 1, hihg = 3 }", "Did you mean 'high'?"),
        ("[space]\nmax_depth = { low = 5, high = 3 }", "range of max_depth"),
        ("[space]\nmax_depth = { low = 1 }", "needs numbers"),
        ("[space]\nmax_depth = []", "no values"),
        ("[space]\nmax_depth = [1]\ntrials = 5", "trials belongs above"),
        ("[params]\nmax_depth = 1\n[space]\nmax_depth = [2]", "both fixed"),
        ('[params]\ncategorical_features = "age"', "categorical_features"),
        (
            'estimator = ["PCA", "tree"]\n[params]\nsteps = "tree"',
            "no estimator parameter named 'steps'",
        ),
        ("[params]\ndepth = 1", "Did you mean 'max_depth'?"),
        ("[params]\nmax_depth = 2024-01-01", "date"),
        ('estimator = "RandomForestClasifier"', "Did you mean 'RandomForestClassifier'?"),
        ('estimator = "SVC"', "Give a space for SVC"),
        ('estimator = "Ridge"', "does not support classification"),
        ('estimator = ["SVC", "tree"]', "must be the last step"),
        ('estimator = "subprocess.Popen"', "--allow-import subprocess"),
        ('estimator = "sklearn.utils.parallel.joblib.Memory"', "no estimator named 'Memory'"),
        ('estimator = ["PCA", "tree"]\n[params]\nmemory = "cache"', "cannot set memory"),
    ],
)
def test_an_invalid_file_gives_a_one_line_error_and_stores_nothing(text, message):
    assert message in run_tune(text).get_error_line()
    assert not Path("tuner.db").exists()


def test_the_error_is_reported_if_all_trials_fail():
    assert "max_depth" in run_tune("[space]\nmax_depth = [-1, -2]").get_error_line()
