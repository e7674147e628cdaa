"""One search through every interface, on tables of varied shapes.

The search is 100 TPE trials over criterion, depth 1-10, split 2-20 and leaf 1-20, with five folds,
scored by accuracy, on one core. The peer is stock Optuna with `cross_val_score` and scikit-learn's
tree, extrapolated from two parameter sets (depths 3 and 8), and given text as codes. Only the
command stores its trials in a file; it also reads a CSV file, refits the winner and writes the
report.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
import tomli_w
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from benchmarks.harness import create_parser, measure_seconds, print_table
from benchmarks.peers import to_ordinal_codes
from benchmarks.search import SIZE_LIMITS, STANDARD_SPACE
from tuner import CARTClassifier, TunerSearchCV, make_objective, optimize

TRIALS = 100
SHAPES = {
    "small: 300 x 8": {"n_rows": 300, "n_columns": 8},
    "usual: 10,000 x 15": {},
    "ten times that": {"n_rows": 100_000},
    "wide: 1,000 x 1,000": {"n_rows": 1_000, "n_columns": 1_000},
    "100 classes": {"n_classes": 100},
    "2,000-category columns": {"category_count": 2_000},
    "80% missing": {"missing": 0.8},
    "weighted": {"weighted": True},
    "heavily tied": {"tied": True},
}


def generate_table(
    n_rows: int = 10_000,
    n_columns: int = 15,
    n_classes: int = 2,
    category_count: int = 0,
    missing: float = 0,
    weighted: bool = False,
    tied: bool = False,
) -> tuple[pd.DataFrame, Any, Any]:
    rng = np.random.default_rng(7)
    cells = rng.gamma(2, size=(n_rows, n_columns))
    signal = np.log(cells[:, 1]) - np.abs(cells[:, 2] - cells[:, 3]) + np.sqrt(cells[:, 4])
    y = pd.qcut(signal + rng.normal(0, 0.5, n_rows), n_classes, labels=False)
    X = pd.DataFrame(cells.round(0 if tied else 5)).add_prefix("x")
    X = X.mask(rng.random(X.shape) < missing)
    for name in X.columns[::4] if category_count else ():
        X[name] = pd.Categorical(
            [f"L{code}" for code in pd.qcut(X[name], category_count, labels=False)]
        )
    return X, y, rng.exponential(size=n_rows) if weighted else None


def run_peer(X: pd.DataFrame, y: Any, weights: Any) -> None:
    def objective(trial: optuna.Trial) -> float:
        tree = DecisionTreeClassifier(max_depth=(3, 8)[trial.number], min_samples_leaf=10)
        params = None if weights is None else {"sample_weight": weights}
        return cross_val_score(tree, codes, y, params=params).mean()

    codes = to_ordinal_codes(X)
    optuna.create_study().optimize(objective, n_trials=2)


def measure_command(X: pd.DataFrame, y: Any, weights: Any) -> float:
    space = {name: {"low": values[0], "high": values[-1]} for name, values in SIZE_LIMITS.items()}
    study = {
        "data": "table.csv",
        "target": "y",
        "task": "classification",
        "categorical": list(X.select_dtypes("category")),
        "scoring": "accuracy",
        "trials": TRIALS,
        "repeats": 1,
        "test_fraction": 0,
        "space": {"criterion": STANDARD_SPACE["criterion"], **space},
    }
    extra = {} if weights is None else {"w": weights}
    with tempfile.TemporaryDirectory() as directory:
        X.assign(y=y, **extra).to_csv(f"{directory}/table.csv", index=False)
        Path(directory, "study.toml").write_text(
            tomli_w.dumps(study | {"weight": "w"} if extra else study)
        )
        command = [sys.executable, "-m", "tuner", "tune", f"{directory}/study.toml"]
        command += ["--storage", f"{directory}/study.db", "--out", f"{directory}/out"]
        return measure_seconds(
            lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        )


def measure_python_interfaces(X: pd.DataFrame, y: Any, weights: Any) -> list[float]:
    def create_objective() -> Any:
        return make_objective(CARTClassifier(), X, y, space=STANDARD_SPACE, sample_weight=weights)

    stock_study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=0)
    )
    search = TunerSearchCV(CARTClassifier(), STANDARD_SPACE, n_trials=TRIALS, random_state=0)
    return [
        measure_seconds(lambda: stock_study.optimize(create_objective(), n_trials=TRIALS)),
        measure_seconds(lambda: optimize(create_objective(), n_trials=TRIALS, random_state=0)),
        measure_seconds(lambda: search.fit(X, y, sample_weight=weights)),
    ]


def compare_interfaces() -> Iterator[list[str]]:
    for name, shape in SHAPES.items():
        problem = generate_table(**shape)
        peer_seconds = measure_seconds(lambda problem=problem: run_peer(*problem)) * TRIALS / 2
        durations = [*measure_python_interfaces(*problem), measure_command(*problem)]
        yield [
            name,
            f"{peer_seconds:.1f}",
            *(f"{duration:.2f} ({peer_seconds / duration:.1f}x)" for duration in durations),
        ]


def main() -> None:
    create_parser(__doc__).parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    threadpool_limits(1)
    # Compiles and imports.
    measure_python_interfaces(*generate_table(n_rows=100, category_count=5))
    header = ["Table", "Peer (extrapolated)", "`make_objective` in stock Optuna", "`optimize`"]
    print_table(
        "Seconds, and speed-up", [*header, "`TunerSearchCV`", "`tuner tune`"], compare_interfaces()
    )


if __name__ == "__main__":
    main()
