"""Tables that a study file can name, so that an example needs no download."""

import numpy as np
import pandas as pd

from tuner.spec.study import Example

TARGET_COLUMN = "target"

_GENERATED_ROW_COUNT = 2_000
_NOISE_COLUMN_COUNT = 8


def load_example(name: Example) -> pd.DataFrame:
    if name in ("xor", "diagonal"):
        return _generate_table(name)
    from sklearn import datasets

    options = {"scaled": False} if name == "diabetes" else {}
    bunch = getattr(datasets, f"load_{name}")(as_frame=True, **options)
    if "target_names" not in bunch:
        return bunch.frame
    return bunch.frame.assign(**{TARGET_COLUMN: np.asarray(bunch.target_names, str)[bunch.target]})


def _generate_table(name: str) -> pd.DataFrame:
    """Return a table whose classes are hard to separate with greedy, axis-parallel splits."""
    rng = np.random.default_rng(0)
    x1, x2, *noise = rng.normal(size=(2 + _NOISE_COLUMN_COUNT, _GENERATED_ROW_COUNT))
    if name == "xor":
        columns = {f"noise{number}": values for number, values in enumerate(noise, start=1)}
        return pd.DataFrame({"x1": x1, "x2": x2, **columns, TARGET_COLUMN: x1 * x2 > 0})
    # Make the principal axes of the points parallel and perpendicular to the class boundary.
    x1, x2 = x1 + x2 / 4, x1 - x2 / 4
    return pd.DataFrame({"x1": x1, "x2": x2, TARGET_COLUMN: x1 > x2})
