"""Finds the searches that are in a group."""

import polars as pl

from satisfaction_spark.analysis.coverage import Coverage
from satisfaction_spark.analysis.groups.bitmaps import Bitmaps
from satisfaction_spark.analysis.groups.items import (
    MIN_TORSO_USERS,
    QUERY_USERS_COLUMN,
    Conditions,
    Itemizer,
    get_condition_names,
)
from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.session import PersistFunction

_INDEX_SCHEMA = pl.Schema({"_partition": pl.Int32})


def select_common_queries(coverage: Coverage) -> PartitionedFrame:
    """Return `QUERY_USERS_COLUMN` and `is_shared` of each query that is shared or not rare, partitioned by query."""
    totals = coverage.query_totals.rows.filter(pl.col("is_shared") | (pl.col("users") >= MIN_TORSO_USERS))
    return totals.select(QUERY, "is_shared", pl.col("users").alias(QUERY_USERS_COLUMN)).persist(coverage.persist)


def join_query_users(rows: pl.LazyFrame, queries: pl.LazyFrame) -> pl.LazyFrame:
    return rows.join(queries.select(QUERY, QUERY_USERS_COLUMN), on=QUERY, how="left")


def add_query_users(
    searches: PartitionedFrame, common_queries: PartitionedFrame, persist: PersistFunction
) -> PartitionedFrame:
    """Add `QUERY_USERS_COLUMN`. Only each partition's distinct queries are shuffled, to `common_queries` and back."""
    count = searches.partition_count
    indices = PartitionedFrame(
        searches.spark, count, _INDEX_SCHEMA, lambda index, _: pl.LazyFrame({"_partition": [index]}, _INDEX_SCHEMA)
    )
    keys = searches.pipe(lambda rows, index: rows.select(QUERY).unique().join(index, how="cross"), indices)
    matches = keys.repartition(QUERY).pipe(lambda rows, queries: rows.join(queries, on=QUERY), common_queries)
    return searches.pipe(
        join_query_users, matches.route(lambda rows: rows["_partition"].to_numpy(), count).persist(persist)
    )


def select_members(
    coverage: Coverage, searches: PartitionedFrame, group: Conditions, itemizer: Itemizer
) -> PartitionedFrame:
    """Return the rows of `coverage` that are in `group`. `searches` has the same rows, with any further attributes."""
    if "popularity" in (names := get_condition_names([group])):
        searches = add_query_users(searches, select_common_queries(coverage), coverage.persist)

    def flag_members(sources: pl.Series) -> pl.Series:
        return pl.Series(build_bitmaps(sources.struct.unnest(), [group], itemizer).get_mask(group))

    is_member = pl.struct(itemizer.get_source_columns(names)).map_batches(flag_members, pl.Boolean)
    return searches.filter(is_member).select(coverage.searches.columns)


def build_bitmaps(searches: pl.DataFrame, groups: list[Conditions], itemizer: Itemizer) -> Bitmaps:
    return Bitmaps(itemizer.build_group_items(searches, groups), groups, len(searches))
