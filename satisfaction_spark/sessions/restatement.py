"""Rewrites stored searches for changed `LogMetadata`, without the raw log."""

from datetime import date, timedelta

import polars as pl

from satisfaction_spark.core import tables
from satisfaction_spark.core.log_metadata import LogMetadata, Signal
from satisfaction_spark.ingest.inference import DailyCounts, hash_name
from satisfaction_spark.sessions.counts import count_searches
from satisfaction_spark.sessions.outcomes import derive_outcomes

_SIGNALS_IN_ROWS = {Signal.CLICKS, Signal.DWELL, Signal.CONVERSIONS, Signal.SWITCHES}
_SESSION_SPAN_DAYS = 3  # A date's searches can include events of this many consecutive dates.
_STEP_FIELDS = pl.element().struct


def has_reinterpreted_rows(day: date, days: DailyCounts, old: LogMetadata, new: LogMetadata) -> bool:
    """Return whether the date has input rows that `new` reads differently: only the input can restore all of those."""
    rebased_keys = _compute_position_shifts(old, new).keys()
    is_zero_user_changed = old.is_zero_user_placeholder != new.is_zero_user_placeholder
    return any(
        not rebased_keys.isdisjoint(facts.get("positions", {}))
        or (is_zero_user_changed and "0" in facts.get("digit_user", {}))
        for facts in (days.get(str(day + timedelta(days=offset)), {}) for offset in range(_SESSION_SPAN_DAYS))
    )


def needs_restatement(day: date, days: DailyCounts, old: LogMetadata, new: LogMetadata) -> bool:
    has_signal_change = bool((old.signals ^ new.signals) & _SIGNALS_IN_ROWS)
    has_clicked_only_change = old.has_only_clicked_searches != new.has_only_clicked_searches
    return has_signal_change or has_clicked_only_change or has_reinterpreted_rows(day, days, old, new)


def _compute_position_shifts(old: LogMetadata, new: LogMetadata) -> dict[str, int]:
    shifts = {key: old.position_bases.get(key, 1) - base for key, base in new.position_bases.items()}
    return {key: shift for key, shift in shifts.items() if shift}


def restate_searches(searches: pl.DataFrame, old: dict[date, LogMetadata], new: LogMetadata) -> dict[str, pl.DataFrame]:
    """Return `searches`, `clicks` and `fact_counts` as they would be built with `new`, from stored `searches`."""
    parts = [_shift_positions(rows, old[day], new) for (day,), rows in searches.group_by("date")]
    short_clicks = pl.col("trail").list.eval(~_STEP_FIELDS["satisfied"]).list.sum()
    searches = derive_outcomes(pl.concat(parts), short_clicks, new).sort("user_id", "timestamp", "search_number")
    searches = searches.cast(tables.SEARCHES)
    return {"searches": searches, "clicks": extract_clicks(searches), "fact_counts": count_searches(searches)}


def extract_clicks(searches: pl.DataFrame) -> pl.DataFrame:
    steps = searches.select("search_id", "user_id", "date", "trail").filter(pl.col("trail").list.len() > 0)
    return steps.explode("trail").unnest("trail").filter(action="click").select(tables.CLICKS.names())


def build_application_key(searches: pl.DataFrame, metadata: LogMetadata) -> pl.Expr:
    """Return the key of the position base of each search's clicks. Their own `application` is not stored."""
    if len(metadata.position_bases) == 1:
        return pl.lit(next(iter(metadata.position_bases)))
    names = searches["application"].drop_nulls().unique().to_list() if "application" in searches else []
    keys, default_key = {name: str(hash_name(name)) for name in names}, str(hash_name(""))
    return pl.col("application").replace_strict(keys, default=default_key) if keys else pl.lit(default_key)


def _shift_positions(searches: pl.DataFrame, old: LogMetadata, new: LogMetadata) -> pl.DataFrame:
    if not (shifts := _compute_position_shifts(old, new)):
        return searches
    searches = searches.with_columns(_shift=build_application_key(searches, new).replace_strict(shifts, default=0))
    parts = searches.partition_by("_shift", as_dict=True, include_key=False)
    return pl.concat(_add_to_positions(rows, shift) if shift else rows for (shift,), rows in parts.items())


def _add_to_positions(searches: pl.DataFrame, shift: int) -> pl.DataFrame:
    def add_shift(position: pl.Expr) -> pl.Expr:
        return pl.when(position + shift > 0).then(position + shift)

    return searches.with_columns(
        add_shift(pl.col("first_click_position")),
        pl.col("trail").list.eval(_STEP_FIELDS.with_fields(add_shift(pl.field("position")))),
        pl.col("cursor").struct.with_fields(add_shift(pl.field("deepest_hover"))),
    )
