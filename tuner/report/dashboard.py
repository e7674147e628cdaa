"""Stores the verdict and a drawing of the model where optuna-dashboard shows them.

The drawing is an Optuna artifact whose content is a system attribute of the study, so a dashboard
on any machine can serve it, and it is deleted with the study.
"""

import io
import json
import re
import uuid
from dataclasses import asdict
from typing import Any, BinaryIO

from optuna.artifacts import ArtifactMeta
from optuna.artifacts.exceptions import ArtifactNotFound
from optuna.storages import BaseStorage
from optuna_dashboard import get_note, save_note

from tuner.errors import escape_control_characters
from tuner.family import get_family
from tuner.report import assessment
from tuner.report.context import ReportContext
from tuner.report.formatting import format_count, format_params
from tuner.search.rows import get_final_step
from tuner.storage import StoredStudy
from tuner.storage.optuna_adapter import StudySnapshot

_CONTENT_PREFIX = "tuner:artifact:"
_MARKDOWN_PATTERN = re.compile(r"[\\`*_\[\]<>&|~$#!]")
# Markdown comments that delimit the generated block. Stored notes contain them.
_START = "[//]: # (tuner rewrites what follows whenever the study finishes)"
_END = "[//]: # (tuner keeps what follows)"
_BLOCK_PATTERN = re.compile(f"(?ms)^{re.escape(_START)}$.*?^{re.escape(_END)}$")


def attach_to_study(study: StoredStudy, context: ReportContext) -> None:
    """Replace the drawing and the generated block of the note. Keep the rest of the note."""
    paragraphs, attributes = [_START, *_format_verdict(context)], {}
    if (drawing := context.model_report.render_dashboard()) is not None:
        (svg, lines), noun = drawing, get_family(get_final_step(context.model)[1]).name
        # `upload_artifact` generates a random id, so a resumed study would get a second drawing.
        artifact_id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"tuner:{study.name}"))
        metadata = ArtifactMeta(artifact_id, f"{noun}.svg", "image/svg+xml", None)
        attributes[f"artifacts:{artifact_id}"] = json.dumps(asdict(metadata))
        attributes[_CONTENT_PREFIX + artifact_id] = svg
        path = f"/artifacts/{study.key.study_id}/{artifact_id}"
        paragraphs += [
            f"**The {noun}** (`tuner dashboard` also serves it as [a picture]({path}))",
            # A column name could close a fenced code block, but not an indented one.
            "\n".join(f"    {line}" for line in lines),
        ]
    study.set_system_attrs(attributes | _encode_note(study, "\n\n".join([*paragraphs, _END])))


def _encode_note(study: StoredStudy, block: str) -> dict[str, Any]:
    """Return the system attributes that change when `block` is put in the study's note."""
    # `save_note` does not retry after a lost connection, so it writes to a copy in memory.
    before = study.get_system_attrs()
    draft = StudySnapshot(study.name, study.directions, {}, before, ()).to_optuna()
    old_note = get_note(draft)
    new_note, match_count = _BLOCK_PATTERN.subn(lambda _: block, old_note, count=1)
    save_note(draft, new_note if match_count else f"{block}\n\n{old_note}")
    after = draft._storage.get_study_system_attrs(draft._study_id)
    return {key: value for key, value in after.items() if value != before.get(key)}


def _format_verdict(context: ReportContext) -> list[str]:
    """Return paragraphs of Markdown."""
    result, late_gain = context.result, context.history.late_gain
    scores = [
        f"- **{row.name}**: {row.test and row.test + ' on the test set, '}{row.cv} in "
        "cross-validation"
        for row in assessment.format_score_rows(result)
    ]
    remarks = [assessment.describe_optimism(result), assessment.describe_trend(result, late_gain)]
    trials = format_count(result.n_trials, "trial")
    selection = f"Trial {result.chosen.number} was chosen from {trials}"
    steps = assessment.suggest_next_steps(result, late_gain)
    return [
        f"### {_escape_markdown(assessment.format_headline(result))}",
        "\n".join(scores),
        _escape_markdown(" ".join([*remarks, assessment.describe_edges(result)]).rstrip()),
        _escape_markdown(f"{selection}: {format_params(result.chosen.setting)}"),
        *(f"**Next:** {_escape_markdown(step)}" for step in steps),
    ]


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_PATTERN.sub(r"\\\g<0>", escape_control_characters(text))


class StudyArtifacts:
    """An Optuna artifact store that serves what `attach_to_study` has stored."""

    def __init__(self, storage: BaseStorage) -> None:
        self._storage = storage

    def open_reader(self, artifact_id: str) -> BinaryIO:
        for study in self._storage.get_all_studies():
            if (content := study.system_attrs.get(_CONTENT_PREFIX + artifact_id)) is not None:
                return io.BytesIO(content.encode())
        raise ArtifactNotFound(f"no study holds the artifact {artifact_id}")

    def write(self, artifact_id: str, content_body: BinaryIO) -> None:
        raise PermissionError("tuner dashboard does not accept uploads")

    def remove(self, artifact_id: str) -> None:
        """Do nothing: the dashboard unlists the artifact, and it is deleted with the study."""
