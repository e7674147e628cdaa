"""The default search on a large table: its time and its memory.

`TunerSearchCV` runs with the built-in space, the default trials and five folds, on one core, with
its trials in SQLite and the winner refitted. Each table has 20 float64 columns and a noisy target,
and is searched in a new process. Memory is that process's peak, the table included.
"""

import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from sklearn import datasets
from threadpoolctl import threadpool_limits

from benchmarks.harness import create_parser, measure_seconds, print_table
from tuner import CARTClassifier, CARTRegressor, TunerSearchCV

METRICS = ("roc_auc", "r2")
RSS_UNITS_PER_GIB = 2**30 if sys.platform == "darwin" else 2**20


def measure_search(n_rows: int, metric: str) -> tuple:
    if metric == "r2":
        tree, table = CARTRegressor(), datasets.make_friedman1(n_rows, 20, noise=2, random_state=0)
    else:
        table = datasets.make_classification(
            n_rows, 20, n_informative=10, flip_y=0.1, random_state=0
        )
        tree = CARTClassifier()
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        storage = f"sqlite:///{directory}/study.db"
        search = TunerSearchCV(tree, scoring=metric, storage=storage, random_state=0)
        elapsed = measure_seconds(lambda: search.fit(*table))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_UNITS_PER_GIB
    return metric, search.n_trials_, f"{search.best_score_:.4f}", f"{elapsed:.0f}", f"{peak:.2f}"


def measure_metrics(n_rows: int, metrics: list[str]) -> Iterator[tuple]:
    for metric in metrics:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            yield process.submit(measure_search, n_rows, metric).result()


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--metrics", nargs="+", choices=METRICS, default=METRICS)
    options = parser.parse_args()
    print_table(
        f"The default search on {options.rows:,} x 20",
        ["Metric", "Trials", "Best score", "Time, s", "Peak memory, GiB"],
        measure_metrics(options.rows, options.metrics),
    )


if __name__ == "__main__":
    main()
