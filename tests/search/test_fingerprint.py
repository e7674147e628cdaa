import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.feature_selection import SelectKBest, f_classif, f_regression
from sklearn.linear_model import Ridge
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import KFold

from tuner.search.fingerprint import compute_digest, describe_value

SCRIPT = """
import numpy as np, pandas as pd
from sklearn.linear_model import Ridge
from tuner.search.fingerprint import describe_value
class Plain:
    def __init__(self): self.names = {"a", "b", "c", "d"}
frame = pd.DataFrame({"x": [1.5, None], "town": ["Ås", None]})
print(describe_value([Ridge(random_state=np.random.RandomState(0)), lambda x: x, Plain(), frame]))
"""


def test_descriptions_are_the_same_in_another_process():
    def run_script():
        return subprocess.run(
            [sys.executable, "-c", SCRIPT], capture_output=True, check=True
        ).stdout

    assert run_script() == run_script()


def test_the_digest_of_a_table_never_changes():
    # Stored studies hold digests: if this one changes, they can no longer be resumed.
    frame = pd.DataFrame({"x": [1.5, None, 2.0], "town": ["Ås", None, "Oslo"]})
    assert compute_digest(frame, np.array([0, 1, 1])) == "913b5f272e679630"


def test_the_digest_is_independent_of_the_container_and_memory_layout():
    columns = {"x": [1.5, None], "town": ["Ås", None]}
    frame = pd.DataFrame(columns)
    assert (
        compute_digest(frame)
        == compute_digest(pl.DataFrame(columns))
        == compute_digest(frame.astype({"town": object}))
    )
    assert compute_digest(frame) == compute_digest(frame.set_axis([7, 3]).rename(columns=str.upper))
    matrix = np.array([[1.0, np.nan], [3.0, 4.0]])
    for equivalent in (np.asfortranarray(matrix), matrix.astype(">f8"), matrix.tolist()):
        assert compute_digest(equivalent) == compute_digest(matrix)
    assert compute_digest(np.array([np.nan])) == compute_digest(-np.array([np.nan]))
    assert compute_digest(sparse.csc_array(np.eye(3))) == compute_digest(
        sparse.csr_matrix(np.eye(3))
    )


def make_scaler(factor):
    return lambda x: x * factor


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.arange(5_000), np.where(np.arange(5_000) == 2_500, 0, np.arange(5_000))),
        (np.zeros((2, 3)), np.zeros((3, 2))),
        (np.array(["ab", "c"]), np.array(["a", "bc"])),
        (pd.DataFrame({"a": [1, 2]}), pd.DataFrame({"a": pd.Categorical([1, 2])})),
        (sparse.csr_array(np.eye(2)), sparse.csr_array(np.eye(2)[::-1])),
        (Ridge(alpha=1), Ridge(alpha=2)),
        (SelectKBest(f_classif), SelectKBest(f_regression)),
        (make_scorer(fbeta_score, beta=1), make_scorer(fbeta_score, beta=2)),
        (KFold(3), KFold(4)),
        (make_scaler(2), make_scaler(3)),
        (lambda x, power=1: x**power, lambda x, power=2: x**power),
        (partial(max, 1), partial(max, 2)),
        (1, 1.0),
    ],
)
def test_different_values_have_different_descriptions(first, second):
    assert describe_value(first) != describe_value(second)
