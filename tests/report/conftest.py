from types import SimpleNamespace

import pytest


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A stopped clock for the analyses with deadlines, so that machine load changes no result."""
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    for module in ("permutation_importance", "validation_curves"):
        monkeypatch.setattr(f"tuner.report.analysis.{module}.time", clock)
    return clock
