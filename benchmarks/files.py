"""Reading tables and `tuner predict`, against pandas on the same files.

Reading: `load_dataset`, with type inference and every check, against `pandas.read_csv` told the
delimiter, decimal mark and missing marker. Each takes the best of five alternating runs in this
process, and may use every core.

Predicting: the whole `tuner predict` command as a child process, start-up included and kernels
warm, against a child process that only runs `pandas.read_csv` and `to_csv` on the same file. Memory
is each child's peak resident size. The table has an id, four numbers and two text columns, and is
a million generated rows repeated. The second run also writes the id and probabilities.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import REAL_TABLES, create_parser, measure_seconds, print_table
from tuner import CARTClassifier, save_model
from tuner.data import load_dataset
from tuner.spec.table import ColumnSpec

TUNER = "from tuner.cli import main; main()"
PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)"


def generate_table(row_count: int, numeric_count: int, text_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(50, 20, (row_count, numeric_count)).round(3)).add_prefix(
        "number_"
    )
    table.insert(0, "id", np.arange(row_count))
    for column in range(text_count):
        categories = [f"level {index}" for index in range(5 * (column + 1) ** 2)]
        table[f"text_{column}"] = pd.Categorical.from_codes(
            rng.integers(len(categories), size=row_count), categories
        )
    signal = table["number_0"] - table["number_1"] + rng.normal(0, 20, row_count)
    table["outcome"] = np.where(signal > 0, "yes", "no")
    table.loc[rng.random(row_count) < 0.05, "number_2"] = np.nan
    return table


def measure_wall_and_cpu(job: Callable[[], object]) -> np.ndarray:
    start = time.process_time()
    return np.array([measure_seconds(job), time.process_time() - start])


def compare_reading(name: str, path: Path, spec: ColumnSpec, **layout: str) -> tuple[str, ...]:
    jobs = partial(load_dataset, path, spec), partial(pd.read_csv, path, **layout)
    our_seconds, peer_seconds = np.min(
        [[measure_wall_and_cpu(job) for job in jobs] for _ in range(5)], axis=0
    )
    return (
        name,
        f"{our_seconds[0]:.3f}",
        f"{peer_seconds[0]:.3f}",
        *(f"{x:.2f}x" for x in our_seconds / peer_seconds),
    )


def measure_reading(
    directory: Path, row_count: int, data: Path | None
) -> Iterator[tuple[str, ...]]:
    path, spec, mixed = (
        directory / "table.csv",
        ColumnSpec(target="outcome"),
        generate_table(row_count, 6, 4),
    )
    generate_table(row_count, 12, 0).to_csv(path, index=False)
    yield compare_reading(f"{row_count:,} x 12 numbers", path, spec)
    mixed.to_csv(path, index=False)
    yield compare_reading(f"{row_count:,} x 6 numbers, 4 text", path, spec)
    mixed.to_csv(path, index=False, sep=";", decimal=",", na_rep="?")
    layout = {"sep": ";", "decimal": ",", "na_values": "?"}
    yield compare_reading("the same with semicolons and decimal commas", path, spec, **layout)
    if data:
        adult = REAL_TABLES["adult"]
        table = pd.read_csv(data / adult.file)
        table.sample(row_count, replace=True, random_state=0).to_csv(path, index=False)
        spec = ColumnSpec(target=adult.target)
        yield compare_reading(f"adult, resampled to {row_count:,} rows", path, spec, na_values="?")


def run_child(*arguments: object) -> tuple[float, float]:
    """Run Python with `arguments`. Return its wall time in seconds and its peak memory in MiB."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-c", *map(str, arguments)], stderr=subprocess.PIPE)
    with child.stderr as stderr:
        message = stderr.read().decode()
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise RuntimeError(message)
    return time.perf_counter() - start, usage.ru_maxrss / 2 ** (
        20 if sys.platform == "darwin" else 10
    )


def write_prediction_inputs(directory: Path, row_count: int) -> None:
    table = generate_table(min(row_count, 1_000_000), 4, 2)
    dataset = load_dataset(table.head(50_000), ColumnSpec(target="outcome"))
    tree = CARTClassifier(max_depth=10, min_samples_leaf=20).fit(dataset.features, dataset.target)
    save_model(tree, directory / "model.json", schema=dataset.schema)
    table = table.drop(columns="outcome")
    table.head(10).to_csv(directory / "small.csv", index=False)
    header, _, body = table.to_csv(index=False).partition("\n")
    with (directory / "rows.csv").open("w") as file:
        file.writelines([header, "\n", *[body] * (row_count // len(table))])


def measure_prediction(directory: Path, row_count: int) -> Iterator[tuple[str, ...]]:
    # A child's peak starts from its parent's size, so this process must still be small.
    run_child(
        "import sys, pathlib, benchmarks.files as files; "
        "files.write_prediction_inputs(pathlib.Path(sys.argv[1]), int(sys.argv[2]))",
        directory,
        row_count,
    )
    model, source, output_path = (
        directory / "model.json",
        directory / "rows.csv",
        directory / "out.csv",
    )
    run_child(TUNER, "predict", model, directory / "small.csv", "--out", output_path)
    baseline, memory = run_child(PANDAS, source, output_path)
    yield "pandas read and write", f"{baseline:.1f}", "1.00x", f"{memory:,.0f}"
    for options in ([], ["--keep", "id", "--probabilities"]):
        elapsed, memory = run_child(TUNER, "predict", model, source, "--out", output_path, *options)
        name = " ".join(["tuner predict", *options])
        yield f"`{name}`", f"{elapsed:.1f}", f"{elapsed / baseline:.2f}x", f"{memory:,.0f}"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="read; ten times are predicted")
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        print_table(
            f"Predicting {10 * options.rows:,} rows (target: at most 2x pandas, under 1,024 MiB)",
            ["Job", "Seconds", "Against pandas", "Peak MiB"],
            measure_prediction(Path(directory), 10 * options.rows),
        )
        print_table(
            "Reading a CSV file (target: at most 1.5x pandas)",
            ["Table", "tuner, s", "pandas.read_csv, s", "Ratio", "Ratio of CPU time"],
            measure_reading(Path(directory), options.rows, options.data),
        )


if __name__ == "__main__":
    main()
