"""Builds the `groups` table from the exact counts."""

from collections.abc import Mapping

import polars as pl

from satisfaction_spark.analysis.groups.items import Conditions
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.statistics import add_intervals, compute_q_values, compute_rate_p_value, get_sum_arrays
from satisfaction_spark.core.tables import build_schema

_STRINGS = pl.List(pl.String)
GROUPS_SCHEMA = build_schema(
    {"rank": pl.Int32, "conditions": _STRINGS},
    dict.fromkeys(["searches", "users", "failures"], pl.Int64),
    dict.fromkeys(["failure_rate", "baseline_rate", "excess_failures", "ci_low", "ci_high", "q_value"], pl.Float64),
    {"conversions_lost": pl.Float64, "later_check": pl.String, "later_failure_rate": pl.Float64},
    {"refinement": _STRINGS, "refined_searches": pl.Int64, "refined_failure_rate": pl.Float64, "examples": _STRINGS},
    {"trend": pl.List(pl.Struct({"date": pl.Date, "searches": pl.Int64, "failures": pl.Int64}))},
)
failures, searches = pl.col("y"), pl.col("n")


def list_groups_to_count(refinements: Mapping[Conditions, Conditions]) -> list[Conditions]:
    """Return the empty group (all searches), each selected group, and then each refined group."""
    return [(), *refinements, *((*group, *refinement) for group, refinement in refinements.items() if refinement)]


def build_groups_table(
    counts: pl.DataFrame, refinements: Mapping[Conditions, Conditions], test_count: int, settings: Settings
) -> pl.DataFrame:
    """Build the table from the `counts` of `list_groups_to_count(refinements)`, selected among `test_count` groups."""
    mining = settings.mining
    totals = counts.filter(kind="total").sort("group")
    log_totals = totals.row(0, named=True)
    baseline, conversion_rate = log_totals["y"] / log_totals["n"], log_totals["converted"] / log_totals["n"] or None
    rows = add_intervals(totals[1 : len(refinements) + 1]).with_columns(
        conditions=pl.Series(list(refinements), dtype=_STRINGS),
        refinement=pl.Series(list(refinements.values()), dtype=_STRINGS),
    )
    is_refined = pl.col("refinement").list.len() > 0
    refined_rows = totals.select(refined="group", refined_searches=searches, refined_failure_rate=failures / searches)
    rows = rows.with_columns(
        q_value=compute_q_values(compute_rate_p_value(get_sum_arrays(rows), baseline), test_count),
        excess_failures=failures - searches * baseline,
        conversions_lost=searches * conversion_rate - pl.col("converted"),
        refined=pl.when(is_refined).then(len(refinements) + is_refined.cum_sum()).cast(pl.Int32),
    ).join(refined_rows, on="refined", how="left")
    rows = rows.filter(
        pl.col("q_value") <= mining.false_discovery_rate,
        pl.col("users") >= max(mining.min_users, settings.privacy.min_users),
        failures >= mining.min_support * log_totals["n"],
    )
    examples = counts.filter(kind="query").group_by("group").agg(examples="key")
    day = pl.struct(date=pl.col("key").str.to_date("%Y-%m-%d"), searches=searches, failures=failures)
    trends = counts.filter(kind="date").sort("key").group_by("group").agg(trend=day)
    checks = _validate_groups(counts.filter(pl.col("group") <= len(refinements), kind="period"), test_count, settings)
    for part in (examples, trends, checks):
        rows = rows.join(part, on="group", how="left")
    rows = rows.sort(-pl.col("excess_failures"), "group").head(mining.max_groups).with_row_index("rank", offset=1)
    rows = rows.with_columns(searches=searches, failures=failures, failure_rate="estimate", baseline_rate=baseline)
    rows = rows.with_columns(pl.col("examples").fill_null([]))
    return rows.select(GROUPS_SCHEMA.names()).cast(GROUPS_SCHEMA)


def _validate_groups(periods: pl.DataFrame, test_count: int, settings: Settings) -> pl.DataFrame:
    """Return whether each group is significant in the training period alone and, if so, in the validation period."""
    results = []
    for key, correction_count in (("false", test_count), ("true", None)):
        rows = periods.filter(key=key).sort("group")
        if rows.is_empty():
            return pl.DataFrame(schema={"group": pl.Int32, "later_check": pl.String, "later_failure_rate": pl.Float64})
        p_values = compute_rate_p_value(get_sum_arrays(rows[1:]), rows["y"][0] / rows["n"][0])
        q_values = compute_q_values(p_values, correction_count) if correction_count else p_values
        is_high = q_values <= settings.mining.false_discovery_rate
        results.append(rows[1:].select("group", rate=failures / searches, is_high=pl.Series(is_high)))
    period_results = results[0].join(results[1], on="group", how="full", coalesce=True, suffix="_later")
    check = (
        pl.when(~pl.col("is_high").fill_null(False)).then(pl.lit("unchecked"))
        .when("is_high_later").then(pl.lit("confirmed"))
        .otherwise(pl.lit("unconfirmed"))
    )  # fmt: skip
    return period_results.select("group", later_check=check, later_failure_rate="rate_later")
