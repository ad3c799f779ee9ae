"""Sorts events, detects duplicates, and splits each user's events into activity windows.

An activity window that contains a search is a session. Rows stay sorted by user and time, so the latest preceding
value is a forward fill and no step needs a window function. A run is a sequence of adjacent rows with equal values.
"""

import polars as pl

from satisfaction_spark.core.settings import SessionSettings
from satisfaction_spark.ingest.schema import PACKED_EVENTS

US_PER_S = 1_000_000

time_us = pl.col("time_us")


def convert_to_seconds(span_us: pl.Expr) -> pl.Expr:
    """Convert `span_us` to seconds. Round it, because Polars divides by multiplying, which can miss a threshold."""
    return (span_us / US_PER_S).round(6)


def is_run_start(column: str) -> pl.Expr:
    """Return true on the first row of each run of equal values."""
    return pl.col(column).ne_missing(pl.col(column).shift())


def get_previous(value: pl.Expr, within: str) -> pl.Expr:
    """Return `value` of the previous row, or null at the start of a run of `within`."""
    return pl.when(~is_run_start(within)).then(value.shift())


def get_next(value: pl.Expr, within: str) -> pl.Expr:
    """Return `value` of the next row, or null at the end of a run of `within`."""
    return pl.when(pl.col(within) == pl.col(within).shift(-1)).then(value.shift(-1))


def get_run_first(value: pl.Expr, within: str) -> pl.Expr:
    """Return `value`, which must not be null, on the first row of this run of `within`."""
    return pl.when(is_run_start(within)).then(value).forward_fill()


def get_run_last(value: pl.Expr, within: str) -> pl.Expr:
    """Return `value`, which must not be null, on the last row of this run of `within`."""
    return pl.when(pl.col(within).ne_missing(pl.col(within).shift(-1))).then(value).backward_fill()


def fill_forward(value: pl.Expr, within: str) -> pl.Expr:
    """Return the last non-null `value`, up to this row, in this run of `within`."""
    source = pl.when(value.is_not_null()).then(pl.col(within)).forward_fill()
    return pl.when(source == pl.col(within)).then(value.forward_fill())


def sort_events(events: pl.DataFrame) -> pl.DataFrame:
    """Sort by user and time, and add `user`, a number, and `repeated`, whether the row equals the previous one.

    At equal times the logged `sequence` sets the order, and then a query sorts first and an exit last.
    Other ties are broken by column values, never by input order.
    """
    keys = events.select(user=pl.col("user_id").hash(), time_us=time_us).with_row_index("row").sort("user", "time_us")
    is_tied = ~is_run_start("user") & ~is_run_start("time_us")
    tie_indices = keys.select((is_tied | is_tied.shift(-1, fill_value=False)).arg_true()).to_series()
    # Ties are rare, so only those rows are sorted on every column.
    tied_rows = _add_missing_columns(events[keys["row"][tie_indices]]).with_columns(pl.col(pl.List).list.join("\x1f"))
    action_rank = pl.col("action").replace_strict({"query": 0, "click": 1, "exit": 3}, default=2)
    tie_breakers = ("sequence", action_rank, "page", pl.col("query").str.len_chars(), "query", "position")
    tied_rows = tied_rows.hstack(keys.select("user", "row")[tie_indices])
    tied_rows = tied_rows.sort("user", time_us, *tie_breakers, *sorted(PACKED_EVENTS))
    is_repeated = tied_rows.select(pl.all_horizontal(~is_run_start(name) for name in PACKED_EVENTS)).to_series()
    return _add_missing_columns(events[keys["row"].scatter(tie_indices, tied_rows["row"])]).with_columns(
        user=is_run_start("user_id").cum_sum(),
        repeated=pl.repeat(False, len(events), eager=True).scatter(tie_indices, is_repeated),
    )


def _add_missing_columns(events: pl.DataFrame) -> pl.DataFrame:
    null_columns = (pl.lit(None, dtype).alias(name) for name, dtype in PACKED_EVENTS.items() if name not in events)
    return events.with_columns(null_columns)


def is_duplicate(events: pl.DataFrame, settings: SessionSettings) -> pl.Series:
    """Return whether each sorted row has a recent row's `event_id` or, without one, equals the previous row."""
    if events["event_id"].null_count() == len(events):
        return events["repeated"]
    age_us = (time_us - time_us.shift()).over("user", "event_id")
    is_resent = pl.col("event_id").is_not_null() & (age_us <= settings.max_hours * 3600 * US_PER_S).fill_null(False)
    return events.select(is_resent | pl.col("repeated")).to_series()


def assign_activity_windows(events: pl.DataFrame, settings: SessionSettings) -> pl.DataFrame:
    """Add `window_id`, the number of the row's activity window, and the window's `start_us` and `end_us`.

    A window longer than `max_hours` is split at fixed instants (midnight UTC, for 24 hours), not relative to its start,
    so a daily run that reads only part of it splits at the same instants.
    """
    max_us = int(settings.max_hours * 3600 * US_PER_S)
    starts_window = is_run_start("user") | (time_us.diff() > settings.gap_minutes * 60 * US_PER_S)
    is_too_long = get_run_last(time_us, "window_id") - get_run_first(time_us, "window_id") > max_us
    is_split = is_too_long & ((time_us // max_us).diff() != 0)
    events = events.with_columns(window_id=starts_window.cum_sum())
    events = events.with_columns(window_id=(is_run_start("window_id") | is_split).cum_sum())
    return events.with_columns(start_us=get_run_first(time_us, "window_id"), end_us=get_run_last(time_us, "window_id"))


def get_local_date(time_us: pl.Expr, time_zone: str) -> pl.Expr:
    return time_us.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(time_zone).dt.date()
