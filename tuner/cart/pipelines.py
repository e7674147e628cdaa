"""Extract the fitted tree from a search or a pipeline, for exports and plots."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from sklearn.pipeline import Pipeline

from tuner.cart.splits import Array


@dataclass(frozen=True)
class UnwrappedModel:
    """A model's final estimator, and the fitted transformers that precede it."""

    estimator: Any
    transformers: tuple[Any, ...]

    @property
    def caption(self) -> str:
        """The statement that accompanies conditions on transformed values, or an empty string."""
        if not self.transformers:
            return ""
        names = dict.fromkeys(type(transformer).__name__ for transformer in self.transformers)
        return f"Conditions refer to transformed values: the output of {', '.join(names)}."

    def accepts_input_names(self, names: Sequence[str]) -> bool:
        """Return whether the first transformer has one unnamed input column for each of `names`."""
        first = self.transformers[0]
        is_unnamed = not hasattr(first, "feature_names_in_")
        return is_unnamed and len(names) == getattr(first, "n_features_in_", None)

    def transform(self, X: Any) -> Any:
        for transformer in self.transformers:
            X = transformer.transform(X)
        return X

    def get_named_estimator(self, input_names: Sequence[str] | None = None) -> Any:
        """Return the estimator, with the transformers' output names as `feature_names_in_`.

        `input_names` names the first transformer's columns. Raises ValueError if a transformer
        does not name its output.
        """
        if not self.transformers or (
            input_names is None and hasattr(self.estimator, "feature_names_in_")
        ):
            return self.estimator
        names: Sequence[str] | Array | None = input_names
        for transformer in self.transformers:
            try:
                names = transformer.get_feature_names_out(names)
            except AttributeError as error:
                raise ValueError(
                    f"{type(transformer).__name__} does not name its output columns: {error}. "
                    "A FunctionTransformer needs feature_names_out."
                ) from error
        estimator = copy(self.estimator)
        estimator.feature_names_in_ = names
        return estimator


def unwrap_model(model: Any) -> UnwrappedModel:
    """Descend through fitted searches and pipelines, however nested, to the final estimator."""
    transformers = []
    while isinstance(model, Pipeline) or hasattr(model, "best_estimator_"):
        if isinstance(model, Pipeline):
            *leading_steps, model = (step for _, step in model.steps)
            transformers += [step for step in leading_steps if step not in (None, "passthrough")]
        else:
            model = model.best_estimator_
    return UnwrappedModel(model, tuple(transformers))
