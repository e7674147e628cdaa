"""What the report and the dashboard's note add to `tuner tune`.

Each study is tuned once, in this process, on one core, with warm kernels and a new SQLite file.
The time inside `render_report` and `attach_to_study` is set against that of the whole run, reading
the table excluded. Matplotlib and optuna-dashboard are imported first, and timed on their own.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.harness import REAL_TABLES, create_parser, measure_seconds, print_table
from tuner.cart.subtree_scoring import precompile_scoring
from tuner.service import studies
from tuner.service.plan import load_table, make_plan
from tuner.spec.study import TuneSpec
from tuner.spec.validation import validate_spec

GRID = {
    "criterion": ["gini", "entropy"],
    "max_depth": {"low": 1, "high": 10},
    "min_samples_split": {"low": 2, "high": 20},
    "min_samples_leaf": {"low": 1, "high": 20},
}
FOREST = {"max_depth": {"low": 2, "high": 12}, "min_samples_leaf": {"low": 1, "high": 30}}
PARTS = {"tuner.report.html_report": "render_report", "tuner.report.dashboard": "attach_to_study"}


def write_table(directory: Path, n_rows: int, n_columns: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)).astype(np.float32)
    signal = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3]) + rng.normal(size=n_rows)
    path = directory / f"{n_rows}x{n_columns}.parquet"
    pd.DataFrame(X).add_prefix("x").assign(y=signal > 0).to_parquet(path)
    return {"data": str(path), "target": "y"}


def iter_cases(
    directory: Path, data: Path | None, n_rows: int
) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in ("adult", "letter", "abalone") if data else ():
        table = REAL_TABLES[name]
        yield name, {"data": str(data / table.file), "target": table.target}
    yield "1,000 x 20", write_table(directory, 1_000, 20)
    grid = {"strategy": "grid", "scoring": "accuracy", "repeats": 1, "space": GRID}
    yield "breast cancer, grid", {"example": "breast_cancer", **grid}
    short = {"trials": 10, "repeats": 1, "plain": True}
    yield f"{n_rows:,} x 20", write_table(directory, n_rows, 20) | short
    yield "1,000 x 2,000", write_table(directory, 1_000, 2_000) | short
    forest = {"estimator": ["RandomForestClassifier"], "space": FOREST, "trials": 8, "folds": 3}
    yield "1,000 x 20, random forest", write_table(directory, 1_000, 20) | forest | {"repeats": 1}


def record_duration(function: Callable[..., Any], durations: list[float]) -> Callable[..., Any]:
    def wrapper(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        durations.append(time.perf_counter() - start)
        return result

    return wrapper


def measure_report(name: str, keys: dict[str, Any], directory: Path) -> list[str]:
    spec = validate_spec(TuneSpec, keys | {"out": str(directory / name)})
    plan, durations = make_plan(spec, load_table(spec), ()), []
    page, dashboard = (
        patch(f"{module}.{part}", record_duration(getattr(import_module(module), part), durations))
        for module, part in PARTS.items()
    )
    with page, dashboard:
        start = time.perf_counter()
        result, paths = studies.tune_study(plan, spec, f"sqlite:///{directory / 'studies.db'}")
        total_seconds = time.perf_counter() - start
    cells = f"{total_seconds:.1f}", f"{sum(durations):.2f}", f"{sum(durations) / total_seconds:.0%}"
    return [name, f"{result.n_trials:,}", *cells, f"{paths[-1].stat().st_size / 1e6:.2f}"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="of the long table")
    options = parser.parse_args()
    precompile_scoring()
    import_seconds = measure_seconds(lambda: [import_module(module) for module in PARTS])
    with tempfile.TemporaryDirectory() as name, threadpool_limits(1):
        directory = Path(name)
        print_table(
            "The report's cost",
            ["Study", "Trials", "Whole run, s", "Report, s", "Share", "report.html, MB"],
            (
                measure_report(*case, directory)
                for case in iter_cases(directory, options.data, options.rows)
            ),
        )
    print(f"\nImporting what the report needs adds {import_seconds:.2f} s, once.")


if __name__ == "__main__":
    main()
