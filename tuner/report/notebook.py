"""The notebook representation of a fitted search."""

from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from tuner.family import get_family
from tuner.report.analysis.history import TrialHistory
from tuner.report.charts.search_charts import draw_history_chart
from tuner.report.formatting import ScoreFormatter
from tuner.report.rendering import render_template
from tuner.search.outcomes import STANDARD_ERROR
from tuner.search.rows import get_final_step
from tuner.trials import TrialRecord, find_best


def render_search_html(
    records: Sequence[TrialRecord], *, best_number: int, metric: str, estimator: Any = None
) -> str:
    """Return an HTML fragment on the chosen trial `best_number` and its refitted `estimator`."""
    history, (_, final_step) = TrialHistory(records), get_final_step(estimator)
    chosen = next(record for record in records if record.number == best_number)
    formatter = ScoreFormatter(
        metric, chosen.value, chosen.outcome.user_attrs.get(STANDARD_ERROR, 0)
    )
    best = find_best(records) or chosen
    return render_template(
        "notebook.html",
        history=history,
        chosen=chosen,
        formatter=formatter,
        history_chart=draw_history_chart(history, best.number, formatter) if history.scored else "",
        model_html=Markup(get_family(final_step).render_html(final_step)),
    )
