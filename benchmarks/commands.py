"""Each command as a whole process, beside a process that only imports the dependencies.

The small table is generated: 1,000 rows of 15 numeric and 5 text columns. `tune` runs the default
search and writes its report. Cold means with no compiled kernels. Warm times are the best of three.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from sklearn.datasets import make_classification

from benchmarks.harness import REAL_TABLES, create_parser, measure_seconds, print_table

DEPENDENCIES = (
    "alembic.command, jinja2, joblib, matplotlib.figure, numba, optuna, optuna_dashboard, pandas, "
    "pydantic, rich, sklearn.model_selection, sqlalchemy, typer"
)
REPEATS = 3


def generate_table() -> pd.DataFrame:
    X, y = make_classification(1_000, 20, n_informative=8, random_state=1)
    table = pd.DataFrame(X.round(3)).add_prefix("x")
    for name in table.columns[::4]:
        table[name] = pd.qcut(table[name], 6, labels=list("uvwxyz"))
    return table.assign(y=y)


def measure_commands(directory: Path, data: Path | None) -> Iterator[tuple[str, str, str]]:
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(directory / "kernels"),
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    names = (f"study{number}" for number in itertools.count())

    def run_python(*arguments: object) -> None:
        command = [sys.executable, *map(str, arguments)]
        subprocess.run(
            command, cwd=directory, env=environment, check=True, stdout=subprocess.DEVNULL
        )

    def run_tuner(*arguments: object) -> None:
        run_python("-m", "tuner", *arguments)

    def run_new_study(command: str, *flags: object) -> None:
        run_tuner(command, "small.csv", "--target", "y", "--name", next(names), *flags)

    generate_table().to_csv(directory / "small.csv", index=False)
    import_seconds = measure_seconds(lambda: run_python("-c", f"import {DEPENDENCIES}"), REPEATS)
    model = "tuner-out/study0/model.json"
    jobs = [
        ("`tune`, 1,000 rows, cold", lambda: run_new_study("tune"), 1),
        ("`tune`, 1,000 rows, warm", lambda: run_new_study("tune"), REPEATS),
        ("`tune --workers 2`", lambda: run_new_study("tune", "--workers", 2), REPEATS),
        ("`submit`", lambda: run_new_study("submit"), 1),
        ("`worker --until-idle`, that study", lambda: run_tuner("worker", "--until-idle"), 1),
        ("`status`", lambda: run_tuner("status"), REPEATS),
        ("`report`", lambda: run_tuner("report", "study0"), REPEATS),
        ("`predict`", lambda: run_tuner("predict", model, "small.csv"), REPEATS),
        ("`export --format sql`", lambda: run_tuner("export", model, "--format", "sql"), REPEATS),
        ("`--help`", lambda: run_tuner("--help"), REPEATS),
    ]
    if data:
        adult = ("tune", data.resolve() / REAL_TABLES["adult"].file, "--target", "income")
        flags = ("--trials", 200, "--workers", 2)
        jobs.append(
            ("`tune` on adult, 200 trials, 2 workers", lambda: run_tuner(*adult, *flags), 1)
        )
    yield "Importing the dependencies", f"{import_seconds:.2f}", ""
    for name, job, repeats in jobs:
        elapsed = measure_seconds(job, repeats)
        yield name, f"{elapsed:.2f}", f"{elapsed - import_seconds:+.2f}"


def main() -> None:
    options = create_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory:
        header = ["Command", "Seconds", "Over the imports"]
        print_table("Whole processes", header, measure_commands(Path(directory), options.data))


if __name__ == "__main__":
    main()
