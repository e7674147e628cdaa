"""The model-family interface. Its defaults serve any estimator, which each trial refits."""

import base64
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sklearn.pipeline import Pipeline

from tuner.errors import InvalidInputError

if TYPE_CHECKING:
    from tuner.cart.rules import RuleFormatter
    from tuner.data.schema import Schema
    from tuner.report.analysis.stability import SplitAgreement
    from tuner.report.context import ReportContext
    from tuner.report.rendering import Section
    from tuner.search.evaluators.base import EvaluationContext, Evaluator
    from tuner.search.rows import Rows
    from tuner.search.space.search_space import SearchSpace
    from tuner.spec.model import Dialect, ExportFormat


class ModelFamily:
    """All behaviour that depends on an estimator's type. Subclasses override what differs."""

    name = "estimator"
    """The value of `estimator` in a study file, and the noun in summaries."""
    estimator_types: tuple[type, ...] = ()
    """The first two are the classifier and the regressor that `name` selects."""
    is_safe_in_process = False
    """Whether `fit` is known not to crash or hang the calling process."""
    document_types: tuple[str, ...] = ()
    """The values of "type" that an overridden `serialize` writes."""
    has_native_categories = False
    """Whether a fitted estimator has `categories_`: an array or None for each feature."""
    export_formats: tuple[ExportFormat, ...] = ()
    rules_type: type[RuleFormatter] | None = None
    """Describes the leaves that the estimator's `apply` returns."""

    def create_default_space(
        self, estimator: Any, rows: Rows, *, plain: bool, metric: str
    ) -> SearchSpace:
        """Return the default space of `estimator`, which may be a Pipeline."""
        from tuner.search.rows import get_final_step

        name = type(get_final_step(estimator)[1]).__name__
        raise InvalidInputError(
            f"only CART trees have a built-in space. Give a space for {name}.", field="space"
        )

    def create_evaluator(self, context: EvaluationContext, space: SearchSpace) -> Evaluator:
        from tuner.search.evaluators.base import RefitEvaluator

        return RefitEvaluator(context)

    def precompile(self) -> None:
        """Compile or load the evaluator's kernels."""

    def serialize(self, estimator: Any) -> dict[str, Any]:
        """Return the model file's "estimator" document."""
        from tuner.model.skops_io import serialize_with_skops

        archive = base64.b64encode(serialize_with_skops(estimator)).decode()
        return {"type": "skops", "archive": archive}

    def deserialize(self, document: dict[str, Any], allow_import: Collection[str]) -> Any:
        from tuner.model.skops_io import deserialize_with_skops

        return deserialize_with_skops(base64.b64decode(document["archive"]), allow_import)

    def prune_categories(self, estimator: Any, schema: Schema | None) -> tuple[Any, Schema | None]:
        """Return copies of the fitted `estimator` and its `schema` without unused categories."""
        from tuner.model.category_pruning import prune_one_hot_step, prune_schema

        if schema is None:
            return estimator, None
        estimator, required = prune_one_hot_step(estimator)
        return estimator, prune_schema(schema, required)

    def attach_schema(self, estimator: Any, schema: Schema) -> Any:
        """Return an estimator that parses raw frames by `schema` before it predicts."""
        from tuner.model.schema_adapters import RowReader

        return Pipeline([("read", RowReader(schema)), ("model", estimator)])

    def export(
        self,
        estimator: Any,
        format: ExportFormat,
        caption: str,
        probability_of: object,
        dialect: Dialect,
    ) -> str:
        """Return `estimator` in one of `export_formats`. `caption` describes its transformers."""
        raise NotImplementedError

    def render_html(self, estimator: Any) -> str:
        """Return the fragment that a notebook shows for `estimator`, which may be unfitted."""
        return ""

    def create_report(self, context: ReportContext) -> ModelReport:
        return ModelReport(context)


@dataclass(frozen=True)
class ModelReport:
    """A family's parts of the report on `context.model`, which may be a Pipeline."""

    context: ReportContext

    def render_sections(self) -> list[Section]:
        """Return the sections that follow the verdict."""
        return []

    def render_dashboard(self) -> tuple[str, list[str]] | None:
        """Return the model as SVG and as lines of text."""
        return None

    def compare_splits(self, fold_models: list[Any]) -> list[SplitAgreement]:
        """Return the model's top splits, each with its agreement among `fold_models`."""
        return []

    def estimate_fit_seconds(self) -> float | None:
        """Return the duration of a fit on one fold, or None to use the trials' durations."""
        return None

    def find_used_columns(self) -> list[int] | None:
        """Return the indices of the columns in use, most important first, or None if unknown."""
        return None

    def prepare_scoring(self, rows: Rows) -> tuple[Any, Any, Rows]:
        """Return the model, the scorer and `rows` in the form that is fastest to score."""
        return self.context.model, self.context.objective.scorer, rows
