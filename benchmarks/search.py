"""Search time, against stock Optuna and GridSearchCV with scikit-learn's tree.

Everything runs on one core with warm kernels and the same five folds, and our trials are stored in
a new SQLite file. Our times cover the whole of `TunerSearchCV.fit`, and neither side refits the
winner. The space is the textbook one: criterion, depth 1-10, split 2-20 and leaf 1-20.

tpe      200 TPE trials on each side. The peer runs all of its trials, also stored in SQLite.
grid     Every parameter set. GridSearchCV stores nothing, and is timed on a random sample and
         extrapolated, once with scikit-learn's tree and once with ours. scikit-learn's tree is
         given text columns as ordinal codes, which it fits faster than one-hot columns.
auc      The grid scored by ROC AUC, beside the grid scored by accuracy.
"""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import optuna
from sklearn import datasets
from sklearn.model_selection import (
    GridSearchCV,
    ParameterGrid,
    ParameterSampler,
    cross_val_score,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from benchmarks.harness import REAL_TABLES, create_parser, measure_seconds, print_table
from benchmarks.peers import to_ordinal_codes
from tuner import CARTClassifier, CARTRegressor, TunerSearchCV

SIZE_LIMITS = {
    "max_depth": range(1, 11),
    "min_samples_split": range(2, 21),
    "min_samples_leaf": range(1, 21),
}
STANDARD_SPACE = {"criterion": ["gini", "entropy"], **SIZE_LIMITS}
TPE_TRIALS = 200
PARTS = ("tpe", "grid", "auc")


def generate_table(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    return datasets.make_classification(n_rows, 20, n_informative=10, random_state=0)


def iter_classification_tables(directory: Path | None) -> Iterator[tuple[str, tuple, int]]:
    """Yield each table's name, its data, and the number of parameter sets timed for the peers."""
    yield "breast cancer", datasets.load_breast_cancer(return_X_y=True), 100
    if directory:
        yield "adult", REAL_TABLES["adult"].read(directory), 20
    yield "20,000 x 20", generate_table(20_000), 10


def iter_regression_tables(directory: Path | None) -> Iterator[tuple[str, tuple, int]]:
    yield "diabetes", datasets.load_diabetes(return_X_y=True), 100
    if directory:
        yield "abalone", REAL_TABLES["abalone"].read(directory), 40
    yield "20,000 x 20", datasets.make_friedman1(20_000, 20, noise=1, random_state=0), 10


def measure_our_search(tree, table, space, strategy, n_trials=None, scoring=None) -> float:
    with tempfile.TemporaryDirectory() as directory:
        search = TunerSearchCV(
            tree, space, strategy=strategy, n_trials=n_trials, scoring=scoring,
            storage=f"sqlite:///{directory}/study.db", random_state=0, refit=False,
        )  # fmt: skip
        elapsed = measure_seconds(lambda: search.fit(*table))
    n_complete = np.isfinite(search.cv_results_["mean_test_score"]).sum()
    assert n_complete == (n_trials or len(ParameterGrid(space)))
    return elapsed


def measure_optuna_search(table) -> float:
    def objective(trial: optuna.Trial) -> float:
        tree = DecisionTreeClassifier(
            criterion=trial.suggest_categorical("criterion", STANDARD_SPACE["criterion"]),
            **{
                name: trial.suggest_int(name, values[0], values[-1])
                for name, values in SIZE_LIMITS.items()
            },
            random_state=0,
        )
        return cross_val_score(tree, *table).mean()

    def run_search() -> None:
        sampler = optuna.samplers.TPESampler(seed=0)
        study = optuna.create_study(storage=storage, direction="maximize", sampler=sampler)
        study.optimize(objective, n_trials=TPE_TRIALS)

    with tempfile.TemporaryDirectory() as directory:
        storage = f"sqlite:///{directory}/study.db"
        return measure_seconds(run_search)


def estimate_grid_seconds(tree, table, space, n_sampled: int) -> float:
    """The sample has every depth about equally often, since depth decides most of the cost."""
    other_values = {name: list(values) for name, values in space.items() if name != "max_depth"}
    depths = np.resize(space["max_depth"], n_sampled)
    param_sets = ParameterSampler(other_values, n_sampled, random_state=0)
    sample = [
        {"max_depth": [int(depth)], **{name: [value] for name, value in params.items()}}
        for depth, params in zip(depths, param_sets, strict=True)
    ]
    elapsed = measure_seconds(lambda: GridSearchCV(tree, sample, refit=False).fit(*table))
    return elapsed * len(ParameterGrid(space)) / n_sampled


def compare_tpe(tables: list) -> Iterator[tuple]:
    for name, table, _ in tables:
        our_seconds = measure_our_search(CARTClassifier(), table, STANDARD_SPACE, "tpe", TPE_TRIALS)
        peer_seconds = measure_optuna_search(table)
        yield (
            name,
            f"{peer_seconds:.1f}",
            f"{our_seconds:.2f}",
            f"{peer_seconds / our_seconds:.0f}x",
        )


def compare_grid(classification_tables: list, regression_tables: list) -> Iterator[tuple]:
    for tables, space, our_tree, peer_tree in (
        (classification_tables, STANDARD_SPACE, CARTClassifier(), DecisionTreeClassifier()),
        (regression_tables, SIZE_LIMITS, CARTRegressor(), DecisionTreeRegressor()),
    ):
        for name, (X, y), n_sampled in tables:
            our_seconds = measure_our_search(our_tree, (X, y), space, "grid")
            peer_seconds = estimate_grid_seconds(
                peer_tree, (to_ordinal_codes(X), y), space, n_sampled
            )
            refit_seconds = estimate_grid_seconds(our_tree, (X, y), space, n_sampled)
            durations = f"{peer_seconds:,.0f}", f"{refit_seconds:,.0f}", f"{our_seconds:.2f}"
            grid_size, speedup = len(ParameterGrid(space)), peer_seconds / our_seconds
            yield name, f"{grid_size:,}", n_sampled, *durations, f"{speedup:,.0f}x"


def compare_roc_auc(tables: list) -> Iterator[tuple]:
    for name, table, _ in tables:
        accuracy, auc = (
            measure_our_search(CARTClassifier(), table, STANDARD_SPACE, "grid", scoring=scoring)
            for scoring in ("accuracy", "roc_auc")
        )
        yield name, f"{accuracy:.2f}", f"{auc:.2f}", f"{auc / accuracy:.2f}x"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--quick", action="store_true", help="leave out the larger tables")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    logging.getLogger("tuner").setLevel(logging.ERROR)
    threadpool_limits(1)
    measure_our_search(CARTClassifier(), generate_table(100), STANDARD_SPACE, "tpe", 20)
    selection = slice(1 if options.quick else None)
    classification_tables = list(iter_classification_tables(options.data))[selection]
    regression_tables = list(iter_regression_tables(options.data))[selection]
    tables = {
        "tpe": (
            f"{TPE_TRIALS} TPE trials",
            ["Table", "Stock Optuna, s", "tuner, s", "Speed-up"],
            compare_tpe(list(iter_classification_tables(None))[selection]),
        ),
        "grid": (
            "The textbook grid",
            ["Table", "Parameter sets", "Sampled", "GridSearchCV, s (extrapolated)",
             "GridSearchCV with our tree, s (extrapolated)", "tuner, s", "Speed-up"],
            compare_grid(classification_tables, regression_tables),
        ),
        "auc": (
            "The textbook grid by ROC AUC",
            ["Table", "Accuracy, s", "ROC AUC, s", "Ratio"],
            compare_roc_auc(classification_tables),
        ),
    }  # fmt: skip
    for part in options.parts:
        print_table(*tables[part])


if __name__ == "__main__":
    main()
