"""Prevents code that computes different scores from adding trials to a study.

Comparing version numbers would reject every upgrade and miss every local edit. Instead, code that
differs from that of the study's first worker must reproduce a sample of the recorded trials.
"""

import platform
import sys
from collections.abc import Mapping
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from optuna.trial import TrialState
from sklearn.base import BaseEstimator

import tuner
from tuner.errors import ConflictError, Option
from tuner.search.fingerprint import compute_digest
from tuner.search.objective import Objective
from tuner.service.orchestrator import rescore_study
from tuner.storage import Store, StoredStudy, StudyDefinition
from tuner.storage.identity import StudyIdentity

_SCORED_BY_KEY = "tuner:scored_by"
_LIBRARIES = ("scikit-learn", "optuna", "numpy", "scipy", "numba", "pandas")


def get_code_versions(estimator: BaseEstimator) -> dict[str, str]:
    """Return the version of each package that the scores of `estimator` depend on."""
    versions = {"python": platform.python_version(), "tuner": _get_tuner_version()}
    versions |= {name: version(name) for name in _LIBRARIES}
    for part in (estimator, *estimator.get_params().values()):
        module = type(part).__module__
        package = module.partition(".")[0]
        if hasattr(part, "fit") and package not in ("sklearn", "tuner"):
            release = getattr(sys.modules[package], "__version__", "")
            versions[package] = f"{release}+{_hash_files(Path(sys.modules[module].__file__ or ''))}"
    return versions


def find_code_change(
    store: Store, definition: StudyDefinition, objective: Objective, stored: StudyIdentity
) -> str | None:
    """Describe a score of `stored` that this code does not reproduce, or return None."""
    current = get_code_versions(objective.estimator)
    # Another package's version covers only the module of the estimator's class.
    has_third_party_code = not current.keys() <= {"python", "tuner", *_LIBRARIES}
    if not has_third_party_code and _is_verified(stored.system_attrs, current):
        return None
    change = rescore_study(store, definition, objective, stored)
    if change is None and stored.has_complete_trial(store.database):
        stored.set_system_attrs(store.database, {_make_verified_key(current): True})
    return change


def require_same_scores(study: StoredStudy, objective: Objective) -> None:
    """Raise `ConflictError` unless this code wrote the study's scores, or reproduces them."""
    current = get_code_versions(objective.estimator)
    original = study.set_default_system_attr(_SCORED_BY_KEY, current)
    if original == current or _is_verified(study.get_system_attrs(), current):
        return
    differences = ", ".join(
        f"{name} {current.get(name)} (the study has {original.get(name)})"
        for name in original | current
        if current.get(name) != original.get(name)
    )
    records = study.get_records()
    if not any(record.outcome.state is TrialState.COMPLETE for record in records):
        if study.get_status().workers:
            raise ConflictError(
                f"study {study.name!r} is running with other code: {differences}. "
                "Retry when it has a complete trial to compare scores with."
            )
        study.set_system_attrs({_SCORED_BY_KEY: current})
    elif change := objective.find_score_change(records):
        raise ConflictError(
            t"this code does not reproduce study {study.name!r}: {change}. It uses {differences}. "
            t"Install the study's versions, or start a new study with {Option('name')}."
        )
    else:
        study.set_system_attrs({_make_verified_key(current): True})


def _is_verified(system_attrs: Mapping[str, object], current: Mapping[str, str]) -> bool:
    return (
        system_attrs.get(_SCORED_BY_KEY) == current or _make_verified_key(current) in system_attrs
    )


def _make_verified_key(current: Mapping[str, str]) -> str:
    return f"tuner:verified:{compute_digest(repr(sorted(current.items())))}"


@cache
def _get_tuner_version() -> str:
    """Return the release number and a digest of the source files that compute scores."""
    package_directory = Path(tuner.__file__).parent
    sources = sorted(
        path for part in ("cart", "search") for path in (package_directory / part).rglob("*.py")
    )
    try:
        release = version("tuner")
    except PackageNotFoundError:  # Run from a checkout that is not installed.
        release = "0"
    return f"{release}+{_hash_files(*sources)}"


@cache
def _hash_files(*sources: Path) -> str:
    """Return a digest of `sources`. It is cached, because imported code does not change."""
    return compute_digest(*(path.read_text("utf-8", "replace") for path in sources))[:8]
