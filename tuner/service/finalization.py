"""Selects a study's final trial, refits and tests it, and builds the output files."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import pandas as pd
from optuna.trial import TrialState
from pydantic import TypeAdapter

from tuner.errors import StorageError
from tuner.model import ModelFile, Provenance
from tuner.model.output_files import format_csv
from tuner.report.context import ReportContext
from tuner.search.holdout import score_baselines, score_holdout
from tuner.search.result import StudyResult
from tuner.search.selection import select_trials
from tuner.search.strategies.range_expansion import find_edges
from tuner.service.estimators import add_fill_values, to_serializable
from tuner.service.parameters import to_toml_value
from tuner.service.plan import Plan, get_all_rows
from tuner.service.plan_repository import load_plan
from tuner.service.reproducibility import get_code_versions
from tuner.spec.study_file import to_toml
from tuner.storage import StoredStudy
from tuner.trials import TrialRecord

MODEL_FILE, TRIALS_FILE, REPORT_FILE = _OUTPUT_FILES = ("model.json", "trials.csv", "report.html")
TRIALS_HEADER_PREFIX = "number,state,cv_score,"
_RESULT_BLOB = "result"
_RESULT_VERSION = 1


@dataclass(frozen=True)
class StudyOutputs:
    result: StudyResult
    files: Mapping[str, bytes]

    def to_blobs(self) -> dict[str, bytes]:
        document = {"version": _RESULT_VERSION, "result": asdict(self.result)}
        return {_RESULT_BLOB: json.dumps(document).encode(), **self.files}

    @classmethod
    def from_study(cls, study: StoredStudy) -> Self | None:
        """Read the stored outputs. Return None if `study` is unfinished or is being reopened."""
        blobs = {
            name: blob for name in (_RESULT_BLOB, *_OUTPUT_FILES) if (blob := study.get_blob(name))
        }
        if len(blobs) <= len(_OUTPUT_FILES):
            return None
        document = json.loads(blobs.pop(_RESULT_BLOB))
        if document["version"] > _RESULT_VERSION:
            raise StorageError("the study was finalized by a newer tuner. Upgrade tuner.")
        return cls(TypeAdapter(StudyResult).validate_python(document["result"]), blobs)


@dataclass(frozen=True)
class Finalizer:
    """The callback with which the last worker of a study computes the blobs to store."""

    allow_import: tuple[str, ...]

    def __call__(self, study: StoredStudy) -> dict[str, bytes]:
        return finalize_study(study, load_plan(study, self.allow_import), finished=True).to_blobs()


def finalize_study(study: StoredStudy, plan: Plan, *, finished: bool) -> StudyOutputs:
    """Build the outputs from the trials so far. Use the test set only if `finished`."""
    # Matplotlib and the dashboard are slow to import, and most processes never finalize a study.
    from tuner.report.dashboard import attach_to_study
    from tuner.report.html_report import render_report

    records = study.get_records()
    context = _build_report_context(study, plan, records, finished)
    result, model = context.result, context.model
    fitted_rows = plan.objective.rows
    if result.refit_on_all_rows:
        fitted_rows = get_all_rows(plan.dataset)
        model = plan.objective.refit(result.chosen.setting, fitted_rows)
    schema = add_fill_values(plan.dataset.schema, model, fitted_rows.X)
    provenance = Provenance(
        study=study.name,
        study_id=study.key.id,
        setting=result.chosen.setting,
        metric=result.metric,
        cv_score=result.chosen.cv_score,
        test_score=result.test.value if result.test else None,
    )
    files = {
        MODEL_FILE: ModelFile(to_serializable(model), schema, provenance).to_bytes(),
        TRIALS_FILE: _format_trials_csv(records).encode(),
        REPORT_FILE: render_report(context).encode(),
    }
    if finished and not study.store.is_temporary:
        attach_to_study(study, context)
    return StudyOutputs(result, files)


def _build_report_context(
    study: StoredStudy, plan: Plan, records: Sequence[TrialRecord], finished: bool
) -> ReportContext:
    objective, spec = plan.objective, plan.spec
    best, simplest, chosen = select_trials(objective, records, spec.select)
    model = objective.refit(chosen.setting)
    test = plan.test_rows if finished else None
    state_counts = Counter(record.outcome.state for record in records)
    state = study.get_state()
    result = StudyResult(
        study=study.name,
        metric=objective.metric_name,
        finished=finished,
        ending=state.stop_reason if finished else None,
        n_trials=len(records),
        n_failed=state_counts[TrialState.FAIL],
        n_pruned=state_counts[TrialState.PRUNED],
        n_train_rows=len(plan.splits.train),
        n_test_rows=len(plan.splits.test),
        folds=plan.splits.description,
        best=best,
        simplest=simplest,
        chosen=chosen,
        test=None if test is None else score_holdout(objective, model, test),
        baselines=score_baselines(objective, test),
        edges=find_edges(objective.space, records),
        refit_on_all_rows=spec.refit_all and test is not None,
    )
    return ReportContext(
        result,
        records,
        objective,
        model,
        test=test,
        dataset=plan.dataset,
        notes=plan.notes,
        # Reports are shared, so omit the directory from the path of the table.
        spec=to_toml(replace(spec, trials=state.budget, data=spec.data and Path(spec.data).name)),
        versions=get_code_versions(objective.estimator),
    )


def _format_trials_csv(records: Sequence[TrialRecord]) -> str:
    """Return one row per trial, with `param_NAME` columns as in scikit-learn's `cv_results_`."""
    outcomes = [record.outcome for record in records]
    columns = {
        "number": [record.number for record in records],
        "state": [outcome.state.name.lower() for outcome in outcomes],
        "cv_score": [outcome.values[0] if outcome.values else None for outcome in outcomes],
    }
    param_sets = (record.params.items() for record in records)
    rows = [{name: to_toml_value(value) for name, value in items} for items in param_sets]
    # With dtype=object, a missing value does not convert an integer column to float.
    params = pd.DataFrame(rows, dtype=object).sort_index(axis=1).add_prefix("param_")
    user_attrs = pd.DataFrame([outcome.user_attrs for outcome in outcomes])
    return format_csv(pd.concat([pd.DataFrame(columns), params, user_attrs], axis=1))
