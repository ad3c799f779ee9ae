"""The stored results that the report and the terminal display, and functions that select and format their metrics."""

from dataclasses import dataclass
from datetime import date

import polars as pl

from satisfaction_spark.analysis.metrics.rates import BUILT_IN_DIMENSIONS, METRICS, OVERALL, is_full_day
from satisfaction_spark.core.documents.audit import Audit
from satisfaction_spark.core.documents.comparison import Comparison
from satisfaction_spark.core.documents.mining import Mining
from satisfaction_spark.core.documents.models import Evaluation
from satisfaction_spark.core.documents.no_answers import NoAnswers
from satisfaction_spark.core.documents.performance import PerformanceDocument
from satisfaction_spark.core.documents.rankers import RankersDocument
from satisfaction_spark.core.documents.switching import SwitchingDocument
from satisfaction_spark.report.formatting import format_change, format_value
from satisfaction_spark.report.rows import MetricRow

_MAX_ATTRIBUTE_VALUES = 12


@dataclass(frozen=True)
class OutOfDateResult:
    name: str
    reason: str
    command: str  # The `satisfaction` subcommand that recomputes the result.


@dataclass(frozen=True)
class Findings:
    """A field is None if its stage has not run or its result is out of date."""

    audit: Audit
    metrics: pl.DataFrame | None
    groups: pl.DataFrame | None
    mining: Mining | None
    models: dict[str, Evaluation]
    skipped: dict[str, str]
    switching: SwitchingDocument
    rescues: pl.DataFrame | None  # One row per showable query, with its top-ranked rewrite.
    no_answers: NoAnswers | None
    comparison: Comparison | None
    performance: PerformanceDocument | None
    rankers: RankersDocument | None
    out_of_date: list[OutOfDateResult]
    other_engines: dict[str, float]  # The share of searches of each engine that the rates exclude.
    window_start: date | None  # The first date that the rates cover, if there are earlier ones.
    version_change_dates: list[date]  # The dates whose sessionizer version differs from the previous date's.


@dataclass(frozen=True)
class FormattedMetric:
    name: str
    title: str
    definition: str
    unit: str
    estimate: float | None
    value: str
    interval: str
    is_headline: bool

    @property
    def is_known(self) -> bool:
        return self.estimate is not None


@dataclass(frozen=True)
class FormattedDifference:
    title: str
    first: str
    second: str
    change: str
    interval: str
    is_significant: bool


def format_differences(comparison: Comparison) -> list[FormattedDifference]:
    metrics, differences = {metric.name: metric for metric in METRICS}, []
    for row in comparison.differences:
        title, unit = metrics[row.metric].title, metrics[row.metric].unit
        bounds = [format_change(bound, unit) for bound in (row.ci_low, row.ci_high) if bound is not None]
        values = format_value(row.first, unit), format_value(row.second, unit), format_change(row.difference, unit)
        is_significant = row.p_value is not None and row.p_value < 0.05
        differences.append(FormattedDifference(title, *values, " to ".join(bounds), is_significant))
    return differences


def format_overall_metrics(metrics: pl.DataFrame) -> list[FormattedMetric]:
    """Return the formatted overall metrics, with the headline metric first."""
    rows = {row.metric: row for row in MetricRow.parse_rows(metrics.filter(dimension=OVERALL))}
    formatted_metrics = []
    for metric in METRICS:
        if row := rows.get(metric.name):
            value, *bounds = (format_value(number, metric.unit) for number in (row.estimate, row.ci_low, row.ci_high))
            interval = "" if row.ci_high is None else " to ".join(bounds)
            description = metric.name, metric.title, metric.definition, metric.unit
            formatted_metrics.append(FormattedMetric(*description, row.estimate, value, interval, row.is_headline))
    return sorted(formatted_metrics, key=lambda metric: not metric.is_headline)


def select_daily_metric(metrics: pl.DataFrame, name: str) -> pl.DataFrame:
    """Return metric `name` by date. Omit partial days, such as a log's last minutes, which would distort the chart."""
    rows = metrics.filter(dimension="date", metric=name).with_columns(date=pl.col("value").str.to_date("%Y-%m-%d"))
    return rows.filter((pl.col("n") == 0) | is_full_day(pl.col("n"))).sort("date")


def group_by_attribute(metrics: pl.DataFrame) -> dict[str, list[MetricRow]]:
    """Return the headline metric for the most frequent values of each attribute that has more than one value."""
    rows = metrics.filter("is_headline", ~pl.col("dimension").is_in(BUILT_IN_DIMENSIONS)).drop_nulls("estimate")
    partitions = rows.sort("dimension", "n", "value", descending=[False, True, False]).partition_by("dimension")
    top_rows = (partition.head(_MAX_ATTRIBUTE_VALUES) for partition in partitions if len(partition) > 1)
    return {partition["dimension"][0]: MetricRow.parse_rows(partition) for partition in top_rows}
