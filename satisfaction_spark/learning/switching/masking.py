"""Rebuilds each session as its first engine alone would have logged it, without switches or other engines' rows.

Switch prediction must use these masked sessions, because most logs cover only one engine.
"""

import polars as pl

from satisfaction_spark.core import tables
from satisfaction_spark.learning.features.context import FeatureContext, memoize
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.tasks.label_matching import get_external_labels
from satisfaction_spark.sessions.boundaries import convert_to_seconds
from satisfaction_spark.sessions.user_pass import build_searches_from_assigned_events

action, time_us = pl.col("action"), pl.col("time_us")
_QUERY_COLUMNS = ("query", "result_count", "result_ids", "suggestion", "suggestion_applied", "answer_shown")


def get_masked_sessions(context: FeatureContext) -> FeatureContext:
    """Return `context` masked, unless it already is. `_switched` comes from the label file, or else from the log."""
    return context if "_switched" in context.searches else mask_engine_switches(context)


@memoize
def mask_engine_switches(context: FeatureContext) -> FeatureContext:
    """Return the same sessions in the same order, masked. `_switched` is each session's label, or null if unknown."""
    rows = context.searches.with_columns(session=pl.col("session_row").rle_id())
    labels = pl.Series(get_external_labels(context, "switch", Unit.SESSION), nan_to_null=True)
    rows = rows.with_columns(
        is_first_engine=(pl.col("_engine") == pl.col("_engine").gather(pl.col("session_row"))).fill_null(True),
        _switched=pl.coalesce(labels[rows["session"]], pl.col("switched").max().over("session").cast(pl.Float64)),
    )
    events = _build_events(context, rows)
    searches = build_searches_from_assigned_events(events, ["row"], context.settings).drop_nulls("row")
    source_rows = searches["row"].cast(pl.UInt32)
    searches = searches.drop("row").hstack(context.attributes.drop("user_id")[source_rows].get_columns())
    unmasked_columns = rows.select("search_id", "session_id", "session_start", "date", "repeats", "^_.*$")
    return FeatureContext(searches.with_columns(*unmasked_columns[source_rows]), context.settings)


def _build_events(context: FeatureContext, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the first engine's events, without exits: like activity events, they have no engine after a switch."""
    queries = rows.select("row", "timestamp", *_QUERY_COLUMNS)
    queries = queries.with_columns(action=pl.lit("query"), attributes=pl.col("row").cast(pl.String))
    steps = context.steps.filter(pl.col("timestamp") <= pl.col("session_end"))
    steps = steps.select("row", *(field.name for field in tables.TRAIL_STEP.fields if field.name != "satisfied"))
    events = pl.concat([queries, steps], how="diagonal").sort("row", maintain_order=True)
    events = events.hstack(rows.select("user_id", "session", "is_first_engine", text="query")[events["row"]])
    events = events.with_columns(time_us=pl.col("timestamp").dt.epoch("us"))
    events = events.sort("session", "time_us", maintain_order=True)
    dwell_end_us = pl.when(action.is_in(["query", "page", "click", "exit"])).then(time_us)
    until_next_s = convert_to_seconds(dwell_end_us.shift(-1).backward_fill().over("session") - time_us)
    is_at_switch = (action == "switch").any().over("session", "time_us") & (action != "query")
    events = events.with_columns(
        # A derived dwell time may have been truncated by another engine's query, so it is derived again.
        dwell_s=pl.when(pl.col("dwell_s").ne_missing(until_next_s)).then("dwell_s"),
        is_kept=pl.col("is_first_engine") & ~is_at_switch & (action != "exit"),
    ).filter("is_kept")
    return events.with_columns(
        window_id="session",
        query=pl.when(action.is_in(["query", "page"])).then("text"),
        # `page` orders query rows of one instant, and keeps page turns from being dropped as duplicates.
        page=pl.when(action.is_in(["query", "page"])).then((action == "page").cum_sum() + 1).cast(pl.Int32),
        action=action.replace("page", "query"),
        query_id=pl.col("row").cast(pl.String),
    ).drop("row", "timestamp", "session", "is_first_engine", "text", "is_kept")
