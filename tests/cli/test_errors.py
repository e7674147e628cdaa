"""One error has Python's spelling of an option in Python, and the flag on the command line."""

from pathlib import Path

import pytest

from tests.cli.commands import run_tuner
from tuner import CARTClassifier, TunerSearchCV, optimize
from tuner.errors import ConflictError, InvalidInputError, NotFoundError
from tuner.service.control import stop_study
from tuner.service.studies import prepare_study, tune_study
from tuner.storage import Store

pytestmark = pytest.mark.usefixtures("loans")


def tune_from_python(**options):
    tune_study(*prepare_study("loans.csv", {"target": "repaid", **options}, ()))


def tune_from_command_line(*flags):
    return run_tuner("tune", "loans.csv", "--target", "repaid", *flags).get_error_line()


def test_an_invalid_option_is_spelled_for_each_front_end():
    with pytest.raises(InvalidInputError) as raised:
        tune_from_python(trial_timeout="soon")
    assert (type(raised.value), raised.value.field) == (InvalidInputError, "trial_timeout")
    assert str(raised.value).startswith("trial_timeout='soon' is not a duration.")
    line = tune_from_command_line("--trial-timeout", "soon")
    assert line.startswith("error: --trial-timeout soon is not a duration.")


def test_an_existing_file_is_a_conflict():
    Path("trials.csv").write_text("patient,dose\n")
    with pytest.raises(ConflictError) as raised:
        tune_from_python(out=".")
    assert raised.value.field == "out"
    assert str(raised.value).endswith("Pass another out, or overwrite=True.")
    assert tune_from_command_line("--out", ".").endswith("Pass another --out, or --overwrite.")


def test_an_unknown_study_is_not_found():
    Store("tuner.db").close()
    with pytest.raises(NotFoundError, match="'absent'"):
        stop_study("tuner.db", "absent")
    assert "'absent'" in run_tuner("stop", "absent").get_error_line()


def test_the_python_api_names_the_invalid_argument():
    with pytest.raises(InvalidInputError) as raised:
        optimize(lambda trial: 0.0, random_state=-1)
    assert raised.value.field == "random_state"
    with pytest.raises(InvalidInputError, match="select='worst'") as raised:
        TunerSearchCV(CARTClassifier(), select="worst").fit([[0], [1]], [0, 1])
    assert raised.value.field == "select"
