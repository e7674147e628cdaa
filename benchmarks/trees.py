"""Single trees against scikit-learn's, XGBoost's exact method and LightGBM's binned one.

Every library gets one thread, and a fit includes its sorting or binning. Times are the best of a
few runs, with warm kernels. A ratio is the peer's time over ours, so above 1 we are faster.

- All get the same float32 array, except that where a table has text, we and LightGBM get it as
  categories, and scikit-learn and XGBoost as ordinal codes (which is less work: they split them as
  numbers).
- XGBoost and LightGBM grow one unregularised tree on squared error, which for two classes is the
  same as Gini. They have no single tree for other criteria or more classes, so those cells are
  empty. LightGBM is allowed as many leaves as our tree has. For any depth, XGBoost is allowed that
  of our tree, and LightGBM is left out, since it is not made for tens of thousands of leaves.
- The largest tables are fitted with their first criterion only.
- Memory is the rise in a fresh process's peak resident size during one fit.
"""

import multiprocessing
import resource
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import psutil
import xgboost
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from benchmarks.harness import REAL_TABLES, create_parser, measure_seconds, print_table
from tuner import CARTClassifier, CARTRegressor
from tuner.cart import warm_up

CLASSIFICATION_CRITERIA = ("gini", "entropy")
REGRESSION_CRITERIA = ("squared_error", "absolute_error", "poisson")
UNREGULARISED = {"nthread": 1, "reg_lambda": 0, "min_child_weight": 1e-3}
LARGE_ROW_COUNT = 10_000
# Above this many cells, one run of a peer takes too long for every criterion.
MAX_CELLS_FOR_ALL_CRITERIA = 2_000_000


@dataclass
class Problem:
    name: str
    X: Any
    y: Any
    criteria: tuple[str, ...]
    weights: Any = None

    @property
    def codes(self) -> Any:
        if isinstance(self.X, np.ndarray):
            return self.X
        encoded = {
            name: column.cat.codes for name, column in self.X.select_dtypes("category").items()
        }
        return self.X.assign(**encoded).to_numpy(np.float32)


def generate_problem(n_rows: int, n_columns: int, n_classes: int = 2, kind: str = "") -> Problem:
    """Normal columns, and a noisy target of the first five. No classes means regression."""
    rng = np.random.default_rng(0)
    X: Any = rng.standard_normal((n_rows, n_columns), np.float32)
    y = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3]) + X[:, 4] / 2 + rng.normal(size=n_rows)
    weights = rng.lognormal(size=n_rows) if kind.startswith("weighted") else None
    if kind == "tied":
        X = (2 * X).round()
    elif kind == "70% missing":
        X[rng.random(X.shape) < 0.7] = np.nan
    elif kind == "one-hot":
        X = (X > 2).astype(np.float32)
    elif kind.endswith("-category columns"):
        category_count = int(kind.removeprefix("weighted, ").partition("-")[0].replace(",", ""))
        X = pd.DataFrame(X).add_prefix("x")
        for name in X.columns[:5]:
            ranks = pd.qcut(X[name], category_count, labels=False)
            X[name] = pd.Categorical(rng.permutation(category_count)[ranks])
    task = f"{n_classes} classes" if n_classes else "regression"
    name = ", ".join(filter(None, (f"{n_rows:,} x {n_columns}", task, kind)))
    if not n_classes:
        return Problem(name, X, np.exp(y / 4), REGRESSION_CRITERIA, weights)
    return Problem(name, X, pd.qcut(y, n_classes, labels=False), CLASSIFICATION_CRITERIA, weights)


def iter_problems(data: Path | None, max_row_count: int) -> Iterator[Problem]:
    for name, table in REAL_TABLES.items() if data else ():
        X, y = table.read(data)
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        X = X if len(X.select_dtypes("category").columns) else X.to_numpy(np.float32)
        if table.task == "regression":
            yield Problem(name, X, y.to_numpy(float), REGRESSION_CRITERIA)
        else:
            yield Problem(name, X, pd.factorize(y)[0], CLASSIFICATION_CRITERIA)
    shapes: list[tuple[Any, ...]] = [
        (500, 10),
        (500, 10, 0),
        (100, 5_000),
        (10_000, 200),
        (20_000, 20),
        (20_000, 20, 0),
        (20_000, 20, 50),
        *((20_000, 20, 2, kind) for kind in ("weighted", "tied", "70% missing")),
        (20_000, 20, 2, "1,000-category columns"),
        (20_000, 5, 10, "30-category columns"),
        (20_000, 5, 10, "weighted, 30-category columns"),
        (20_000, 100, 2, "one-hot"),
        (100_000, 5, 0),
        (200_000, 20),
        (1_000_000, 20),
    ]
    yield from (generate_problem(*shape) for shape in shapes if shape[0] <= max_row_count)


def measure_best_seconds(job: Callable[[], object]) -> float:
    first = measure_seconds(job)
    repeats = min(int(0.2 / first), 50)
    return min(first, measure_seconds(job, repeats)) if repeats else first


def create_trees(criterion: str, **params: Any) -> tuple[Any, Any]:
    """Return our tree and scikit-learn's, both unfitted."""
    tree_types = (CARTClassifier, DecisionTreeClassifier)
    if criterion in REGRESSION_CRITERIA:
        tree_types = (CARTRegressor, DecisionTreeRegressor)
    our_tree, peer = (tree_type(criterion=criterion, **params) for tree_type in tree_types)
    return our_tree, peer


def measure_xgboost(problem: Problem, depth: int) -> float:
    params = {"tree_method": "exact", "max_depth": depth, **UNREGULARISED}
    X, y, weights = problem.codes, problem.y, problem.weights
    return measure_best_seconds(
        lambda: xgboost.train(params, xgboost.DMatrix(X, y, weight=weights), 1)
    )


def measure_lightgbm(problem: Problem, depth: int, n_leaves: int) -> float:
    params = {"max_depth": depth, "num_leaves": n_leaves, "min_data_in_leaf": 1, **UNREGULARISED}
    # With the layout fixed, LightGBM does not spend time testing both.
    params |= {"force_col_wise": True, "verbose": -1}
    X, y, weights = problem.X, problem.y, problem.weights
    return measure_best_seconds(
        lambda: lightgbm.train(params, lightgbm.Dataset(X, y, weight=weights), 1)
    )


def measure_fit_ratios(
    problem: Problem, criterion: str, depth: int | None
) -> tuple[float, list[float]]:
    """Return our fit time, and each peer's time divided by it."""
    our_tree, peer = create_trees(criterion, max_depth=depth)
    codes, y, weights = problem.codes, problem.y, problem.weights
    our_seconds = measure_best_seconds(lambda: our_tree.fit(problem.X, y, weights))
    times = [measure_best_seconds(lambda: peer.fit(codes, y, weights))]
    if criterion == "squared_error" or (criterion == "gini" and y.max() == 1):
        times.append(measure_xgboost(problem, depth or our_tree.get_depth()))
        times += [measure_lightgbm(problem, depth, our_tree.get_n_leaves())] if depth else []
    return our_seconds, [time / our_seconds for time in times]


def format_ratio(ratio: float) -> str:
    return f"{ratio:.1f}x"


def compare_fits(data: Path | None, max_row_count: int) -> None:
    small: list[list[float]] = []
    large: list[list[float]] = []

    def iter_rows() -> Iterator[list[str]]:
        for problem in iter_problems(data, max_row_count):
            is_huge = problem.X.size > MAX_CELLS_FOR_ALL_CRITERIA
            for criterion in problem.criteria[: 1 if is_huge else None]:
                for depth in (10, None):
                    our_seconds, ratios = measure_fit_ratios(problem, criterion, depth)
                    (large if len(problem.y) >= LARGE_ROW_COUNT else small).append(ratios)
                    cells = [*map(format_ratio, ratios), "", ""][:3]
                    yield [
                        problem.name,
                        criterion,
                        str(depth or "any"),
                        f"{our_seconds * 1e3:.2f}",
                        *cells,
                    ]

    header = [
        "Table",
        "Criterion",
        "Depth",
        "Ours, ms",
        "scikit-learn",
        "XGBoost exact",
        "LightGBM",
    ]
    print_table("Fit", header, iter_rows())
    on_large = f"{LARGE_ROW_COUNT:,} rows and more"
    summary = {
        f"scikit-learn, geometric mean, {on_large}": statistics.geometric_mean(r[0] for r in large),
        f"The faster exact peer, worst case, {on_large}": min(min(r[:2]) for r in large),
        "scikit-learn, worst case, any size": min(r[0] for r in small + large),
        "LightGBM, geometric mean": statistics.geometric_mean(r[2] for r in small + large if r[2:]),
        "LightGBM, worst case": min(r[2] for r in small + large if r[2:]),
    }
    print_table(
        "Fit, in all", ["Against", "Ratio"], ((k, format_ratio(v)) for k, v in summary.items())
    )


def compare_predictions(max_row_count: int) -> Iterator[list[str]]:
    batch = generate_problem(max_row_count, 20).X
    for n_classes, method in ((2, "predict"), (2, "predict_proba"), (0, "predict")):
        problem = generate_problem(20_000, 20, n_classes)
        for depth in (10, None):
            pair = create_trees(problem.criteria[0], max_depth=depth)
            calls = [getattr(tree.fit(problem.X, problem.y), method) for tree in pair]
            cells = []
            for X in (batch, batch[:1]):
                our_seconds, peer = (
                    measure_best_seconds(lambda call=call, X=X: call(X)) for call in calls
                )
                cells += [f"{our_seconds * 1e3:.3f}", format_ratio(peer / our_seconds)]
            yield [f"{type(pair[0]).__name__}.{method}", str(depth or "any"), *cells]


def compare_splitters() -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    X, X_test = rng.normal(size=(2, 2000, 10))
    for name, target, depth, splitter in (
        ("x1 * x2 > 0", lambda X: X[:, 0] * X[:, 1] > 0, 2, "lookahead"),
        ("x1 > x2", lambda X: X[:, 0] > X[:, 1], 1, "oblique"),
    ):
        y = target(X)
        pair = [CARTClassifier(max_depth=depth, splitter=name) for name in ("best", splitter)]
        greedy, our_seconds = (
            measure_best_seconds(lambda tree=tree, y=y: tree.fit(X, y)) for tree in pair
        )
        scores = [f"{tree.score(X_test, target(X_test)):.3f}" for tree in pair]
        yield [name, str(depth), splitter, *scores, format_ratio(our_seconds / greedy)]


def measure_added_memory(n_rows: int, depth: int | None) -> float:
    """Return the memory that one fit adds, as a multiple of the table's size."""
    warm_up()
    problem = generate_problem(n_rows, 20)
    before = psutil.Process().memory_info().rss
    CARTClassifier(max_depth=depth).fit(problem.X, problem.y)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (peak * (1 if sys.platform == "darwin" else 1024) - before) / problem.X.nbytes


def measure_memory(n_rows: int) -> list[list[str]]:
    # A child starts with its parent's peak, so this comes before anything large is made.
    context, rows = multiprocessing.get_context("spawn"), []
    for depth in (10, None):
        with ProcessPoolExecutor(1, context) as pool:
            added = pool.submit(measure_added_memory, n_rows, depth).result()
        rows.append(
            [f"Memory added over the table's size, depth {depth or 'any'}", format_ratio(added)]
        )
    return rows


def measure_scaling(n_rows: int) -> list[str]:
    tree = CARTClassifier(max_depth=10)
    pair = generate_problem(n_rows // 10, 20), generate_problem(n_rows, 20)
    small_seconds, large_seconds = (
        measure_seconds(lambda p=problem: tree.fit(p.X, p.y), 3) for problem in pair
    )
    return [
        "Time over that for a tenth of the rows, depth 10",
        format_ratio(large_seconds / small_seconds),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--quick", action="store_true", help="no table above 10,000 rows")
    options = parser.parse_args()
    max_row_count = LARGE_ROW_COUNT if options.quick else 1_000_000
    warm_up()
    with threadpool_limits(1):
        size = [*measure_memory(max_row_count), measure_scaling(max_row_count)]
        print_table(f"A fit on {max_row_count:,} x 20 float32", ["Measure", "Ratio"], size)
        compare_fits(options.data, max_row_count)
        header = ["Method", "Depth", f"{max_row_count:,} rows, ms", "scikit-learn", "One row, ms"]
        print_table("Predict", [*header, "scikit-learn"], compare_predictions(max_row_count))
        header = ["Target", "Depth", "Splitter", "Greedy accuracy", "Its accuracy", "Its time"]
        print_table("Past greedy CART", header, compare_splitters())


if __name__ == "__main__":
    main()
