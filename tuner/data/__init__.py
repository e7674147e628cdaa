"""Reading tables, inferring column types, and the checks before tuning.

A `TableReader` locates a table in a file and yields its data rows, for tuning and prediction alike.
`parsing` converts the cells of a `RawColumn`. `load_dataset` infers a `Schema` and builds a
`Dataset`; `SchemaReader` reads later tables by that schema.
"""

from tuner.data.dataset import Column, Dataset
from tuner.data.description import describe
from tuner.data.loading import load_dataset
from tuner.data.schema import Field, Schema

__all__ = ["Column", "Dataset", "Field", "Schema", "describe", "load_dataset"]
