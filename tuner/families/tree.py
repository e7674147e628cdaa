"""The family of `CARTClassifier` and `CARTRegressor`."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, get_args

from tuner.cart import CARTClassifier, CARTRegressor
from tuner.cart.rules import RuleFormatter
from tuner.families.generic import ModelFamily, ModelReport
from tuner.spec.model import Dialect, ExportFormat
from tuner.visualization import render_tree_html

if TYPE_CHECKING:
    from tuner.cart.base import CART
    from tuner.data.schema import Schema
    from tuner.report.context import ReportContext
    from tuner.search.evaluators.base import EvaluationContext, Evaluator
    from tuner.search.rows import Rows
    from tuner.search.space.search_space import SearchSpace


class TreeFamily(ModelFamily):
    name = "tree"
    estimator_types = (CARTClassifier, CARTRegressor)
    is_safe_in_process = True
    document_types = ("CARTClassifier", "CARTRegressor")
    has_native_categories = True
    export_formats = get_args(ExportFormat)
    rules_type = RuleFormatter

    def create_default_space(
        self, estimator: Any, rows: Rows, *, plain: bool, metric: str
    ) -> SearchSpace:
        from tuner.search.space.default_space import create_tree_space

        return create_tree_space(estimator, rows, plain=plain, metric=metric)

    def create_evaluator(self, context: EvaluationContext, space: SearchSpace) -> Evaluator:
        from tuner.search.evaluators.tree_evaluator import TreeEvaluator

        if context.rows.passes_only_weights(context.estimator):
            return TreeEvaluator(context, space)
        return super().create_evaluator(context, space)

    def precompile(self) -> None:
        from tuner.cart.subtree_scoring import precompile_scoring

        precompile_scoring()

    def serialize(self, estimator: CART) -> dict[str, Any]:
        from tuner.model.tree_serialization import serialize_tree_estimator

        return serialize_tree_estimator(estimator)

    def deserialize(self, document: dict[str, Any], allow_import: Collection[str]) -> CART:
        from tuner.model.tree_serialization import deserialize_tree_estimator

        return deserialize_tree_estimator(document)

    def prune_categories(self, estimator: CART, schema: Schema | None) -> tuple[Any, Schema | None]:
        from tuner.model.category_pruning import prune_schema, prune_tree

        tree = prune_tree(estimator)
        if schema is None:
            return tree, None
        del tree.omitted_digests_  # The schema holds them.
        required = dict(zip((f.name for f in schema.features), tree.categories_, strict=True))
        return tree, prune_schema(schema, required)

    def attach_schema(self, estimator: CART, schema: Schema) -> Any:
        from tuner.model.schema_adapters import TunedCARTClassifier, TunedCARTRegressor

        is_classifier = isinstance(estimator, CARTClassifier)
        tree: Any = TunedCARTClassifier() if is_classifier else TunedCARTRegressor()
        vars(tree).update(vars(estimator), schema_=schema)
        return tree

    def export(
        self,
        estimator: CART,
        format: ExportFormat,
        caption: str,
        probability_of: object,
        dialect: Dialect,
    ) -> str:
        from tuner.model.export.tree import export_tree

        return export_tree(estimator, format, caption, probability_of, dialect)

    def render_html(self, estimator: CART) -> str:
        return render_tree_html(estimator) if hasattr(estimator, "tree_") else ""

    def create_report(self, context: ReportContext) -> ModelReport:
        from tuner.families.tree_report import TreeReport

        return TreeReport(context)
