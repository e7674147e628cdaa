import pytest

from tuner.identity import find_fingerprint_differences

DIGEST = "0123456789abcdef"


@pytest.mark.parametrize(
    ("stored", "current", "is_same"),
    [
        (f"cost {DIGEST}", "cost(weight=2)", True),
        (f"make.<listcomp>.<lambda> {DIGEST}", "make.<lambda>", True),
        (f"cost {DIGEST}", "gain", False),
        (f"init=array {DIGEST}", f"init=array {DIGEST[::-1]}", False),
        ("accuracy", "accuracy, f1", False),
    ],
)
def test_version_1_ignores_only_the_digests_of_functions(stored, current, is_same):
    parts = {"metric": stored}, {"metric": current}
    assert (not find_fingerprint_differences(*parts, stored_as_version_1=True)) == is_same
    assert find_fingerprint_differences(*parts)
