"""Applying a model file to a table in batches, so that memory does not grow with the row count."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tuner.data.cell_errors import CellErrors
from tuner.data.column import Floats, format_cells
from tuner.data.readers.formats import open_table
from tuner.data.readers.row_filters import find_empty_rows
from tuner.data.schema_reader import SchemaReader
from tuner.data.text_normalization import Header, format_count, format_names
from tuner.errors import InvalidInputError, Option, format_with_flags
from tuner.model.output_files import check_not_input
from tuner.model.predictor import Predictor, get_required_columns
from tuner.model.serialization import ModelFile
from tuner.model.streaming_metrics import ClassificationAccumulator, RegressionAccumulator
from tuner.model.writers import WriteBatch, format_escape_notes, make_text_writer, open_table_writer
from tuner.spec.model import PredictSpec
from tuner.spec.table import ReadSpec

_CELLS_PER_BATCH = 2_000_000
_MAX_BATCH_ROWS = 100_000
# The text of a rule takes about as much memory as this many other cells.
_CELLS_PER_RULE = 100


@dataclass(frozen=True)
class PredictionSummary:
    row_count: int
    scored_row_count: int
    scores: dict[str, float]
    notes: tuple[str, ...]
    output_path: str | None

    def format_lines(self) -> Iterator[str]:
        yield from (f"Note: {note}" for note in self.notes)
        destination = f" into {self.output_path}" if self.output_path else ""
        yield f"Predicted {format_count(self.row_count, 'row')}{destination}."
        if self.scores:
            scores = ", ".join(f"{name} {score:.4g}" for name, score in self.scores.items())
            yield f"On the {format_count(self.scored_row_count, 'row')} with a target: {scores}."


def predict_file(
    model_path: Path,
    data_path: Path,
    spec: PredictSpec,
    read_spec: ReadSpec,
    write_stdout: Callable[[bytes], object],
) -> PredictionSummary:
    """Write the predictions to `spec.out`, or with `write_stdout` if that is None."""
    model = ModelFile.read(model_path, spec.allow_import)
    job = _PredictionJob(model, data_path, spec, read_spec)
    if spec.out is None:
        return job.run(make_text_writer(write_stdout))
    output_path = Path(spec.out).expanduser()
    check_not_input(output_path, inputs=[model_path, data_path])
    with open_table_writer(output_path, source=data_path) as write_batch:
        return job.run(write_batch)


class _PredictionJob:
    def __init__(
        self, model: ModelFile, data_path: Path, spec: PredictSpec, read_spec: ReadSpec
    ) -> None:
        self._spec = spec
        expected_names = get_required_columns(model)
        if model.schema:
            # With its target and missing markers, the training table is located as in tuning.
            expected_names = [*expected_names, model.schema.target]
            read_spec = replace(read_spec, missing=(*model.schema.missing, *read_spec.missing))
        self._table = open_table(data_path, read_spec, expected_names)
        self._predictor = predictor = Predictor(model, self._table)
        self._reader = SchemaReader(predictor.schema, self._table, read_spec)
        self._passthrough_columns = list(
            dict.fromkeys(map(Header(self._table.names).require_column, spec.keep))
        )
        self._metrics = (
            ClassificationAccumulator() if predictor.is_classifier else RegressionAccumulator()
        )
        self._is_scoring = self._reader.target_column is not None
        self._notes: list[str] = []
        self._new_missing_counts: Counter[str] = Counter()
        self._unknown_class_count = 0
        if spec.probabilities and not predictor.has_probabilities:
            raise InvalidInputError(
                t"the model has no predict_proba. Omit {Option('probabilities')}."
            )
        if spec.rules and not predictor.has_rules:
            raise InvalidInputError(t"only a single tree has rules. Omit {Option('rules')}.")

    def run(self, write_batch: WriteBatch) -> PredictionSummary:
        row_count = empty_row_count = 0
        escaped_counts: Counter[str] = Counter()
        categories = self._reader.categories
        text_columns = {*categories, *self._passthrough_columns}
        batches = self._table.read_batches(self._compute_batch_size(), text_columns, categories)
        with CellErrors(self._table.format_row_location) as errors:
            for batch in batches:
                features = self._reader.read_features(batch, errors)
                if errors:
                    continue  # Parse the remaining batches only to report their invalid cells.
                escaped_counts += write_batch(self._predict_batch(batch, features))
                empty_row_count += int(find_empty_rows(batch).sum())
                row_count += len(batch)
        if empty_row_count and len(self._table.names) > 1:
            empty_rows = format_count(empty_row_count, "empty row")
            self._notes.append(f"{empty_rows} predicted too, to keep the output aligned.")
        notes = (
            *self._table.notes,
            *self._format_cell_notes(),
            *self._notes,
            *format_escape_notes(escaped_counts),
        )
        scored_row_count = self._metrics.row_count if self._is_scoring else 0
        scores = self._metrics.compute_scores() if scored_row_count else {}
        return PredictionSummary(row_count, scored_row_count, scores, notes, self._spec.out)

    def _compute_batch_size(self) -> int:
        width = len(self._table.names) + _CELLS_PER_RULE * self._spec.rules
        if self._predictor.is_classifier:
            width += len(self._predictor.labels)
        return min(_CELLS_PER_BATCH // width + 1, _MAX_BATCH_ROWS)

    def _predict_batch(self, batch: pd.DataFrame, features: pd.DataFrame) -> pd.DataFrame:
        """Return the output rows for `batch`, whose parsed columns are `features`."""
        predictor = self._predictor
        self._count_new_missing(features)
        predictions = predictor.predict(features)
        outputs: dict[str, Any] = {"prediction": predictions}
        probabilities = None
        if predictor.is_classifier:
            outputs["prediction"] = pd.Categorical.from_codes(predictions, predictor.labels)
            needs_roc_auc = self._is_scoring and len(predictor.labels) == 2
            if predictor.has_probabilities and (needs_roc_auc or self._spec.probabilities):
                probabilities = predictor.predict_proba(features)
        if self._spec.probabilities and probabilities is not None:
            names = (f"probability_{label}" for label in predictor.labels)
            outputs.update(zip(names, probabilities.T, strict=True))
        if self._spec.rules:
            outputs["rule"] = predictor.predict_rules(features)
        if self._is_scoring:
            self._update_metrics(batch, predictions, probabilities)
        passthrough = {
            self._choose_output_name(name, outputs): format_cells(batch[name]).array
            for name in self._passthrough_columns
        }
        return pd.DataFrame(passthrough | outputs, copy=False)

    def _choose_output_name(self, input_name: str, reserved_names: Collection[str]) -> str:
        """Prefix `input_name` with `input_` until it collides with no other output column."""
        name = input_name
        while name in reserved_names or (name != input_name and name in self._passthrough_columns):
            name = f"input_{name}"
        return name

    def _update_metrics(
        self, batch: pd.DataFrame, predictions: np.ndarray, probabilities: Floats | None
    ) -> None:
        try:
            target = self._reader.read_target(batch)
        except InvalidInputError as error:
            self._is_scoring = False
            self._notes.append(f"The file was not scored: {format_with_flags(error)}")
            return
        has_target = ~np.isnan(target)
        if self._predictor.is_classifier:
            self._unknown_class_count += int(np.count_nonzero(target == -1))
        if isinstance(self._metrics, RegressionAccumulator):
            self._metrics.add(target[has_target], predictions[has_target])
        else:
            probabilities = None if probabilities is None else probabilities[has_target]
            self._metrics.add(target[has_target], predictions[has_target], probabilities)

    def _count_new_missing(self, features: pd.DataFrame) -> None:
        for name in self._predictor.schema.complete:
            if missing_count := int(features[name].isna().sum()):
                self._new_missing_counts[name] += missing_count

    def _format_cell_notes(self) -> Iterator[str]:
        for name, counts in self._reader.unseen_counts.items():
            examples = format_names(
                [category for category, _ in counts.most_common() if category][:3]
            )
            rows = format_count(counts.total(), "row")
            yield f"Column {name!r}: {rows} with a category unseen in training, such as {examples}."
        for (name, category), count in self._reader.imputed_counts.items():
            cells = format_count(count, "missing cell")
            yield f"Column {name!r}: {cells} read as {category!r}, a category of the training data."
        if self._new_missing_counts:
            cells = format_count(self._new_missing_counts.total(), "missing cell")
            columns = format_names(self._new_missing_counts)
            yield f"{cells} in {columns}, which had none in training."
        for name, note in self._reader.notes.items():
            yield f"Column {name!r}: {note}"
        if self._unknown_class_count and self._is_scoring:
            rows = format_count(self._unknown_class_count, "row")
            classes = format_names(self._predictor.labels)
            yield f"{rows} scored as wrong, as the target is none of the classes {classes}."
