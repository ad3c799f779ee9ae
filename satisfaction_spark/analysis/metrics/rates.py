"""Defines the search quality metrics and estimates them overall, by date and by attribute."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from pyspark.sql import DataFrame
from scipy import sparse

from satisfaction_spark.analysis.coverage import Coverage, cover_dataframe
from satisfaction_spark.core import privacy, tables
from satisfaction_spark.core.attributes import AttributeProfile, profile_attributes
from satisfaction_spark.core.hashing import is_sampled
from satisfaction_spark.core.settings import DEFAULT_SETTINGS, Settings
from satisfaction_spark.core.statistics import USER_SUMS, add_intervals, compute_user_sums
from satisfaction_spark.sessions.boundaries import is_run_start
from satisfaction_spark.spark.arrow import distribute_frame
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.session import open_persist_scope


@dataclass(frozen=True)
class Metric:
    """The mean of `value` over searches where it is not null or, with `per`, the ratio of its sum to that of `per`."""

    name: str
    title: str
    definition: str
    value: pl.Expr
    per: pl.Expr | None = None
    unit: str = "%"  # A rate, `s` for seconds, or empty.

    @property
    def columns(self) -> set[str]:
        return {name for part in (self.value, self.per) if part is not None for name in part.meta.root_names()}

    @property
    def denominator(self) -> pl.Expr:
        has_value = self.value.is_not_null()
        return has_value if self.per is None else pl.when(has_value).then(self.per)


_clicks, _reformulated, _click_time = pl.col("clicks"), pl.col("reformulated"), pl.col("time_to_click_s")

METRICS = (
    Metric(
        "failure_rate",
        "Failed searches",
        "No conversion, and no click or only short ones, unless a shown answer seems to have been enough. A proxy.",
        pl.col("failed"),
    ),
    Metric("abandonment_rate", "Abandoned", "Searches with no click.", pl.col("abandoned")),
    Metric("click_through_rate", "Click-through", "Searches with a click.", ~pl.col("abandoned")),
    Metric(
        "satisfied_click_rate",
        "Satisfied click",
        "Searches with a click that was read at length, led to a conversion or ended the session.",
        pl.col("sat_clicks") > 0,
    ),
    Metric("quick_back_rate", "Quick backs", "Clicks that were left within seconds.", pl.col("quick_backs"), _clicks),
    Metric("no_result_rate", "No results", "Searches that matched nothing.", pl.col("result_count") == 0),
    Metric("reformulation_rate", "Reformulated", "Searches followed by a rewording of the same need.", _reformulated),
    Metric("conversion_rate", "Converted", "Searches that led to a conversion.", pl.col("conversions") > 0),
    Metric(
        "reciprocal_rank",
        "Reciprocal rank",
        "The mean of one over the first click's position, counting no click as zero.",
        pl.when(_clicks == 0).then(0).otherwise(1 / pl.col("first_click_position")),
        unit="",
    ),
    Metric("time_to_click_s", "Time to first click", "The mean, over searches with a click.", _click_time, unit="s"),
    Metric(
        "time_to_success_s",
        "Time to success",
        "The mean time to the first satisfied click or conversion, over searches with one.",
        pl.col("time_to_success_s"),
        unit="s",
    ),
    Metric(
        "predicted_dissatisfaction",
        "Predicted dissatisfied",
        "The share of searches that people would rate unsatisfying, by a model of their ratings. "
        "The range leaves out the model's own error.",
        1 - pl.col("_query_satisfaction"),
    ),
    Metric(
        "good_abandonment_share",
        "Good abandonment",
        "The share of searches with no click that satisfied all the same, by the model trained on ratings.",
        pl.col("_good_abandonment"),
    ),
)

_KEY_SCHEMA = pl.Schema(dict.fromkeys(["dimension", "value", "metric"], pl.String))
OVERALL = "overall"
BUILT_IN_DIMENSIONS = (OVERALL, "date")
SLICE_SUMS_SCHEMA = tables.build_schema(_KEY_SCHEMA, USER_SUMS)
_PARTIAL_SUMS_SCHEMA = tables.build_schema(SLICE_SUMS_SCHEMA, {privacy.PERSON: pl.List(pl.Int64)})
_PROFILE_ROWS = 100_000


def metrics(searches: DataFrame, settings: Settings = DEFAULT_SETTINGS) -> DataFrame:
    """Return one row per metric and slice, with `estimate`, `ci_low`, `ci_high`, the denominator `n` and `users`.

    `dimension` is `overall`, `date` or an attribute, which is `attribute.overall` if it has that name. A metric is null
    if the log lacks its signals.
    """
    with open_persist_scope() as persist:
        sums = sum_all_slices(cover_dataframe(searches, settings, persist))
    return distribute_frame(searches.sparkSession, estimate_metrics(sums))


def is_full_day(searches: pl.Expr) -> pl.Expr:
    return searches >= searches.median() / 20


def get_available_metrics(columns: list[str]) -> list[Metric]:
    return [metric for metric in METRICS if metric.columns <= set(columns)]


def sum_all_slices(coverage: Coverage) -> pl.DataFrame:
    """Return `SLICE_SUMS_SCHEMA` rows: overall, by date, and by each attribute's values that enough people have."""
    attributes = _infer_attributes(coverage)
    slices = {OVERALL: pl.lit(""), "date": pl.col("date")}
    for key, name in attributes.qualify_names(BUILT_IN_DIMENSIONS).items():
        slices[key] = attributes.build_category(name)
    return _sum_slices(coverage.searches, slices, coverage.settings.privacy.min_users)


def sum_date_slices(searches: PartitionedFrame) -> pl.DataFrame:
    """Return `SLICE_SUMS_SCHEMA` rows by date. Each depends only on that date's searches."""
    return _sum_slices(searches.with_columns(privacy.build_person(has_accounts=False)), {"date": pl.col("date")}, 1)


def _infer_attributes(coverage: Coverage) -> AttributeProfile:
    if not (names := tables.list_attributes(coverage.searches.columns)):
        return AttributeProfile()
    is_in_sample = is_sampled(pl.struct("user_id", "timestamp"), _PROFILE_ROWS / max(coverage.search_count, 1))
    sample = coverage.searches.filter(is_in_sample).select("user_id", *names).collect()
    return profile_attributes(sample, coverage.settings)


def _sum_slices(searches: PartitionedFrame, slices: Mapping[str, pl.Expr], min_people: int) -> pl.DataFrame:
    def merge_sums(sums: pl.DataFrame) -> pl.DataFrame:
        people = pl.col(privacy.PERSON).list.explode(empty_as_null=False).unique().head(min_people)
        return sums.group_by(_KEY_SCHEMA.names()).agg(pl.col(USER_SUMS.names()).sum(), people)

    log_metrics = get_available_metrics(searches.columns)
    rows = searches.select(
        privacy.PERSON,
        user=pl.col("user_id").hash(),
        **{f"y{index}": metric.value for index, metric in enumerate(log_metrics)},
        **{f"n{index}": metric.denominator for index, metric in enumerate(log_metrics)},
        **{f"slice {dimension}": value for dimension, value in slices.items()},
    )
    sum_partition = partial(_sum_partition, names=[metric.name for metric in log_metrics], min_people=min_people)
    totals = rows.map(sum_partition, _PARTIAL_SUMS_SCHEMA).reduce(merge_sums)
    person_count = pl.min_horizontal("users", pl.col(privacy.PERSON).list.len())
    is_showable = pl.col("dimension").is_in(BUILT_IN_DIMENSIONS) | (person_count >= min_people)
    return totals.filter(is_showable).drop(privacy.PERSON)


def _sum_partition(rows: pl.DataFrame, names: list[str], min_people: int) -> pl.DataFrame:
    """Return `USER_SUMS` and up to `min_people` people per slice and metric, from some users' complete searches."""
    slice_columns = [name for name in rows.columns if name.startswith("slice ")]
    keys, parts = [privacy.PERSON, "user", *slice_columns], rows.select(r"^y\d+$", r"^n\d+$")
    # A session's searches are adjacent and are usually in the same slices, so they are summed once for all dimensions.
    starts_run = rows.select(pl.any_horizontal(map(is_run_start, keys))).to_series()
    run_indices = starts_run.cum_sum().to_numpy().astype(np.intp) - 1
    run_sums = np.column_stack([np.bincount(run_indices, part.cast(float).fill_null(0)) for part in parts])
    runs, results = rows.select(keys).filter(starts_run).with_columns(pl.col("user").rank("dense")), []
    for column in slice_columns:
        values = runs.group_by(value=column).agg(privacy.sample_people(min_people)).with_row_index("index")
        matches = runs.select(value=column).join(
            values.select("value", "index"), on="value", nulls_equal=True, maintain_order="left"
        )
        value_indices = matches["index"].to_numpy()
        user_sums = _sum_by_value_and_user(run_sums, value_indices, runs["user"].to_numpy())
        sums = [compute_user_sums(*np.hsplit(block, 2)) for block in user_sums]
        slice_sums = values.join(pl.DataFrame({"metric": names}), how="cross", maintain_order="left_right")
        slice_sums = slice_sums.with_columns(
            *(pl.Series(name, np.concatenate([totals[name] for totals in sums])) for name in USER_SUMS),
            pl.col("value").cast(pl.String),
            dimension=pl.lit(column.removeprefix("slice ")),
        )
        results.append(slice_sums.drop_nulls("value"))
    return pl.concat(results)


def _sum_by_value_and_user(addends: np.ndarray, value_indices: np.ndarray, users: np.ndarray) -> list[np.ndarray]:
    """Return, for each value, the sums of `addends` with a row per user. A sparse product sums all columns at once."""
    cells, cell_indices = np.unique(value_indices.astype(np.int64) << 32 | users, return_inverse=True)
    indicators = sparse.csc_array((np.ones(len(users)), cell_indices, np.arange(len(users) + 1)))
    return np.split(indicators @ addends, np.flatnonzero(np.diff(cells >> 32)) + 1)


def estimate_metrics(sums: pl.DataFrame) -> pl.DataFrame:
    """Return the table `metrics` from rows of `SLICE_SUMS_SCHEMA`."""
    is_rate = sums["metric"].is_in([metric.name for metric in METRICS if metric.unit != "s"]).to_numpy()
    rows = add_intervals(sums, is_rate).filter(~privacy.is_personal(pl.col("value"))).sort(_KEY_SCHEMA.names())
    # Without positions, the only searches with a known reciprocal rank would be the zeros of those with no click.
    overall = rows.filter(dimension=OVERALL)
    ranks, clicked = (overall.filter(metric=name)["y"].sum() for name in ("reciprocal_rank", "click_through_rate"))
    is_measurable = (pl.col("metric") != "reciprocal_rank") | (ranks > 0 or clicked == 0)
    # Without click tracking, the only searches with a known outcome would be the failures with no results.
    tracked_count = pl.col("n").filter(pl.col("metric") == "abandonment_rate").min().over("dimension", "value")
    is_measurable &= (pl.col("metric") != "failure_rate") | tracked_count.ne_missing(0)
    estimates = pl.when(is_measurable).then(pl.col("estimate", "ci_low", "ci_high"))
    return rows.select(*_KEY_SCHEMA, estimates, pl.col("n", "users").cast(pl.Int64))
