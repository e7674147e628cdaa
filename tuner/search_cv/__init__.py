"""The scikit-learn interface: translates arguments for `tuner.service`, and results back."""

from tuner.search_cv.estimator import TunerSearchCV

__all__ = ["TunerSearchCV"]
