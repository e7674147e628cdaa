"""Match categorical choices read from the database with the objective's own objects.

Samplers compare past and current choices with `==`. A list, dict or label that came from JSON is
therefore given a subclass that equals any object with the same JSON form.
"""

import operator
from collections.abc import Sequence
from typing import Any

from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial

from tuner.errors import InvalidInputError
from tuner.storage.trials.choices import CHOICE_ATTRIBUTES, create_categorical, encode_choice


class _StoredChoice:
    def __eq__(self, other: object) -> bool:
        return bool(encode_choice(self) == encode_choice(other))

    def __ne__(self, other: object) -> bool:
        return not self == other


class _StoredList(_StoredChoice, list[Any]): ...


class _StoredDict(_StoredChoice, dict[Any, Any]): ...


class _StoredLabel(_StoredChoice, str):
    __hash__ = str.__hash__


def _wrap_choice(choice: Any) -> Any:
    if type(choice) is str:
        is_label = choice.startswith("<") and choice.endswith(">")
        return _StoredLabel(choice) if is_label else choice
    if type(choice) is list:
        return _StoredList(choice)
    return _StoredDict(choice) if type(choice) is dict else choice


def wrap_stored_choices(trial: FrozenTrial) -> FrozenTrial:
    """Make the choices in `trial` equal to the objects that they were stored from, in place."""
    for name, distribution in trial.distributions.items():
        if type(distribution) is CategoricalDistribution:
            choices = list(map(_wrap_choice, distribution.choices))
            if any(map(operator.is_not, choices, distribution.choices, strict=True)):
                trial.distributions[name] = create_categorical(choices)
                trial.params[name] = _wrap_choice(trial.params[name])
    for key in CHOICE_ATTRIBUTES if trial.system_attrs else ():
        if isinstance(params := trial.system_attrs.get(key), dict):
            trial.system_attrs[key] = {name: _wrap_choice(value) for name, value in params.items()}
    return trial


def validate_choices(name: str, choices: Sequence[Any]) -> None:
    """Raise if two different choices have one JSON form, since a resume would confuse them."""
    first_by_form: dict[str, Any] = {}
    for choice in choices:
        form = repr(encode_choice(choice))
        if (first := first_by_form.setdefault(form, choice)) is not choice and first != choice:
            raise InvalidInputError(
                f"parameter {name!r} has two choices that are both stored as {form}. "
                "Suggest a string, and look up the object by it."
            )
