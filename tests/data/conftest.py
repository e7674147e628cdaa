import numpy as np
import pandas as pd
import pytest

from tuner.data import load_dataset
from tuner.spec.table import ColumnSpec, ReadSpec


@pytest.fixture
def table():
    rng, row_count = np.random.default_rng(0), 60
    return pd.DataFrame(
        {
            "city": rng.choice(["Zürich", "São Paulo", "Oslo"], row_count),
            "price": rng.normal(0, 2000, row_count).round(2),
            "ratio": np.where(rng.random(row_count) < 0.2, np.nan, rng.random(row_count)),
            "count": rng.integers(0, 9, row_count),
            "when": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(0, 300, row_count), "D"),
            "member": rng.random(row_count) < 0.5,
            "y": rng.choice(["yes", "no"], row_count),
        }
    )


@pytest.fixture
def load_table(tmp_path):
    """Return a loader for text, bytes or a frame. Keywords are fields of either spec."""

    def load_table(content, target="y", **options):
        read_options = {key: options.pop(key) for key in [*options] if hasattr(ReadSpec, key)}
        if isinstance(content, str | bytes):
            path = tmp_path / "table.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            content = path
        return load_dataset(content, ColumnSpec(target=target, **options), ReadSpec(**read_options))

    return load_table


@pytest.fixture
def load_cells(load_table):
    """Return a loader for a CSV file whose column x has `cells`, `repeats` times."""

    def load_cells(cells, repeats=10, sep=",", **options):
        frame = pd.DataFrame({"x": list(cells) * repeats}, dtype=object)
        frame["other"] = frame.index % 7
        frame["y"] = np.where(frame.index % 11 < 5, "a", "b")
        return load_table(frame.to_csv(index=False, sep=sep), **options)

    return load_cells
