"""Aggregates user behaviour for the most frequent queries."""

from datetime import date

import polars as pl

from satisfaction_spark.analysis.coverage import Coverage
from satisfaction_spark.core import text
from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.rollups.query_totals import collect_top_counts
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

EARLIER_PREFIX = "earlier_"  # Prefix of the behaviour columns of the training period.
_MICROSECONDS_PER_SECOND = 1_000_000
# Every value is an integer, so that its sum does not depend on the order of the rows.
_BEHAVIOUR = {
    "success": ~pl.col("failed"),
    "clicks": pl.col("clicks"),
    "first_click_position": pl.col("first_click_position"),
    "satisfied_clicks": pl.col("sat_clicks"),
    "quick_backs": pl.col("quick_backs"),
    "abandonment": pl.col("abandoned"),
    "time_to_click_s": (pl.col("time_to_click_s") * _MICROSECONDS_PER_SECOND).round(),
    "page_turns": pl.col("pages") - 1,
    "reformulation": pl.col("reformulated"),
    "switching": pl.col("switched"),
    "conversions": pl.col("conversions"),
    "result_count": pl.col("result_count"),
}


def get_top_queries(searches: PartitionedFrame, limit: int) -> pl.Series:
    """Return the `limit` most frequent queries of a subset of the searches. `QueryTotals` has those of all."""
    return collect_top_counts(searches.select(QUERY, searches=1), QUERY, limit)[QUERY]


def aggregate_query_behaviour(coverage: Coverage, until: date | None, limit: int) -> pl.DataFrame:
    """Return the top queries with overall `success`, mean behaviour up to `until`, and `later_success` after it.

    Each mean `NAME` has its denominator in `NAME_searches`.
    """
    success, is_earlier = _BEHAVIOUR["success"], pl.col("date") <= pl.lit(until, pl.Date)
    measures: dict[str, pl.Expr] = {
        EARLIER_PREFIX + name: pl.when(is_earlier).then(value) for name, value in _BEHAVIOUR.items()
    }
    measures |= {"success": success, "later_success": pl.when(~is_earlier).then(success)}
    names = list(measures)
    queries = coverage.query_totals.select_top("searches", limit).select(QUERY, pl.col("searches", "users").cast(int))
    values = filter_by_queries(coverage.searches, queries[QUERY]).select(QUERY, **measures)
    # The sum of `result_count` can exceed 64 bits.
    values = values.select(QUERY, *(pl.col(name).cast(pl.Int128 if "result_count" in name else int) for name in names))
    aggregates = pl.col(names).sum(), pl.col(names).count().cast(int).name.suffix("_searches")
    sums = values.pipe(lambda rows: rows.group_by(QUERY).agg(aggregates)).reduce(
        lambda rows: rows.group_by(QUERY).sum()
    )
    counts = {name: pl.col(f"{name}_searches") for name in names}
    means = sums.with_columns(
        pl.when(count > 0).then(pl.col(name).cast(float) / count) for name, count in counts.items()
    )
    means = means.with_columns(pl.col(f"{EARLIER_PREFIX}time_to_click_s") / _MICROSECONDS_PER_SECOND)
    return queries.join(means, on=QUERY, maintain_order="left")


def filter_by_queries(rows: PartitionedFrame, queries: pl.Series) -> PartitionedFrame:
    return rows.filter(pl.col(QUERY).is_in(queries.implode()))


def count_terms(rows: pl.DataFrame, key: str, normalized: pl.Expr) -> pl.DataFrame:
    """Return one row per `key` and non-stop-word `term`, with its `count` and its `share` of that text's terms."""
    terms = rows.select(key, term=text.extract_terms(normalized)).explode("term").drop_nulls("term")
    counts = terms.filter(~pl.col("term").is_in(text.STOP_WORDS)).group_by(key, "term").len("count")
    return counts.with_columns(pl.col("count").cast(pl.Int64), share=pl.col("count") / pl.col("count").sum().over(key))
