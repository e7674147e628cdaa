"""Test scores of the default search's tree, against scikit-learn's tree and boosting.

Each two-class and regression table is split five times as `tuner tune` splits it, with 20% set
aside. Scores are the mean test ROC AUC or R²; times are the mean per split, on one core.

tuner         The built-in space, the default trials and the command line's folds, stored in SQLite.
scikit-learn  Its tree, tuned by 100 trials of Optuna's TPE on five folds, over criterion, depth
              1-30, split 2-128 and leaf 1-64. Its trials stay in memory, which favours its time.
              Text columns are given as ordinal codes, and missing values as they are.
boosting      HistGradientBoosting with its defaults and its native handling of categories.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import optuna
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from benchmarks.harness import REAL_TABLES, create_parser, print_table
from benchmarks.peers import to_categorical, to_ordinal_codes
from tuner import CARTClassifier, CARTRegressor, TunerSearchCV
from tuner.search.duplicate_rows import find_duplicate_sets
from tuner.search.folds import FoldOptions, plan_folds
from tuner.search.metrics import get_default_metric

PEER_TRIALS = 100


def tune_our_tree(X, y, folds, metric: str, seed: int):
    tree = CARTRegressor() if metric == "r2" else CARTClassifier()
    with tempfile.TemporaryDirectory() as directory:
        storage = f"sqlite:///{directory}/study.db"
        search = TunerSearchCV(tree, cv=folds, scoring=metric, storage=storage, random_state=seed)
        return search.fit(X, y).best_estimator_


def tune_sklearn_tree(X, y, folds, metric: str, seed: int):
    estimator_type = DecisionTreeRegressor if metric == "r2" else DecisionTreeClassifier

    def objective(trial: optuna.Trial) -> float:
        if estimator_type is DecisionTreeClassifier:
            trial.suggest_categorical("criterion", ["gini", "entropy"])
        trial.suggest_int("max_depth", 1, 30, log=True)
        trial.suggest_int("min_samples_split", 2, 128, log=True)
        trial.suggest_int("min_samples_leaf", 1, 64, log=True)
        tree = estimator_type(**trial.params, random_state=seed)
        return cross_val_score(tree, X, y, cv=folds[:5], scoring=metric).mean()

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=PEER_TRIALS)
    return estimator_type(**study.best_params, random_state=seed).fit(X, y)


def fit_boosting(X, y, folds, metric: str, seed: int):
    estimator_type = (
        HistGradientBoostingRegressor if metric == "r2" else HistGradientBoostingClassifier
    )
    return estimator_type(random_state=seed).fit(X, y)


def compare_on_split(X, y, *, classify: bool, seed: int) -> list[tuple[float, float]]:
    """Return the test score and seconds of tuner, scikit-learn's tree and boosting."""
    originals = find_duplicate_sets(to_categorical(X), y, force=False)
    plan = plan_folds(y, FoldOptions(seed=seed), classify=classify, originals=originals)
    metric = get_default_metric(y, classify=classify)
    y = np.unique(y, return_inverse=True)[1] if classify else y.to_numpy()
    results = []
    for fit, table in (
        (tune_our_tree, X),
        (tune_sklearn_tree, to_ordinal_codes(X)),
        (fit_boosting, to_categorical(X)),
    ):
        train, test = (table.take(rows, axis=0) for rows in (plan.train, plan.test))
        start = time.perf_counter()
        model = fit(train, y[plan.train], plan.folds, metric, seed)
        elapsed = time.perf_counter() - start
        results.append((get_scorer(metric)(model, test, y[plan.test]), elapsed))
    return results


def format_row(name: str, results: np.ndarray) -> tuple:
    (our_score, our_time), (peer_score, peer_time), (boosting_score, _) = results
    gap_closed = (
        f"{(our_score - peer_score) / (boosting_score - peer_score):.0%}"
        if boosting_score > peer_score
        else "no gap"
    )
    scores = (f"{score:.3f}" for score in (our_score, peer_score, boosting_score))
    times = (f"{elapsed:.1f}" for elapsed in (our_time, peer_time))
    return name, *scores, f"{our_score - peer_score:+.3f}", gap_closed, *times


def compare_tables(directory: Path, n_splits: int) -> Iterator[tuple]:
    means = []
    for name, table in REAL_TABLES.items():
        if table.task != "multiclass":
            X, y = table.read(directory)
            classify = table.task == "binary"
            splits = [
                compare_on_split(X, y, classify=classify, seed=seed) for seed in range(n_splits)
            ]
            means.append(np.mean(splits, axis=0))
            yield format_row(name, means[-1])
    yield format_row("mean", np.mean(means, axis=0))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--splits", type=int, default=5)
    options = parser.parse_args()
    if options.data is None:
        print("Skipped: this benchmark needs --data.")
        return
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    threadpool_limits(1)
    TunerSearchCV(CARTRegressor(), n_trials=2).fit(np.eye(20), np.arange(20))
    header = ["Table", "tuner", "scikit-learn", "boosting", "Gain", "Gap closed"]
    print_table(
        f"Test ROC AUC or R², mean of {options.splits} splits",
        [*header, "tuner, s", "scikit-learn, s"],
        compare_tables(options.data, options.splits),
    )


if __name__ == "__main__":
    main()
