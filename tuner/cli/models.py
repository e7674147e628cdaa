"""The `predict` and `export` commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.console import stderr
from tuner.cli.flags import expand_spec_flags
from tuner.spec.model import ExportSpec, PredictSpec
from tuner.spec.table import ReadSpec

ModelArgument = Annotated[Path, typer.Argument(help="The model.json that tuning wrote.")]


@expand_spec_flags
def predict_table(
    model: ModelArgument,
    data: Annotated[Path, typer.Argument(help="A CSV, TSV, Parquet or Excel table.")],
    spec: PredictSpec,
    read_spec: ReadSpec,
) -> None:
    """Apply a saved model to a table: one prediction for each row."""
    from tuner.service.predict import predict_file

    summary = predict_file(model, data, spec, read_spec, sys.stdout.buffer.write)
    sys.stdout.flush()
    for line in summary.format_lines():
        stderr.print(line, soft_wrap=True)


@expand_spec_flags
def export_model(model: ModelArgument, spec: ExportSpec) -> None:
    """Write a saved tree as rules, SQL, Python, SVG or DOT."""
    from tuner.service.export import export_file

    text = export_file(model, spec)
    if spec.out is None:
        sys.stdout.buffer.write(text.encode())
    else:
        stderr.print(f"Wrote {spec.out}.", soft_wrap=True)
