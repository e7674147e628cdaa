"""Bayesian tuning of decision trees and scikit-learn estimators, built on Optuna."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `tuner --help` does not wait for scikit-learn and Numba.
_MODULES = {
    "CARTClassifier": "tuner.cart",
    "CARTRegressor": "tuner.cart",
    "TunerSearchCV": "tuner.search_cv",
    "export_model": "tuner.model",
    "load_model": "tuner.model",
    "make_objective": "tuner.search.objective",
    "optimize": "tuner.service.optimize",
    "plot_tree": "tuner.visualization.plot",
    "save_model": "tuner.model",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
