"""Renders the report as one self-contained HTML page, in which all text from the log is escaped."""

import base64
import hashlib

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from satisfaction_spark.core.documents.models import Evaluation
from satisfaction_spark.learning.features.trails import ACTION_ALPHABET
from satisfaction_spark.report import charts, formatting, model_plots
from satisfaction_spark.report.findings import (
    Findings,
    format_differences,
    format_overall_metrics,
    group_by_attribute,
    select_daily_metric,
)
from satisfaction_spark.report.rows import GroupRow, RescueRow
from satisfaction_spark.sessions.audit import list_search_dates

_TREND_METRICS = (
    "predicted_dissatisfaction",
    "failure_rate",
    "abandonment_rate",
    "no_result_rate",
    "reformulation_rate",
    "conversion_rate",
)
_PLOT_TITLES = {
    "roc": "Model against baseline",
    "calibration": "Do the scores mean what they say?",
    "importance": "What it relies on",
    "stability": "Does it last?",
}
_FILTERS = {
    "format_percent": formatting.format_percent,
    "format_change": formatting.format_change,
    "describe_evidence": formatting.describe_evidence,
    "humanize_name": formatting.humanize_name,
    "format_estimate": formatting.format_estimate,
    "format_differences": format_differences,
    "format_p_value": lambda p_value: f"{p_value:.3f}" if p_value >= 0.0005 else "<0.001",
    "format_count": lambda number: f"{number:,.0f}",
    "select_nonzero": lambda shares: {name: share for name, share in shares.items() if share.estimate},
    "label_thresholds": lambda shares: (
        {threshold: f"At most {int(threshold):,} results" for threshold in shares} | {"0": "No results"}
    ),
}
_MAX_RESCUES, _MAX_GROUP_RESCUES = 15, 4


def render_report(findings: Findings) -> str:
    loader = PackageLoader(__package__ or "")
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= _FILTERS
    jinja.globals["formatting"] = formatting
    metrics, audit, script = findings.metrics, findings.audit, loader.get_source(jinja, "sorting.js")[0]
    overall_metrics = {metric.name: metric for metric in format_overall_metrics(metrics)} if metrics is not None else {}
    known_metrics = {name: metric for name, metric in overall_metrics.items() if metric.is_known}
    dates = list_search_dates(audit)
    trends = {
        known_metrics[name].title: charts.render_trend(select_daily_metric(metrics, name))
        for name in _TREND_METRICS
        if metrics is not None and len(dates) > 1 and name in known_metrics
    }
    groups = [] if findings.groups is None else findings.groups.sort("rank").iter_slices(1)
    return jinja.get_template("report.html").render(
        findings=findings,
        audit=audit,
        dates=dates,
        overall_metrics=overall_metrics,
        headline=next((metric for metric in known_metrics.values() if metric.is_headline), None),
        trends=trends,
        rows_by_attribute=group_by_attribute(metrics) if metrics is not None else {},
        groups=[_build_group_row(group, findings.rescues) for group in groups],
        rescues=[] if findings.rescues is None else RescueRow.parse_rows(findings.rescues.head(_MAX_RESCUES)),
        plots={name: _render_model_plots(evaluation) for name, evaluation in findings.models.items()},
        action_names=ACTION_ALPHABET,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _render_model_plots(evaluation: Evaluation) -> dict[str, str]:
    plots = model_plots.select_plots(evaluation)
    return {title: charts.encode_svg(plots[kind](evaluation)) for kind, title in _PLOT_TITLES.items() if kind in plots}


def _build_group_row(row: pl.DataFrame, rescues: pl.DataFrame | None) -> GroupRow:
    """Return the group in `row` with its trend chart, and the rescues of its queries that are not known to fail."""
    [group] = GroupRow.parse_rows(row)
    daily_rows = row["trend"].item().struct.unnest().with_columns(estimate=pl.col("failures") / pl.col("searches"))
    chart = charts.render_trend(daily_rows, reference=group.baseline_rate) if len(daily_rows) > 1 else None
    is_relevant = pl.col("query").is_in(group.examples) & (pl.col("evidence") != "failed")
    top_rescues = [] if rescues is None else RescueRow.parse_rows(rescues.filter(is_relevant).head(_MAX_GROUP_RESCUES))
    return group.model_copy(update={"chart": chart, "rescues": top_rescues})
