"""Corrects clicks and conversions that are timestamped just before the query that their `query_id` references."""

import polars as pl

from satisfaction_spark.core.settings import SessionSettings
from satisfaction_spark.sessions.boundaries import US_PER_S, time_us


def correct_clock_skew(events: pl.DataFrame, settings: SessionSettings) -> pl.DataFrame:
    """Delay each such event, in `events` sorted by user and time, so that the earliest coincides with its query.

    Events that reference one query are delayed by the same amount, which preserves the dwell between them.
    """
    if events["query_id"].null_count() == len(events):
        return events
    action, query_us = pl.col("action"), pl.col("query_us")
    rows = events.select("user", "query_id", "time_us", "action").with_row_index("row")
    rows = rows.filter(pl.col("query_id").is_not_null(), action.is_in(["query", "click", "convert"]))
    rows = rows.sort("user", "query_id", "row").with_columns(key=pl.struct("user", "query_id").rle_id())
    key_of_query, time_of_query = (pl.when(action == "query").then(name) for name in ("key", "time_us"))
    is_recent = time_us - time_of_query.forward_fill() <= settings.max_hours * 3600 * US_PER_S
    has_earlier_query = (key_of_query.forward_fill() == pl.col("key")) & is_recent
    early_rows = rows.with_columns(query_us=time_of_query.backward_fill()).filter(
        ~has_earlier_query.fill_null(False),
        key_of_query.backward_fill() == pl.col("key"),
        query_us - time_us <= settings.clock_skew_s * US_PER_S,
    )
    if early_rows.is_empty():
        return events
    corrected_us = early_rows.select(time_us + (query_us - time_us).max().over("key", "query_us")).to_series()
    is_delayed = pl.repeat(False, len(events), eager=True).scatter(early_rows["row"], True)
    corrected_times = events["time_us"].clone().scatter(early_rows["row"], corrected_us)
    events = events.with_columns(corrected_times, is_delayed=is_delayed)
    return events.sort("user", "time_us", "is_delayed", maintain_order=True).drop("is_delayed")
