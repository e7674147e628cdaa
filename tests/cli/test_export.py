import pytest
from typer.testing import CliRunner

from tests.model.datasets import fit_model, make_customers
from tuner import CARTClassifier, export_model
from tuner.cli.app import app
from tuner.errors import InvalidInputError


@pytest.fixture
def model(tmp_path):
    fit_model(CARTClassifier(max_depth=4), make_customers(), tmp_path / "model.json")
    return tmp_path / "model.json"


def run_export(*arguments):
    result = CliRunner().invoke(app, ["export", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("export_format", ["rules", "sql", "python", "svg", "dot"])
def test_the_command_matches_export_model(model, tmp_path, export_format):
    assert run_export(model, "--format", export_format, "--out", tmp_path / "tree") == ""
    written = (tmp_path / "tree").read_text(encoding="utf-8")
    assert (
        written
        == run_export(model, "--format", export_format)
        == export_model(model, export_format)
    )


@pytest.mark.parametrize("export_format", ["rules", "svg", "dot"])
def test_dates_are_shown_as_dates(model, export_format):
    assert "2024-0" in run_export(model, "--format", export_format)


def test_rules_are_the_default(model):
    assert run_export(model).startswith("  if ")


@pytest.mark.parametrize(
    ("name", "export_format"), [("t.sql", "sql"), ("t.py", "python"), ("t.SVG", "svg")]
)
def test_the_file_extension_sets_the_format(model, tmp_path, name, export_format):
    run_export(model, "--out", tmp_path / name)
    assert (tmp_path / name).read_text(encoding="utf-8") == export_model(model, export_format)


def test_the_model_is_never_replaced_by_its_export(model):
    with pytest.raises(InvalidInputError, match="would replace an input"):
        run_export(model, "--out", model, "--format", "rules")


def test_an_unknown_file_extension_is_rejected(model, tmp_path):
    with pytest.raises(InvalidInputError, match=r"\.svg.*pass format"):
        run_export(model, "--out", tmp_path / "tree.png")
    assert not (tmp_path / "tree.png").exists()
