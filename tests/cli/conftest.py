import numpy as np
import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TUNER_STORAGE", raising=False)


@pytest.fixture
def loans():
    """Write loans.csv, with numbers, text, missing values and a noisy target."""
    rng, row_count = np.random.default_rng(0), 400
    table = pd.DataFrame(
        {
            "age": rng.integers(18, 80, row_count),
            "income": rng.normal(50, 15, row_count).round(2),
            "region": rng.choice(["north", "south", "east"], row_count),
        }
    )
    risk = (table.income < 45) * 2.0 + (table.region == "east") + rng.normal(0, 0.8, row_count)
    table["repaid"] = np.where(risk > 1.5, "no", "yes")
    table.loc[::17, "income"] = np.nan
    table.to_csv("loans.csv", index=False)
    return table
