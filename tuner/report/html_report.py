"""The report: one HTML file with no scripts and no network requests."""

from pathlib import PurePath

from tuner.report.analysis.diagnostics import compute_diagnostics
from tuner.report.analysis.parameter_importance import compute_parameter_importance
from tuner.report.analysis.permutation_importance import compute_permutation_importance
from tuner.report.analysis.stability import measure_stability
from tuner.report.analysis.validation_curves import compute_validation_curves
from tuner.report.charts import search_charts
from tuner.report.context import ReportContext
from tuner.report.rendering import Section, render_section, render_template
from tuner.search.rows import Rows, get_final_step


def render_report(context: ReportContext) -> str:
    sections = [
        render_section(context, "verdict", "Verdict"),
        *context.model_report.render_sections(),
        _render_search_section(context),
        *([] if context.test is None else [_render_test_section(context, context.test)]),
        render_section(context, "stability", "Stability", stability=measure_stability(context)),
        render_section(context, "study", "Data and trials"),
    ]
    return render_template(
        "report.html",
        result=context.result,
        dataset=context.dataset,
        file_name=context.dataset and PurePath(context.dataset.source).name,
        estimator_name=type(get_final_step(context.model)[1]).__name__,
        sections=sections,
    )


def _render_search_section(context: ReportContext) -> Section:
    history, result, formatter = context.history, context.result, context.formatter
    importance = compute_parameter_importance(history)
    validation = compute_validation_curves(context, list(importance))
    min_score = search_charts.compute_min_shown_score(history.scores, result.best.standard_error)
    return render_section(
        context,
        "search",
        "Search",
        history_chart=search_charts.draw_history_chart(history, result.best.number, formatter),
        clipped_count=int((history.scores < min_score).sum()),
        importance=importance,
        validation=validation,
        curve_charts=search_charts.draw_curves(validation.curves, result.chosen.setting, formatter),
    )


def _render_test_section(context: ReportContext, test: Rows) -> Section:
    diagnostics = compute_diagnostics(context, test)
    importance = compute_permutation_importance(context, test)
    return render_section(
        context, "test", "Test set", diagnostics=diagnostics, importance=importance
    )
