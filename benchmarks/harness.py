"""Shared by all benchmarks: options, timing, the real tables and Markdown output."""

import argparse
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd


@dataclass(frozen=True)
class RealTable:
    file: str
    target: str
    task: str
    drop: tuple[str, ...] = ()
    separator: str = ","

    def read(self, directory: Path) -> tuple[pd.DataFrame, pd.Series]:
        frame = pd.read_csv(directory / self.file, sep=self.separator, na_values="?")
        return frame.drop(columns=[self.target, *self.drop]), frame[self.target]


_LEAKING_COLUMNS = ("lesion_1", "lesion_2", "lesion_3", "outcome", "surgery", "cp_data")

REAL_TABLES = {
    "adult": RealTable("adult.csv.gz", "income", "binary"),
    "bank_marketing": RealTable("bank_marketing.csv.gz", "y", "binary", ("duration",), ";"),
    "german_credit": RealTable("german_credit.csv", "credit_risk", "binary"),
    "horse_colic": RealTable(
        "horse_colic.csv", "surgical_lesion", "binary", ("hospital_number", *_LEAKING_COLUMNS)
    ),
    "letter": RealTable("letter.csv.gz", "letter", "multiclass"),
    "wine_white": RealTable("wine_white.csv", "quality", "regression"),
    "wine_red": RealTable("wine_red_semicolon.csv", "quality", "regression", separator=";"),
    "abalone": RealTable("abalone.csv", "rings", "regression"),
}


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, help="the directory of real tables, which are otherwise skipped"
    )
    return parser


def measure_seconds(job: Callable[[], object], repeats: int = 1) -> float:
    """Return the shortest wall time of `repeats` calls of `job`."""
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        durations.append(time.perf_counter() - start)
    return min(durations)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print each of `rows` as it is produced, so that a long benchmark shows progress."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
