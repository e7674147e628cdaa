"""The terminal summary. It imports no numerical library, so a finished study prints quickly."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tuner.errors import escape_control_characters
from tuner.report import assessment
from tuner.report.formatting import FLAG_PATTERN, ScoreFormatter, format_count, format_params
from tuner.search.result import StudyResult

_WIDTH, _HEIGHT, _HEADING_WIDTH = 80, 24, 12


def format_summary(result: StudyResult, outputs: Sequence[Path]) -> str:
    """Return at most 24 lines of 80 columns. Paths in `outputs` stay whole, and may be wider."""
    chosen = result.chosen
    selection = "best" if chosen.number == result.best.number else "simplest near the best"
    size = f", about {format_count(chosen.leaves, 'leaf', 'leaves')}" if chosen.leaves else ""
    lines = [
        *_wrap_entry("Study", f"{result.study}: {assessment.describe_trials(result)}", 2),
        *_wrap_entry("Chosen", f"trial {chosen.number} (the {selection}){size}", 1),
        *_wrap_entry("Parameters", format_params(chosen.setting), 3),
        "",
        *_format_score_table(result),
        "",
        *_wrap_entry("Verdict", assessment.describe_optimism(result), 2),
    ]
    for failure in assessment.describe_baseline_failures(result):
        lines += _wrap_entry("Baseline", failure, 2)
    footer = [
        ("" if index else "Saved").ljust(_HEADING_WIDTH) + escape_control_characters(str(path))
        for index, path in enumerate(outputs)
    ]
    if outputs and result.refit_on_all_rows:
        footer += _wrap_entry("", "The model was refitted on all rows after it was tested.", 1)
    for index, step in enumerate(assessment.suggest_next_steps(result)):
        entry = _wrap_entry("" if index else "Next", step, 3)
        if len(lines) + len(entry) + len(footer) <= _HEIGHT:
            lines += entry
    return "\n".join(lines + footer)


def _format_score_table(result: StudyResult) -> list[str]:
    formatter = ScoreFormatter.from_result(result)
    chosen, *baselines = assessment.format_score_rows(result)
    metric = escape_control_characters(formatter.name)
    titles = ("test", "95% interval") if chosen.test else ("", "")
    header = assessment.ScoreRow(metric, "cross-validated", *titles)
    standard_error = formatter.format_difference(result.chosen.standard_error)
    # In a table that is too wide, rich narrows only the column of names.
    score_columns = (Column(no_wrap=True) for _ in range(3))
    table = Table.grid(Column(max_width=24), *score_columns, padding=(0, 3))
    for row in header, chosen._replace(cv=f"{chosen.cv} ± {standard_error}"), *baselines:
        table.add_row(*(Text(cell, no_wrap=True) for cell in row))
    rendered = Console(width=_WIDTH).render_lines(table)
    lines = ["".join(segment.text for segment in line).rstrip() for line in rendered]
    return lines + ["(lower is better)"] * (formatter.sign < 0)


def _wrap_entry(heading: str, text: str, max_lines: int) -> list[str]:
    """Wrap `text` beside `heading`, without a line break between a flag and its value."""
    lines = textwrap.wrap(
        FLAG_PATTERN.sub(lambda flag: flag[0].replace(" ", "\0"), escape_control_characters(text)),
        _WIDTH,
        initial_indent=heading.ljust(_HEADING_WIDTH),
        subsequent_indent=" " * _HEADING_WIDTH,
        break_on_hyphens=False,
        max_lines=max_lines,
        placeholder=" ...",
    )
    return [line.replace("\0", " ") for line in lines]
