"""Expands searches to impressions: one row per listed result."""

import polars as pl

from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

HAS_RESULT_LIST = pl.col("result_ids").list.len() > 0


def has_result_lists(searches: PartitionedFrame) -> bool:
    return bool(searches.select(HAS_RESULT_LIST.any()).collect().to_series().any())


def explode_results(searches: pl.DataFrame, depth: int) -> pl.DataFrame:
    """Return one row per search (`row`), `result_id` and `position`. A repeated result counts at its first position."""
    results = pl.col("result_ids").list.head(depth)
    rows = searches.with_row_index("row").filter(HAS_RESULT_LIST)
    rows = rows.with_columns(result_id=results, position=pl.int_ranges(1, results.list.len() + 1, dtype=pl.Int32))
    rows = rows.drop("result_ids").explode("result_id", "position").drop_nulls("result_id")
    return rows.filter(pl.struct("row", "result_id").is_first_distinct())


def build_impressions(searches: pl.DataFrame, depth: int) -> pl.DataFrame:
    """Return one row per search and result, with `result_id`, `position` and `clicked` instead of the list columns.

    A click that is known to be unsatisfied does not count. A click without a `result_id` is matched by position.
    """
    steps = searches.select("trail").with_row_index("row").explode("trail").unnest("trail")
    clicks = steps.filter(pl.col("action") == "click", pl.col("satisfied").fill_null(True))
    rows = explode_results(searches.drop("trail"), depth)
    for key, matches in {"result_id": clicks, "position": clicks.filter(pl.col("result_id").is_null())}.items():
        flags = matches.select("row", key, pl.lit(True).alias(f"{key}_match")).unique()
        rows = rows.join(flags, on=["row", key], how="left")
    is_clicked = pl.coalesce("result_id_match", "position_match", False)
    return rows.with_columns(clicked=is_clicked.cast(pl.Int32)).drop("row", "result_id_match", "position_match")
