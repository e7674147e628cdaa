"""Trials in Optuna's tables."""
