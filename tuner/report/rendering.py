"""Renders the HTML templates, which escape every value that is not `Markup`."""

from functools import cache
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from tuner.errors import escape_control_characters
from tuner.report import assessment
from tuner.report.context import ReportContext
from tuner.report.formatting import FLAG_PATTERN, format_count, format_params, format_value
from tuner.visualization.colors import BLUE, ORANGE, lighten_color
from tuner.visualization.node_labels import format_percent
from tuner.visualization.truncation import truncate_label


class Section(NamedTuple):
    id: str
    title: str
    html: Markup


def render_section(context: ReportContext, id: str, title: str, **values: object) -> Section:
    """Render the template `{id}.html` with `values` and the variables that all sections share."""
    result = context.result
    values |= {"context": context, "result": result, "formatter": context.formatter}
    values |= {"assessment": assessment, "noun": assessment.get_model_noun(result)}
    return Section(id, title, Markup(render_template(f"{id}.html", **values)))


def render_template(template: str, **values: object) -> str:
    return _get_environment().get_template(template).render(values)


@cache
def _get_environment() -> Environment:
    loader = PackageLoader("tuner.report")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters |= {
        "format_count": format_count,
        "format_value": format_value,
        "format_params": format_params,
        "format_integer": "{:,.0f}".format,
        "format_flags": _format_flags,
        "escape_controls": escape_control_characters,
        "truncate_label": truncate_label,
    }
    environment.globals |= {"format_percent": format_percent, "get_cell_color": _get_cell_color}
    return environment


def _format_flags(text: str) -> Markup:
    return Markup(FLAG_PATTERN.sub(r"<code>\g<0></code>", str(escape(text))))


def _get_cell_color(fraction: float, is_correct: bool) -> str:
    """Return the color of a confusion matrix cell. The square root keeps rare errors visible."""
    return lighten_color(BLUE if is_correct else ORANGE, 0.03 + fraction**0.5)
