"""Joins sensor readings and external labels to the searches, within each partition of users."""

import polars as pl
from pyspark.sql import DataFrame

from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

_AFTER_SESSION_S = 60  # Reading of the last page continues after the session's last event.


def add_sensor_statistics(searches: PartitionedFrame, readings: DataFrame) -> PartitionedFrame:
    """Add `_sensor_NAME_STATISTIC` columns, aggregated over the `readings` from each search until the next."""
    return searches.pipe(_join_readings, PartitionedFrame.from_spark(readings, searches.partition_count))


def _join_readings(searches: pl.LazyFrame, readings: pl.LazyFrame) -> pl.LazyFrame:
    sensors = [name for name in readings.collect_schema() if name not in ("user_id", "timestamp")]
    starts = searches.sort("timestamp", "search_number")
    starts = starts.select("user_id", "timestamp", _search="search_id", _end="session_end")
    rows = readings.sort(pl.all()).sort("timestamp", maintain_order=True)
    rows = rows.join_asof(starts, on="timestamp", by="user_id", check_sortedness=False)
    rows = rows.filter(pl.col("timestamp").dt.epoch("s") <= pl.col("_end").dt.epoch("s") + _AFTER_SESSION_S)
    columns = {
        f"_sensor_{name}_{statistic}": aggregate
        for name, value in ((name, pl.col(name)) for name in sensors)
        for statistic, aggregate in (
            ("mean", value.mean()),
            ("deviation", value.std(ddof=0)),
            ("min", value.min()),
            ("max", value.max()),
        )
    }
    return searches.join(rows.group_by(search_id="_search").agg(**columns), on="search_id", how="left")


def add_external_labels(searches: PartitionedFrame, labels: DataFrame) -> PartitionedFrame:
    """Append `labels` as extra rows, which `build_labeled_context` separates in each user's partition."""
    rows = PartitionedFrame.from_spark(labels, searches.partition_count)
    rows = rows.select("user_id", "timestamp", pl.col("task", "label", "line").name.prefix("_"))
    return searches.pipe(lambda *parts: pl.concat(parts, how="diagonal_relaxed"), rows)
