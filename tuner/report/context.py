"""The inputs of a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tuner.data.dataset import Dataset
from tuner.family import get_family
from tuner.report.analysis.history import TrialHistory
from tuner.report.formatting import ScoreFormatter
from tuner.search.metrics import infer_positive_class
from tuner.search.objective import Objective
from tuner.search.result import StudyResult
from tuner.search.rows import Rows, get_final_step
from tuner.trials import TrialRecord
from tuner.visualization.truncation import truncate_label

if TYPE_CHECKING:
    from tuner.families.generic import ModelReport


@dataclass(frozen=True, eq=False)
class ReportContext:
    result: StudyResult
    records: Sequence[TrialRecord]
    objective: Objective
    """The seeded objective on the training rows."""
    model: Any
    """The estimator with the chosen parameters, fitted on the training rows."""
    test: Rows | None = None
    """None while the study runs, and if it has no test set."""
    dataset: Dataset | None = None
    notes: Sequence[str] = ()
    """Notes in addition to those of `dataset`."""
    spec: str = ""
    """TOML that reproduces the study."""
    versions: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def history(self) -> TrialHistory:
        return TrialHistory(self.records)

    @cached_property
    def formatter(self) -> ScoreFormatter:
        return ScoreFormatter.from_result(self.result)

    @cached_property
    def positive_class(self) -> Any:
        """None unless the model is a binary classifier."""
        if len(getattr(self.model, "classes_", ())) != 2:
            return None
        pos_label = self.objective.scoring.primary.pos_label
        return infer_positive_class(self.objective.y) if pos_label is None else pos_label

    @cached_property
    def model_report(self) -> ModelReport:
        return get_family(get_final_step(self.model)[1]).create_report(self)

    def format_class(self, value: Any) -> str:
        """Return the class `value` as the data file spells it."""
        return truncate_label(self._class_labels.get(value, str(value)))

    @cached_property
    def _class_labels(self) -> dict[Any, str]:
        if self.dataset is None:
            return {}
        return dict(zip(self.dataset.schema.classes, self.dataset.schema.labels, strict=True))
