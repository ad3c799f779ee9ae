"""Counts the selected groups exactly over all searches, and selects example queries that pass the privacy rule."""

from datetime import date
from functools import partial

import polars as pl

from satisfaction_spark.analysis.coverage import Coverage
from satisfaction_spark.analysis.disclosure import flag_sensitive_texts
from satisfaction_spark.analysis.groups.items import Conditions, Itemizer, get_condition_names
from satisfaction_spark.analysis.groups.members import add_query_users, build_bitmaps
from satisfaction_spark.core.statistics import USER_SUMS, build_user_sums
from satisfaction_spark.core.tables import QUERY, build_schema
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

_MAX_EXAMPLES = 25
_MAX_CANDIDATES = 40 * _MAX_EXAMPLES  # Queries collected for each group, before sensitive ones are removed.
# For each group: one row of kind `total`, one for each `date`, one for each `period` (`true` for the later), and one
# for each `query`, with only its failures.
_TOTALS_SCHEMA = build_schema(USER_SUMS, {"converted": pl.Float64})
_COUNTS_SCHEMA = build_schema({"group": pl.Int32, "kind": pl.String, "key": pl.String}, _TOTALS_SCHEMA)
_is_query = pl.col("kind") == "query"


def count_groups(
    coverage: Coverage,
    searches: PartitionedFrame,
    common_queries: PartitionedFrame,
    groups: list[Conditions],
    itemizer: Itemizer,
    validation_start: date,
) -> pl.DataFrame:
    """Return `_COUNTS_SCHEMA` rows, where `group` is an index into `groups`. Every search must have `failed`.

    A group's query rows are its `_MAX_EXAMPLES` most failed queries that pass the privacy rule, in that order.
    """
    if "popularity" in (names := get_condition_names(groups)):
        searches = add_query_users(searches, common_queries, coverage.persist)
    converted = (pl.col("conversions") > 0) if "conversions" in searches.columns else pl.lit(False)
    rows = searches.select("failed", "date", *itemizer.get_source_columns(names), _converted=converted)
    transform = partial(_count_partition, groups=groups, itemizer=itemizer, validation_start=validation_start)
    sums = rows.map(transform, _COUNTS_SCHEMA).repartition("key").pipe(_sum_counts, common_queries)
    counts = sums.reduce(partial(_select_top_queries, limit=_MAX_CANDIDATES))
    queries = counts.filter(kind="query")["key"].unique()
    sensitive_queries = queries.filter(flag_sensitive_texts(coverage.searches, queries, coverage.settings))
    return _select_top_queries(
        counts.filter(~(_is_query & pl.col("key").is_in(sensitive_queries.implode()))), _MAX_EXAMPLES
    )


def _sum_counts(counts: pl.LazyFrame, common_queries: pl.LazyFrame) -> pl.LazyFrame:
    """Sum `counts`, which are partitioned by `key`, without the queries that too few people typed."""
    shared_queries = common_queries.filter("is_shared").select("is_shared", key=QUERY)
    rows = counts.join(shared_queries, on="key", how="left").filter(~_is_query | pl.col("is_shared"))
    return rows.group_by("group", "kind", "key").agg(pl.col(_TOTALS_SCHEMA.names()).sum())


def _select_top_queries(counts: pl.DataFrame, limit: int) -> pl.DataFrame:
    rows = counts.sort("group", "kind", "y", "key", descending=[False, False, True, False])
    return rows.filter(~_is_query | (pl.int_range(pl.len()).over("group", "kind") < limit))


def _count_partition(
    searches: pl.DataFrame, groups: list[Conditions], itemizer: Itemizer, validation_start: date
) -> pl.DataFrame:
    """Return `_COUNTS_SCHEMA` rows from the complete searches of some users."""
    bitmaps, results = build_bitmaps(searches, groups, itemizer), []
    keys = {"total": pl.lit(""), "date": pl.col("date"), "period": pl.col("date") >= validation_start}
    searches = searches.select("failed", "date", "_converted", user=pl.col("user_id").hash(), key=QUERY)
    for index, group in enumerate(groups):
        rows = searches.filter(bitmaps.get_mask(group)) if group else searches
        user_days = rows.group_by("user", "date").agg(converted=pl.sum("_converted"), y=pl.sum("failed"), n=pl.len())
        parts = {kind: _sum_by_key(user_days.with_columns(key=key)) for kind, key in keys.items()}
        if group:
            parts["query"] = rows.filter("failed").group_by("key").len("y")
        results += [part.with_columns(group=index, kind=pl.lit(kind)) for kind, part in parts.items()]
    return pl.concat([_COUNTS_SCHEMA.to_frame(), *results], how="diagonal_relaxed")


def _sum_by_key(user_days: pl.DataFrame) -> pl.DataFrame:
    users = user_days.group_by("key", "user").agg(pl.col("converted", "y", "n").sum())
    sums = users.group_by("key").agg(pl.col("converted").sum(), **build_user_sums(pl.col("y"), pl.col("n")))
    return sums.cast({"key": pl.String})
