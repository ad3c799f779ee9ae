"""Runs a comparison on Spark: selects explanatory groups on a sample, then computes exact counts in one pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from pyspark.sql import DataFrame

from satisfaction_spark.analysis.comparison import differences, sides
from satisfaction_spark.analysis.comparison.explanations import decompose_change, select_explanatory_groups
from satisfaction_spark.analysis.coverage import cover_dataframe
from satisfaction_spark.analysis.groups.bitmaps import Bitmaps
from satisfaction_spark.analysis.groups.candidates import generate_candidates
from satisfaction_spark.analysis.groups.categories import read_categories
from satisfaction_spark.analysis.groups.disclosure import DisclosureRule
from satisfaction_spark.analysis.groups.items import Conditions, Itemizer, get_condition_names
from satisfaction_spark.analysis.groups.members import build_bitmaps
from satisfaction_spark.analysis.metrics.rates import Metric, get_available_metrics
from satisfaction_spark.core import tables
from satisfaction_spark.core.attributes import AttributeProfile, profile_attributes
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.hashing import is_sampled
from satisfaction_spark.core.privacy import PERSON
from satisfaction_spark.core.settings import DEFAULT_SETTINGS, Settings
from satisfaction_spark.core.tables import DateRange
from satisfaction_spark.sessions.outcomes import mask_untracked_failures
from satisfaction_spark.spark.arrow import distribute_frame
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.session import open_persist_scope

OUTCOME_COLUMN = "_outcome"  # An optional boolean column that explanations use instead of `failed`.

# Conditions that do not describe traffic. The result count depends on the engine, so a decrease would be reported as
# a traffic change. Popularity is not comparable between periods.
_NON_TRAFFIC_CONDITIONS = {"results", "popularity"}
_SEARCH_SHARE_METRIC = Metric("searches", "", "", pl.col("_is_second"))


@dataclass(frozen=True)
class ComparisonSpec:
    """Two date ranges, or an attribute, to compare. With neither, the last week and the previous one are compared."""

    before: DateRange | None = None
    after: DateRange | None = None
    by: str | None = None
    values: tuple[str, str] | None = None
    split: float = 0.5  # The expected share of users assigned to the second value.

    @property
    def is_by_engine(self) -> bool:
        return (self.by or "").lower() == "engine"


@dataclass(frozen=True)
class ComparisonResult[Frame]:
    sides: tuple[str, str]
    differences: Frame
    explanations: Frame
    warnings: list[str]


def compare(searches: DataFrame, settings: Settings = DEFAULT_SETTINGS, **options: Any) -> ComparisonResult[DataFrame]:
    """Compare the date ranges `before` and `after`, or the attribute `by` with optional `values` and `split`."""
    spec = ComparisonSpec(**options)
    with open_persist_scope() as persist:
        rows = cover_dataframe(searches, settings, persist, spec.is_by_engine).searches.pipe(mask_untracked_failures)
        periods = resolve_periods(spec, lambda: _count_searches(rows, pl.col("date")))
        result = compute_comparison(rows, spec, periods, settings, {})
    distribute = partial(distribute_frame, searches.sparkSession)
    frames = distribute(result.differences), distribute(result.explanations)
    return ComparisonResult(result.sides, *frames, result.warnings)


def resolve_periods(spec: ComparisonSpec, count_by_date: Callable[[], Mapping[date, int]]) -> sides.Sides | None:
    """Validate `spec`, and return the periods that it compares, or None if it compares the values of an attribute."""
    if spec.by and not (spec.before or spec.after):
        return None
    if spec.before and spec.after and not (spec.by or spec.values):
        return sides.split_by_dates(spec.before, spec.after)
    if spec == ComparisonSpec():
        return sides.split_latest_weeks(count_by_date())
    raise UserError("Specify both --before and --after, or --by with optional --values and --split.")


def compute_comparison(
    searches: PartitionedFrame,
    spec: ComparisonSpec,
    periods: sides.Sides | None,
    settings: Settings,
    versions: Mapping[date, int],
) -> ComparisonResult[pl.DataFrame]:
    """Return the comparison as Polars frames. `versions` maps each stored date to its sessionizer version."""
    if OUTCOME_COLUMN not in searches.columns:
        searches = searches.with_columns(pl.col("failed").alias(OUTCOME_COLUMN))
    split = periods or sides.split_by_attribute(searches, spec.by or "", spec.values, settings)
    split, warnings = sides.restrict_to_one_version(split, versions)
    rows = searches.with_columns(_is_second=split.is_second).filter(pl.col("_is_second").is_not_null())
    side_counts = _count_searches(rows, pl.col("_is_second"))
    for is_second in {False, True} - side_counts.keys():
        raise UserError(f"There are no searches for {split.names[is_second]}. See the report for the log's dates.")
    itemizer, groups = _find_explanatory_groups(searches, sum(side_counts.values()), split, settings)
    available_metrics = get_available_metrics(searches.columns)
    cell_outcomes = (pl.when(pl.col("_cell") == index).then(OUTCOME_COLUMN) for index in range(len(groups) + 1))
    cells = [Metric(f"cell {index}", "", "", outcome) for index, outcome in enumerate(cell_outcomes)]
    columns = {"_is_second", OUTCOME_COLUMN, *itemizer.get_source_columns(get_condition_names(groups))}
    columns.update(name for metric in available_metrics for name in metric.columns)
    metrics = [_SEARCH_SHARE_METRIC, *available_metrics, *cells]
    transform = partial(_compute_cell_products, groups=groups, itemizer=itemizer, metrics=metrics)
    products = rows.select(sorted(columns)).map(transform, differences.CROSS_PRODUCTS_SCHEMA)
    totals = products.reduce(lambda parts: parts.group_by("metric", "cell").sum())
    estimates = differences.compute_differences(totals, metrics)
    metric_rows, cell_rows = estimates[1 : -len(cells)].drop_nulls("difference"), estimates.tail(len(cells))
    explanations = decompose_change(cell_rows.with_columns(pl.Series("conditions", [*groups, ()], pl.List(pl.String))))
    if split.attribute:
        first_users, second_users, shared_users = estimates.select("first_users", "second_users", "shared_users").row(0)
        warnings += differences.find_assignment_warnings(first_users, second_users, shared_users, spec.split)
    has_outcomes = all(cell_rows[name].sum() for name in ("first_n", "second_n"))
    return ComparisonResult(split.names, metric_rows, explanations if has_outcomes else explanations.clear(), warnings)


def _count_searches(searches: PartitionedFrame, key: pl.Expr) -> dict[Any, int]:
    counts = searches.pipe(lambda rows: rows.group_by(key=key).agg(pl.len().cast(pl.Int64)))
    return dict(counts.reduce(lambda rows: rows.group_by("key").sum()).rows())


def _find_explanatory_groups(
    searches: PartitionedFrame, search_count: int, split: sides.Sides, settings: Settings
) -> tuple[Itemizer, list[Conditions]]:
    rows = searches.with_columns(_is_second=split.is_second, failed=OUTCOME_COLUMN)
    attributes = [name for name in tables.list_attributes(rows.columns) if name != split.attribute]
    sample_rate, time_zone = min(1.0, settings.mining.sample_searches / search_count), settings.input.time_zone
    sampled_rows = rows.filter(
        is_sampled(pl.col("search_id"), sample_rate), pl.all_horizontal(pl.col("_is_second", "failed").is_not_null())
    )
    columns = ("search_id", "user_id", PERSON, "timestamp", "query", "normalized_query", "failed", "_is_second")
    sample = sampled_rows.select(*columns, *attributes).collect().sort("search_id")
    if sample["_is_second"].n_unique() < 2:
        return Itemizer(AttributeProfile(), time_zone), []
    profile = profile_attributes(sample, settings, attributes)
    itemizer = Itemizer(profile, time_zone, read_categories(rows.spark, settings))
    disclosure = DisclosureRule.from_sample(sample, searches, settings)
    items = disclosure.filter_items(itemizer.build_items(sample, itemizer.names - _NON_TRAFFIC_CONDITIONS))
    outcomes = sample.select("failed", "_is_second", user=pl.col("user_id").hash().rank("dense"))
    candidate_set = generate_candidates(rows.spark, outcomes, items, sample_rate, settings)
    candidates = sorted({*candidate_set.candidates, *((item,) for item in candidate_set.items)})
    failed, is_second, users = (column.to_numpy() for column in outcomes)
    max_fdr = settings.mining.false_discovery_rate
    bitmaps = Bitmaps(items, candidates, len(sample))
    return itemizer, select_explanatory_groups(candidates, bitmaps, failed, is_second, users, max_fdr, disclosure)


def _compute_cell_products(
    searches: pl.DataFrame, groups: list[Conditions], itemizer: Itemizer, metrics: list[Metric]
) -> pl.DataFrame:
    """Return cross products, with each search in the cell of its first matching group, or in the remainder cell."""
    bitmaps = build_bitmaps(searches, groups, itemizer)
    cell = np.argmax([bitmaps.get_mask(group) for group in [*groups, ()]], axis=0)
    return differences.compute_cross_products(searches.with_columns(_cell=cell), metrics)
