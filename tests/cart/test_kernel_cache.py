"""A damaged kernel cache costs one compilation, and never an error or a wrong result."""

import numba
import pytest

from tuner.cart.kernels.jit import kernel, on_compile


def add_one(value):
    return value + 1


def count_compilations(value=1):
    """Call `add_one` through a new dispatcher, which shares only the files with earlier ones."""
    compilations = []
    with on_compile(lambda: compilations.append(value)):
        assert kernel(add_one)(value) == value + 1
    return len(compilations)


def flip_bit(content, index):
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "flipped bit": lambda content: flip_bit(
        content, content.rindex(b".nbc") if b".nbc" in content else content.index(b"add_one")
    ),
}


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [count_compilations(), count_compilations()] == [1, 0]
    return tmp_path


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_damaged_file_is_recompiled_and_replaced(cache_directory, pattern, corruption):
    (path,) = cache_directory.rglob(pattern)
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert [count_compilations(), count_compilations()] == [1, 0]


def test_data_file_of_another_signature_is_not_loaded(cache_directory):
    assert count_compilations(0.5) == 1
    integer_path, float_path = sorted(cache_directory.rglob("*.nbc"))
    float_path.write_bytes(integer_path.read_bytes())
    assert [count_compilations(0.5), count_compilations(0.5)] == [1, 0]
