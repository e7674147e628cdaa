"""Example results and report contexts."""

import html
import re
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState

from tests.cli.commands import run_tuner
from tuner.report.html_report import render_report
from tuner.search.result import Baseline, Candidate, HoldoutScore, StudyResult
from tuner.trials import Outcome, TrialRecord

MARKUP = '<img src=x onerror=f()> $a^{$ &amp; "b" *c* [d](e) ```'

BEST = Candidate(12, {"max_depth": 6, "shrinkage": 31.4159}, 0.85, 0.02, 40.0)
RESULT = StudyResult(
    study="loans",
    metric="roc_auc",
    finished=True,
    ending="budget",
    n_trials=100,
    n_failed=0,
    n_pruned=0,
    n_train_rows=800,
    n_test_rows=200,
    folds="5 stratified folds",
    best=BEST,
    simplest=BEST,
    chosen=BEST,
    test=HoldoutScore(0.81, 0.76, 0.86),
    baselines=(
        Baseline("constant guess", 0.5, HoldoutScore(0.5, 0.5, 0.5)),
        Baseline("untuned tree", 0.7, HoldoutScore(0.69, 0.62, 0.75)),
    ),
    edges=(),
    refit_on_all_rows=False,
)


def make_result(**changes):
    return replace(RESULT, **changes)


def make_records(param_sets, scores):
    """Return complete trials. Float parameters get a range, and all others are categorical."""
    distributions = {}
    for name in {name for params in param_sets for name in params}:
        values = list(dict.fromkeys(params[name] for params in param_sets if name in params))
        is_range = all(isinstance(value, float) for value in values)
        distributions[name] = (
            FloatDistribution(min(values), max(values))
            if is_range
            else CategoricalDistribution(values)
        )
    return [
        TrialRecord(
            number, params, distributions, Outcome(TrialState.COMPLETE, [score], {}, {}, {})
        )
        for number, (params, score) in enumerate(zip(param_sets, scores, strict=True))
    ]


def replace_fit_time(context, seconds):
    """Return `context` as if each trial took `seconds` per fold to fit and no time to score."""
    times = {"fit_time": seconds, "score_time": 0}
    records = [
        record._replace(outcome=record.outcome._replace(details=record.outcome.details | times))
        for record in context.records
    ]
    return replace(context, records=records)


def make_table(row_count=600):
    """Return features and a noisy signal that depends on `size` and `region` but not `noise`."""
    rng = np.random.default_rng(0)
    columns = pd.DataFrame(
        {
            "size": rng.integers(0, 10, row_count),
            "noise": rng.normal(size=row_count).round(2),
            "region": rng.choice(["north", "south", "east"], row_count),
        }
    )
    signal = 3 * (columns["size"] > 4) + (columns.region == "east") + rng.normal(0, 1, row_count)
    return columns, signal


def run_study(frame, study=""):
    """Tune on `frame` with target `y`, and return the report context with fixed trial times."""
    with (
        tempfile.TemporaryDirectory() as name,
        patch("tuner.report.html_report.render_report", return_value="unused") as render,
    ):
        directory = Path(name)
        frame.to_csv(directory / "table.csv", index=False)
        (directory / "study.toml").write_text(f'data = "table.csv"\ntarget = "y"\n{study}', "utf-8")
        run = run_tuner(
            "tune", directory / "study.toml", "--out", directory / "out", "--storage", "sqlite://"
        )
    assert run.exit_code == 0, run.stderr
    return replace_fit_time(render.call_args.args[0], 1e-4)


SHORT_STUDY = 'strategy = "random"\ntrials = 20\nrepeats = 1\n'
_PLAIN_STUDY = SHORT_STUDY + "plain = true\n"
_GRID_STUDY = """strategy = "grid"
repeats = 1
[space]
criterion = ["gini", "entropy"]
max_depth = { low = 1, high = 10 }
min_samples_split = { low = 2, high = 20 }
min_samples_leaf = { low = 1, high = 20 }
"""
_LINEAR_STUDY = """estimator = "LogisticRegression"
strategy = "grid"
repeats = 1
[space]
alpha = [-1.0, 1000.0, 100.0, 10.0, 1.0]
fit_intercept = [true, false]
"""
KINDS = ("binary", "classes", "regression", "grid", "large", "linear", "markup", "unfinished")


@cache
def get_context(kind):
    columns, signal = make_table(4_000 if kind == "large" else 600)
    binary = columns.assign(y=np.where(signal > 2.5, "yes", "no"))
    match kind:
        case "binary":
            return run_study(binary, _PLAIN_STUDY)
        case "classes":
            letters = pd.qcut(signal, 26, list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
            return run_study(columns.assign(y=letters), _PLAIN_STUDY)
        case "regression":
            return run_study(
                columns.assign(y=signal), SHORT_STUDY + 'scoring = "neg_mean_absolute_error"'
            )
        case "grid":
            return run_study(binary, _GRID_STUDY)
        case "large":
            study = 'strategy = "manual"\nrepeats = 1\n[[settings]]\nmax_leaf_nodes = 500'
            return run_study(columns.assign(y=signal), study)
        case "linear":
            return run_study(binary, _LINEAR_STUDY)
        case "markup":
            frame = binary.replace({"east": MARKUP, "yes": MARKUP})
            return run_study(
                frame.rename(columns={"size": MARKUP}), _PLAIN_STUDY + f"name = '{MARKUP}'"
            )
        case "unfinished":
            context = get_context("binary")
            baselines = tuple(replace(baseline, test=None) for baseline in context.result.baselines)
            result = replace(
                context.result,
                finished=False,
                ending=None,
                test=None,
                baselines=baselines,
            )
            return replace(context, result=result, test=None)


@cache
def get_report(kind):
    return render_report(get_context(kind))


def extract_text(markup):
    """Return the visible text of `markup`, with whitespace collapsed."""
    text = re.sub(r"<style.*?</style>|<[^>]*>", " ", markup, flags=re.DOTALL)
    return " ".join(html.unescape(text).split())
