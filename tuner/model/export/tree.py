"""Dispatch the export of one tree to the generator of its format."""

from tuner.cart.base import CART
from tuner.cart.rules import RuleFormatter, get_node_predictions
from tuner.cart.splits import Array
from tuner.data.parsing.categories import normalize_category
from tuner.errors import InvalidInputError, Option, make_unknown_name_error
from tuner.model.export.decision_list import Program
from tuner.model.export.dot import generate_dot
from tuner.model.export.python import PythonGenerator
from tuner.model.export.sql import generate_sql
from tuner.spec.model import Dialect, ExportFormat
from tuner.visualization import render_tree_svg


def export_tree(
    estimator: CART, format: ExportFormat, caption: str, probability_of: object, dialect: Dialect
) -> str:
    if format == "rules":
        return (caption and f"{caption}\n\n") + RuleFormatter(estimator).format_tree()
    if format == "dot":
        return generate_dot(estimator, caption)
    if format == "svg":
        return render_tree_svg(estimator, caption=caption)
    program = Program.from_estimator(estimator, _get_node_outputs(estimator, probability_of))
    if format == "sql":
        return (caption and f"/* {caption} */\n") + generate_sql(program, dialect)
    by_name = hasattr(estimator, "feature_names_in_")
    return (caption and f"# {caption}\n") + PythonGenerator(program, by_name).generate_module()


def _get_node_outputs(tree: CART, probability_of: object) -> Array:
    """Return each node's prediction, or its probability for the class `probability_of`."""
    if probability_of is None:
        return get_node_predictions(tree)
    if not hasattr(tree, "classes_"):
        raise InvalidInputError(
            t"a regression tree has no probabilities. Omit {Option('probability_of')}."
        )
    labels, requested = [str(label) for label in tree.classes_], str(probability_of)
    for key in (str, normalize_category):
        if key(requested) in (keys := list(map(key, labels))):
            return tree.tree_.value[:, 0, keys.index(key(requested))]
    raise make_unknown_name_error("class", requested, labels, field="probability_of")
