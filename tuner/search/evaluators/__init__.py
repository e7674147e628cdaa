"""Evaluators, which score parameter sets on the folds."""
