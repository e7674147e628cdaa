import doctest
import inspect
import re
from itertools import chain
from pkgutil import resolve_name

import pytest

import tuner
from docs.build_api import PAGE, PUBLIC_NAMES, build_page

PATHS = list(chain(*PUBLIC_NAMES.values()))


def test_the_page_is_current_and_lists_every_export():
    assert PAGE.read_text("utf-8") == build_page(), "run `make docs`"
    assert {f"tuner:{name}" for name in tuner.__all__} <= set(PATHS)


@pytest.mark.parametrize("path", PATHS)
def test_every_parameter_is_documented(path):
    documented = resolve_name(path)
    entries = re.findall(r"^(\*{0,2}\w+(?:, \w+)*)(?: : .*)?$", inspect.getdoc(documented), re.M)
    names = {name.lstrip("*") for entry in entries for name in entry.split(", ")}
    assert set(inspect.signature(documented).parameters) <= names


@pytest.mark.parametrize("path", PATHS)
def test_the_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(resolve_name(path), globs={}):
        runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0
