"""Exporting a model file."""

from pathlib import Path

from tuner.errors import InvalidInputError, Option
from tuner.model.export import export_model
from tuner.model.output_files import check_not_input, write_atomically
from tuner.spec.model import ExportFormat, ExportSpec

_FORMAT_BY_SUFFIX: dict[str, ExportFormat] = {
    "": "rules",
    ".txt": "rules",
    ".md": "rules",
    ".sql": "sql",
    ".py": "python",
    ".svg": "svg",
    ".dot": "dot",
    ".gv": "dot",
}


def export_file(model_path: Path, spec: ExportSpec) -> str:
    """Return the export of `model_path`, and write it to `spec.out` if that is set."""
    export_format = spec.format or _FORMAT_BY_SUFFIX.get(Path(spec.out or "").suffix.lower())
    if export_format is None:
        suffixes = ", ".join(filter(None, _FORMAT_BY_SUFFIX))
        raise InvalidInputError(
            t"unknown file extension in {Option('out', spec.out)}. "
            t"Use {suffixes}, or pass {Option('format')}."
        )
    text = export_model(
        model_path, export_format, probability_of=spec.probability_of, dialect=spec.dialect
    )
    if spec.out is not None:
        output_path = Path(spec.out).expanduser()
        check_not_input(output_path, inputs=[model_path])
        write_atomically(output_path, text, source=model_path)
    return text
