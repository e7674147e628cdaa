import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest

import tuner
from tests.cart.datasets import CRITERIA, SPLITTERS, make_estimator, sample_dataset
from tuner.cart import CARTRegressor, on_compile, warm_up
from tuner.cart.maximal_tree import MaximalTree
from tuner.cart.training_data import PresortedData

SINGLE_KERNEL_SCRIPT = """
import numpy as np
from tuner.cart import on_compile
from tuner.cart.kernels.matrix import as_matrix, has_infinity

with on_compile(lambda: print("compiling")):
    assert has_infinity(as_matrix(np.array([[np.inf]])))
"""


def fail_on_compile():
    raise AssertionError("a kernel was compiled again")


def test_one_compilation_serves_every_type_layout_and_parameter(tmp_path):
    warm_up()
    numbers = np.random.default_rng(0).normal(size=(80, 6))
    read_only = np.abs(numbers)
    read_only.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + numbers.tobytes(), offset=1).reshape(80, 6)
    tables = [numbers.astype(dtype) for dtype in ("f2", "f4", ">f8", "i1", "i8", "?")]
    tables += [np.asfortranarray(numbers), numbers[::-1, ::2], numbers[:, :1], read_only, unaligned]
    with on_compile(fail_on_compile):
        for X in tables:
            for y in (read_only[:, 0], read_only.ravel()[:80], np.arange(80, dtype=np.int8)):
                CARTRegressor().fit(X, y, y).predict(X[:1])
        for criterion in CRITERIA:
            dataset = sample_dataset(np.random.default_rng(0), criterion, 80)
            for splitter in SPLITTERS:
                tree = dataset.fit(
                    make_estimator(criterion, splitter=splitter, max_leaf_nodes=np.int8(9))
                )
                pickle.loads(pickle.dumps(tree)).predict(dataset.X)
        # Workers get large arrays as read-only memory maps.
        table = PresortedData(tree, dataset.X, dataset.y, dataset.weights)
        joblib.dump((MaximalTree.build(tree, table), table), tmp_path / "shared")
        maximal_tree, table = joblib.load(tmp_path / "shared", mmap_mode="r")
        maximal_tree.fit_estimator(tree).predict(dataset.X)
        MaximalTree.build(tree, table, np.arange(50, dtype=np.int32), [1, 2])


@pytest.fixture
def package_directory(tmp_path):
    """A copy of the package whose `__pycache__` cannot be created, even by root."""
    package = tmp_path / "site" / "tuner"
    shutil.copytree(
        Path(tuner.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "cart" / "kernels" / "__pycache__").touch()
    return package


def run_kernel_script(package_directory, home):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA", "XDG"))}
    environment |= {"HOME": str(home), "PYTHONPATH": str(package_directory.parent)}
    command = [sys.executable, "-c", SINGLE_KERNEL_SCRIPT]
    return subprocess.check_output(
        command, env=environment, cwd=package_directory.parent, text=True
    ).strip()


def test_read_only_install_recompiles_only_when_a_kernel_changes(package_directory, tmp_path):
    assert run_kernel_script(package_directory, tmp_path / "home") == "compiling"
    assert run_kernel_script(package_directory, tmp_path / "home") == ""
    with (package_directory / "cart" / "kernels" / "heap.py").open("a") as source:
        source.write("# A change outside the kernel's own module.\n")
    assert run_kernel_script(package_directory, tmp_path / "home") == "compiling"


def test_kernels_run_without_a_writable_cache_directory(package_directory, tmp_path):
    (tmp_path / "file").touch()
    assert run_kernel_script(package_directory, tmp_path / "file") == "compiling"
