"""The model file: versioned JSON that holds an estimator, its schema and its provenance."""

import codecs
import json
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import sklearn
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_jsonable_python
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from tuner.data.paths import require_file
from tuner.data.schema import Schema
from tuner.errors import InvalidInputError
from tuner.family import deserialize_estimator, get_family
from tuner.model.output_files import check_replaceable, write_atomically
from tuner.model.schema_adapters import detach_schema
from tuner.model.schema_validation import validate_schema

_FORMAT = "tuner-model"
_VERSION = 2
"""Version 1 lists every training category, and has no `omitted_digests` or `fill_value`."""
_MAX_FILE_BYTES = 2 << 30


@dataclass(frozen=True)
class Provenance:
    """The study that produced a model. Fields are JSON keys; `setting` is the parameter set."""

    study: str | None = None
    study_id: str | None = None
    setting: dict[str, Any] = field(default_factory=dict)
    metric: str | None = None
    cv_score: float | None = None
    test_score: float | None = None


@dataclass(frozen=True)
class ModelFile:
    estimator: BaseEstimator
    """Fitted on parsed features. `load_model` attaches `schema`, so that it accepts raw rows."""
    schema: Schema | None = None
    provenance: Provenance = field(default_factory=Provenance)

    def to_bytes(self) -> bytes:
        try:
            self._validate()
            family = get_family(self.estimator)
            estimator, schema = family.prune_categories(self.estimator, self.schema)
            document = {
                "format": _FORMAT,
                "version": _VERSION,
                "scikit_learn": sklearn.__version__,
                "provenance": to_jsonable_python(
                    self.provenance, inf_nan_mode="null", fallback=_to_json_value
                ),
                "schema": schema and schema.to_document(),
                "estimator": family.serialize(estimator),
            }
            # One line for each key keeps the start of a large file readable.
            lines = [f'"{key}": {json.dumps(value)}' for key, value in document.items()]
        except NotFittedError as error:
            raise InvalidInputError("the estimator is not fitted. Call fit first.") from error
        except (TypeError, ValueError) as error:
            raise InvalidInputError(f"cannot save this estimator: {error}") from error
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode()

    @classmethod
    def from_bytes(
        cls, content: bytes, allow_import: Collection[str] = (), source: str = "the stored model"
    ) -> Self:
        document = _parse_document(content, source)
        try:
            model = cls(
                deserialize_estimator(document["estimator"], allow_import),
                TypeAdapter(Schema | None).validate_python(document["schema"]),
                TypeAdapter(Provenance).validate_python(document["provenance"]),
            )
            model._validate()
        except InvalidInputError:
            raise
        except ImportError as error:
            raise InvalidInputError(f"{source} needs a missing module: {error}.") from error
        except Exception as error:  # skops and scikit-learn raise many types on a damaged file.
            problem = f"{source} is damaged: {_format_load_error(error)}."
            if (sklearn_version := document.get("scikit_learn")) != sklearn.__version__:
                problem += f" Or it needs scikit-learn {sklearn_version!s:.20}, which wrote it."
            raise InvalidInputError(problem) from error
        return model

    @classmethod
    def read(cls, path: str | Path, allow_import: Collection[str] = ()) -> Self:
        file = require_file(path)
        with file.open("rb") as stream:
            # A table passed as `path` by mistake may be large, so do not read it.
            if b"{" not in stream.read(16) or file.stat().st_size > _MAX_FILE_BYTES:
                raise _make_format_error(str(path))
        return cls.from_bytes(file.read_bytes(), allow_import, source=str(path))

    def _validate(self) -> None:
        check_is_fitted(self.estimator)
        if self.schema is not None:
            validate_schema(self.estimator, self.schema)


def save_model(
    estimator: BaseEstimator,
    path: str | Path,
    *,
    schema: Schema | None = None,
    provenance: Provenance | None = None,
    overwrite: bool = False,
) -> None:
    """Write a fitted estimator to a model file.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator or pipeline, or a fitted search, whose `best_estimator_` is saved.
    path : str or Path
        The file to write. The write is atomic, and creates missing directories.
    schema : Schema, optional
        `Dataset.schema`, if `estimator` was fitted on that dataset's features.
    provenance : Provenance, optional
        The study and scores to record. By default, a search's best parameter set and score.
    overwrite : bool, default=False
        Replace a file that contains another study's model or is not a model file.

    Examples
    --------
    >>> from tuner import CARTClassifier, save_model
    >>> save_model(CARTClassifier().fit([[1], [3]], ["low", "high"]), "model.json")
    """
    provenance = provenance or Provenance(
        setting=getattr(estimator, "best_params_", {}),
        cv_score=getattr(estimator, "best_score_", None),
    )
    estimator, attached_schema = detach_schema(getattr(estimator, "best_estimator_", estimator))
    if not overwrite:
        check_replaceable(path, provenance.study, provenance.study_id)
    write_atomically(path, ModelFile(estimator, schema or attached_schema, provenance).to_bytes())


def load_model(path: str | Path, *, allow_import: Collection[str] = ()) -> BaseEstimator:
    """Read a fitted estimator from a model file.

    Parameters
    ----------
    path : str or Path
        A file that `save_model` or `tuner tune` wrote.
    allow_import : str or collection of str, default=()
        Trusted modules, besides scikit-learn, that the file may import. Importing runs code.

    Returns
    -------
    estimator
        If the file has a schema, it accepts raw rows and parses them as `tuner predict` does.

    Examples
    --------
    >>> from tuner import CARTClassifier, load_model, save_model
    >>> save_model(CARTClassifier().fit([[1], [3]], ["low", "high"]), "model.json")
    >>> load_model("model.json").predict([[0]]).tolist()
    ['low']
    """
    model = ModelFile.read(path, [allow_import] if isinstance(allow_import, str) else allow_import)
    if model.schema is None:
        return model.estimator
    return get_family(model.estimator).attach_schema(model.estimator, model.schema)


def _parse_document(content: bytes, source: str) -> dict[str, Any]:
    try:
        document = from_json(content.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        if _FORMAT.encode() in content[:100]:
            raise InvalidInputError(f"{source} is damaged or truncated: {error}.") from error
        raise _make_format_error(source) from error
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise _make_format_error(source)
    if document.get("version") not in range(1, _VERSION + 1):
        raise InvalidInputError(
            f"{source} has format version {document.get('version')!r}, and this tuner reads "
            f"versions 1 to {_VERSION}. Upgrade tuner."
        )
    return document


def _make_format_error(source: str) -> InvalidInputError:
    return InvalidInputError(f"{source} is not a tuner model. Pass a study's model.json.")


def _format_load_error(error: Exception) -> str:
    if isinstance(error, ValidationError):
        detail = error.errors()[0]
        return f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}"
    if isinstance(error, KeyError):
        return f"{error} is missing or unknown"
    return " ".join(str(error).split()).rstrip(".")[:200]


def _to_json_value(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else repr(value)
