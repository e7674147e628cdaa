"""The experiments in `studies.db.gz`, which the first release wrote under Python 3.11.

To write the fixture again, run this file as a module with that release installed:
`python -m tests.version_1.experiments DIRECTORY`.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_wine
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import tuner
from tuner import CARTClassifier, TunerSearchCV

STORED_TRIAL_COUNT = 3
STUDY_FILES = {
    "tree": "",
    "pipeline": 'estimator = ["StandardScaler", "tree"]\n[space]\ntree.max_depth = [1, 2, 3, 4, 5]',
    "neighbors": 'estimator = "KNeighborsClassifier"\n[space]\nn_neighbors = { low = 1, high = 9 }',
}

X, y = load_wine(return_X_y=True)


def compute_cost(expected, predicted, miss_cost=3):
    return np.mean(np.where(expected == 0, miss_cost, 1) * (expected != predicted)) * 2


def score_without_weights(estimator, X, y):
    return estimator.score(X, y) - 0.001 * estimator.get_n_leaves()


def score_by_variance(X, y):
    return X.var(axis=0) + 1


def take_logarithm(X):
    return np.log(X + 1)


SELECTION = make_pipeline(
    FunctionTransformer(take_logarithm), StandardScaler(), SelectKBest(k=4), CARTClassifier()
)
SELECTION_SPACE = {
    "selectkbest__score_func": [score_by_variance, f_classif],
    "cartclassifier__max_depth": range(1, 9),
}


def make_selection_objective():
    return tuner.make_objective(SELECTION, X, y, space=SELECTION_SPACE)


def fit_searches(storage, n_trials):
    """Fit each search under its default study name. Return the fitted searches by a label."""
    tree, depths = CARTClassifier(), {"max_depth": range(1, 9)}
    weights = {"sample_weight": 1.0 + np.arange(len(y)) % 3}
    cost = make_scorer(compute_cost, greater_is_better=False)
    experiments = {
        "default space": (tree, None, {}, {}),
        "library scorer": (
            tree,
            depths,
            {"scoring": make_scorer(fbeta_score, beta=2, average="macro")},
            {},
        ),
        "custom metric": (tree, depths, {"scoring": cost}, {}),
        "named": (tree, depths, {"scoring": cost, "study_name": "named"}, {}),
        "unweighted scorer": (tree, depths, {"scoring": score_without_weights}, weights),
        "several metrics": (
            tree,
            depths,
            {"scoring": {"cost": cost, "own": None}, "refit": "cost"},
            {},
        ),
        "function choices": (SELECTION, SELECTION_SPACE, {"strategy": "random"}, {}),
        "other estimator": (KNeighborsClassifier(), {"n_neighbors": range(1, 9)}, {}, {}),
    }
    return {
        label: TunerSearchCV(
            estimator, space, n_trials=n_trials, storage=storage, random_state=1, **options
        ).fit(X, y, **fit_params)
        for label, (estimator, space, options, fit_params) in experiments.items()
    }


def run_objective(storage, n_trials):
    space = {"min_samples_leaf": range(1, 20)}
    objective = tuner.make_objective(
        CARTClassifier(), X, y, space=space, scoring=score_without_weights
    )
    return tuner.optimize(objective, n_trials=n_trials, storage=storage)


def write_study_files(directory):
    """The table has a text column and a missing value, and each of its rows is there twice."""
    table = pd.DataFrame(X[:, :4], columns=["alcohol", "acid", "ash", "alkalinity"])
    table["shade"] = np.where(X[:, 9] > 5, "dark", "light")
    table["cultivar"] = np.array(["a", "b", "c"])[y]
    table.loc[7, "ash"] = np.nan
    pd.concat([table, table]).to_csv(directory / "wine.csv", index=False)
    for name, text in STUDY_FILES.items():
        head = 'data = "wine.csv"\ntarget = "cultivar"\nrepeats = 1\n'
        (directory / f"{name}.toml").write_text(head + text)


def write_fixture(directory):
    write_study_files(directory)
    storage = f"sqlite:///{directory}/tuner.db"
    fit_searches(storage, STORED_TRIAL_COUNT)
    run_objective(storage, STORED_TRIAL_COUNT)
    for name in STUDY_FILES:
        options = [] if name == "tree" else ["--name", name]
        command = [sys.executable, "-m", "tuner", "tune", f"{name}.toml", *options]
        subprocess.run([*command, "--trials", str(STORED_TRIAL_COUNT)], cwd=directory, check=True)


if __name__ == "__main__":
    write_fixture(Path(sys.argv[1]).absolute())
