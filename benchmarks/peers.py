"""Tables in the form that scikit-learn's tree needs."""

import numpy as np
import pandas as pd


def to_categorical(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))


def to_ordinal_codes(X: pd.DataFrame | np.ndarray) -> np.ndarray:
    """Encode text as ordinal codes, in the float32 that scikit-learn's tree converts to."""
    if isinstance(X, pd.DataFrame):
        categorical = to_categorical(X).select_dtypes("category")
        X = X.assign(**{name: column.cat.codes for name, column in categorical.items()})
    return np.asarray(X, np.float32)
