"""Builds a study's splits, estimator and objective from a spec and a table, without storage."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator, is_classifier

from tuner.data.dataset import Dataset
from tuner.data.description import describe, format_entry
from tuner.data.loading import load_dataset
from tuner.data.paths import require_file
from tuner.errors import InvalidInputError, Option, make_unknown_name_error
from tuner.runner import Task
from tuner.search.duplicate_rows import find_duplicate_sets
from tuner.search.fingerprint import fingerprint_rows
from tuner.search.folds import FoldOptions, FoldPlan, plan_folds
from tuner.search.metrics import get_default_metric, infer_positive_class
from tuner.search.objective import Objective, make_objective
from tuner.search.rows import Rows
from tuner.search.space.default_space import create_default_space
from tuner.search.space.search_space import SearchSpace
from tuner.service.estimators import build_estimator, deduplicate_warnings, set_fixed_params
from tuner.service.examples import TARGET_COLUMN, load_example
from tuner.service.orchestrator import StudyOptions, define_study
from tuner.service.parameters import ParameterParser, to_toml_space
from tuner.service.reproducibility import get_code_versions
from tuner.service.search import SearchMethod
from tuner.spec.study import StudySpec, TuneSpec
from tuner.spec.study_file import read_study_file
from tuner.spec.validation import validate_spec
from tuner.storage import StudyDefinition
from tuner.trials import Params

_MAX_NAME_PREFIX_LENGTH = 30


def read_spec(source: str, flags: Mapping[str, Any]) -> TuneSpec:
    """Return the spec of `source`, the path of a study file or table, overridden by `flags`."""
    if Path(source).suffix.lower() == ".toml":
        return read_study_file(require_file(source), flags)
    return validate_spec(TuneSpec, {**flags, "data": source})


def load_table(spec: StudySpec) -> Dataset:
    if spec.example is None:
        return load_dataset(spec.data or "", spec, spec)
    columns = replace(spec, target=spec.target or TARGET_COLUMN)
    dataset = load_dataset(load_example(spec.example), columns, spec)
    return replace(dataset, source=spec.example)


@dataclass(frozen=True, eq=False)
class Plan:
    spec: StudySpec
    """With the default metric and space resolved, so that all workers use the same ones."""
    requested_spec: StudySpec
    dataset: Dataset
    splits: FoldPlan
    objective: Objective
    """Seeded, and on the training rows only."""
    queued: Sequence[Params]
    groups_duplicates: bool
    resolved_name: str | None = None
    """The study to create or resume, as set by `resolve_plan`."""
    resume_notes: tuple[str, ...] = ()

    @cached_property
    def test_rows(self) -> Rows | None:
        if not len(self.splits.test):
            return None
        return replace(get_all_rows(self.dataset), groups=self.splits.units).take(self.splits.test)

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        rows = self.test_rows
        test = "none" if rows is None else ", ".join(fingerprint_rows(rows).values())
        return self.objective.get_fingerprint() | {"test set": test}

    @cached_property
    def definition(self) -> StudyDefinition:
        words = re.findall(r"\w+", self.dataset.schema.target.casefold())
        # Include the strategy, so that unnamed runs with different strategies can be compared.
        strategy = [self.spec.strategy] * (self.spec.strategy != "tpe")
        prefix = "-".join(["_".join(words)[:_MAX_NAME_PREFIX_LENGTH] or "study", *strategy])
        options = StudyOptions(name=self.spec.name, name_prefix=prefix, seed=self.spec.seed)
        return define_study(self.objective, options, self.fingerprint)

    @property
    def name(self) -> str:
        return self.resolved_name or self.definition.default_name or self.spec.name or ""

    @property
    def notes(self) -> tuple[str, ...]:
        positive = self.objective.scoring.primary.pos_label
        if positive is None or self.spec.positive is not None:
            return self.splits.notes
        schema = self.dataset.schema
        label = schema.labels[schema.classes.index(positive)]
        return (*self.splits.notes, f"The positive class is {label!r}; --positive overrides it.")

    def format_description(self, width: int) -> list[str]:
        """Return the inferred options as lines of at most `width` characters."""
        n_train, n_test = len(self.splits.train), len(self.splits.test)
        entries = [
            ("Rows", f"{n_train:,} to tune on, {n_test:,} set aside as a test set"),
            ("Score", f"{self.objective.metric_name} over {self.splits.description}"),
            *(("Note", note) for note in (*self.notes, *self.resume_notes)),
            ("Study", self.name),
        ]
        lines = [line for heading, text in entries for line in format_entry(heading, text, width)]
        return describe(self.dataset, width) + lines

    def make_task(self) -> Task:
        method = SearchMethod(self.spec.strategy, self.spec.pruner, self.queued)
        return method.make_task(self.objective)


def make_plan(spec: StudySpec, dataset: Dataset, allow_import: Collection[str]) -> Plan:
    deduplicate_warnings()
    requested_spec = spec
    estimator = build_estimator(spec.estimator, dataset, allow_import)
    get_code_versions(estimator)  # Hashes the source files now, while they match the imported code.
    parser = ParameterParser(getattr(estimator, "named_steps", ()), dataset.schema)
    fixed_params = parser.parse_params(spec.params)
    set_fixed_params(estimator, fixed_params)
    classify = is_classifier(estimator)
    options = FoldOptions(
        folds=spec.folds,
        repeats=spec.repeats,
        validation_fraction=spec.validation_fraction,
        test_fraction=spec.test_fraction,
        seed=spec.seed,
    )
    originals = None
    if spec.group_duplicates is not False:
        force = bool(spec.group_duplicates)
        originals = find_duplicate_sets(dataset.features, dataset.target, force=force)
    splits = plan_folds(
        dataset.target,
        options,
        classify=classify,
        groups=dataset.groups,
        time=dataset.times,
        originals=originals,
    )
    train = get_all_rows(dataset).take(splits.train)
    queued = [parser.parse_params(params) for params in spec.settings]
    spec = replace(
        spec, scoring=spec.scoring or get_default_metric(dataset.target, classify=classify)
    )
    if spec.space is None and spec.strategy != "manual":
        spec = _add_default_space(spec, estimator, train, fixed_params)
    objective = make_objective(
        estimator,
        train.X,
        train.y,
        space=_build_space(spec, parser, queued, fixed_params),
        cv=splits.folds,
        scoring=spec.scoring,
        groups=None if splits.units is None else splits.units[splits.train],
        sample_weight=train.sample_weight,
        pos_label=_resolve_positive_class(spec, dataset) if classify else None,
    )
    objective = replace(objective, seed=spec.seed, compare_untuned=bool(spec.compare_untuned))
    return Plan(spec, requested_spec, dataset, splits, objective, queued, originals is not None)


def get_all_rows(dataset: Dataset) -> Rows:
    return Rows(dataset.features, dataset.target, dataset.weights, dataset.groups)


def _add_default_space(
    spec: StudySpec, estimator: BaseEstimator, train: Rows, fixed_params: Collection[str]
) -> StudySpec:
    try:
        space = create_default_space(
            estimator,
            train.X,
            train.y,
            sample_weight=train.sample_weight,
            plain=spec.plain,
            metric=spec.scoring,
        )
    except (ValueError, TypeError) as error:  # It fits the tree, with the fixed parameters.
        raise InvalidInputError(t"{error}") from error
    branches = tuple(
        {name: dimension for name, dimension in branch.items() if name not in fixed_params}
        for branch in space.branches
    )
    return replace(
        spec,
        space=to_toml_space(replace(space, branches=branches)),
        widen=spec.widen is not False,
        compare_untuned=spec.compare_untuned is not False,
    )


def _build_space(
    spec: StudySpec,
    parser: ParameterParser,
    queued: Sequence[Params],
    fixed_params: Collection[str],
) -> SearchSpace:
    if spec.space is not None:
        space = parser.parse_space(spec.space, widen=bool(spec.widen)).extend_with(queued)
    elif queued:
        space = SearchSpace.from_param_sets(queued)
    else:
        raise InvalidInputError(
            t"{Option('strategy', 'manual')} needs [[settings]] in a study file."
        )
    for name in space.dimensions.keys() - space.unsearched.keys():
        if name in fixed_params:
            raise InvalidInputError(f"{name} is both fixed and searched. Remove one.", name)
    return space


def _resolve_positive_class(spec: StudySpec, dataset: Dataset) -> object:
    if spec.positive is None:
        return infer_positive_class(dataset.target)
    labels = dataset.schema.labels
    if len(labels) != 2:
        raise InvalidInputError(t"{Option('positive')} needs 2 classes, not {len(labels)}.")
    folded_labels = [label.casefold() for label in labels]
    if spec.positive in labels:
        return dataset.schema.classes[labels.index(spec.positive)]
    if spec.positive.casefold() not in folded_labels:
        raise make_unknown_name_error("class", spec.positive, labels, "positive")
    return dataset.schema.classes[folded_labels.index(spec.positive.casefold())]
