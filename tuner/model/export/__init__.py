"""Export a fitted tree to formats that run or display without tuner."""

from pathlib import Path
from typing import get_args

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from tuner.cart.pipelines import unwrap_model
from tuner.errors import InvalidInputError, Option, make_unknown_name_error
from tuner.family import get_families, get_family
from tuner.model.schema_adapters import detach_schema
from tuner.model.serialization import load_model
from tuner.spec.model import Dialect, ExportFormat


def export_model(
    model: BaseEstimator | str | Path,
    format: ExportFormat = "rules",
    *,
    probability_of: str | float | None = None,
    dialect: Dialect = "postgresql",
) -> str:
    """Return a tree as readable rules, a SQL expression, a Python function, Graphviz DOT or SVG.

    Parameters
    ----------
    model : estimator, str or Path
        A fitted tree, a pipeline or search that ends in one, or the path of its model file. The
        export of a pipeline refers to the transformers' output columns.
    format : {"rules", "sql", "python", "dot", "svg"}, default="rules"
        The output format.
    probability_of : str, number or bool, optional
        Make the SQL or Python return this class's probability instead of the predicted class.
    dialect : {"postgresql", "sqlite", "duckdb"}, default="postgresql"
        The database that runs the SQL. The default also runs on SQLite.

    Returns
    -------
    str
        The exported text.

    Examples
    --------
    >>> from tuner import CARTClassifier, export_model
    >>> namespace = {}
    >>> exec(export_model(CARTClassifier().fit([[1], [3]], ["low", "high"]), "python"), namespace)
    >>> namespace["predict"]([0])
    'low'
    """
    for name, value, choices in ("format", format, ExportFormat), ("dialect", dialect, Dialect):
        if value not in get_args(choices):
            raise make_unknown_name_error(name, value, get_args(choices), field=name)
    if probability_of is not None and format not in ("sql", "python"):
        raise InvalidInputError(
            t"only the sql and python formats support {Option('probability_of')}."
        )
    estimator, schema = detach_schema(load_model(model) if isinstance(model, str | Path) else model)
    unwrapped = unwrap_model(estimator)
    family = get_family(unwrapped.estimator)
    if format not in family.export_formats:
        types = (t for f in get_families() if format in f.export_formats for t in f.estimator_types)
        names = ", ".join(f"a {estimator_type.__name__}" for estimator_type in types)
        raise InvalidInputError(
            f"only {names} or a pipeline that ends in one can be exported, "
            f"not {type(unwrapped.estimator).__name__}. Use tuner predict or load_model."
        )
    check_is_fitted(unwrapped.estimator)
    input_names = [field.name for field in schema.features] if schema else None
    try:
        named_estimator = unwrapped.get_named_estimator(input_names)
    except ValueError as error:
        raise InvalidInputError(t"cannot export this pipeline: {error}") from error
    return family.export(named_estimator, format, unwrapped.caption, probability_of, dialect)
