import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from rich.cells import cell_len

from tests.cli.commands import ROOT
from tests.report.examples import BEST, RESULT, make_result
from tuner.report.summary import format_summary
from tuner.search.result import Edge, HoldoutScore

OUTPUTS = [Path("out", name) for name in ("model.json", "trials.csv", "report.html")]


def test_summary_lists_the_chosen_model_and_the_baselines():
    rows = [" ".join(line.split()) for line in format_summary(RESULT, OUTPUTS).splitlines()]
    assert "Parameters max_depth=6, shrinkage=31.42" in rows
    assert "tuned tree 0.850 ± 0.020 0.810 0.760 to 0.860" in rows
    assert "untuned tree 0.700 0.690 0.620 to 0.750" in rows
    assert "constant guess 0.500 0.500" in rows
    assert rows[-1] == str(OUTPUTS[-1])


def test_longest_summary_fits_80_by_24():
    params = {f"a_step__a_long_parameter_{index}": 1 / 3 for index in range(40)}
    best = replace(BEST, setting=params, cv_score=-1.2345e11, standard_error=4.5e9)
    result = make_result(
        study="s" * 500,
        metric="neg_root_mean_squared_log_error",
        best=best,
        chosen=best,
        simplest=replace(best, leaves=2.0),
        test=HoldoutScore(-1.3e11, -1.4e11, -1.2e11),
        n_failed=5,
        edges=tuple(Edge(name, 1, "low") for name in params),
        refit_on_all_rows=True,
    )
    lines = format_summary(result, OUTPUTS).splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert any(line.endswith("1.2e+11 to 1.4e+11") for line in lines)


def test_a_wide_table_truncates_names_and_keeps_every_score():
    best = replace(BEST, cv_score=1.2345e111, standard_error=4.567e109)
    test = HoldoutScore(-1.333e111, -1.444e111, -1.222e111)
    result = make_result(metric="[bold]" + "指标" * 20, best=best, chosen=best, test=test)
    lines = format_summary(result, OUTPUTS).splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert any(line.startswith("[bold]") for line in lines)
    (row,) = (" ".join(line.split()) for line in lines if line.startswith("tuned"))
    assert row.endswith("± 4.567e+109 -1.333e+111 -1.444e+111 to -1.222e+111")


def test_an_unfinished_study_has_no_test_column():
    text = format_summary(make_result(finished=False, ending=None, test=None), OUTPUTS)
    assert "100 trials so far" in text
    assert "interval" not in text


def test_control_characters_are_escaped():
    best = replace(BEST, setting={"kind": "\x1b[2J"})
    text = format_summary(make_result(study="a\x1b[31m\nb", chosen=best), [Path("\x07")])
    assert all(line.isprintable() for line in text.split("\n"))


def test_summary_imports_no_numerical_library():
    code = "import sys, tuner.report.summary; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
