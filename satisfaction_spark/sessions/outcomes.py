"""Derives the columns of `searches` that depend on `LogMetadata`, for new rows and for stored rows alike."""

from datetime import date

import polars as pl

from satisfaction_spark.core import tables
from satisfaction_spark.core.documents.audit import Audit
from satisfaction_spark.core.log_metadata import LogMetadata, Signal

_COLUMNS_BY_SIGNAL = {
    Signal.CLICKS: ("clicks", "sat_clicks", "quick_backs", "abandoned"),
    Signal.DWELL: ("quick_backs",),
    Signal.CONVERSIONS: ("conversions",),
    Signal.SWITCHES: ("switched",),
}


def derive_outcomes(searches: pl.DataFrame, short_clicks: pl.Expr, metadata: LogMetadata) -> pl.DataFrame:
    """Set `abandoned` and `failed`, and set to null each column whose signal the log lacks.

    `short_clicks` counts a search's clicks that are known to be unsatisfied. A null count is read as zero.
    """
    counts = pl.col("clicks", "sat_clicks", "quick_backs", "conversions")
    searches = searches.with_columns(counts.fill_null(0), pl.col("switched").fill_null(False))
    clicks, has_answer = pl.col("clicks"), pl.col("answer_shown").fill_null(False)
    is_unconverted = pl.col("conversions") == 0
    is_answered = has_answer & ~pl.col("reformulated") & ~pl.col("switched")
    fails_by_results = (pl.col("result_count") == 0) & is_unconverted & ~has_answer & (pl.col("sat_clicks") == 0)
    fails_by_clicks = is_unconverted & (short_clicks == clicks) & ~is_answered
    has_clicks = Signal.CLICKS in metadata.signals
    failed = pl.when(fails_by_results).then(True).otherwise(fails_by_clicks if has_clicks else None)
    searches = searches.with_columns(abandoned=clicks == 0, failed=failed)
    missing_signals = _COLUMNS_BY_SIGNAL.keys() - metadata.signals
    null_columns = {name for signal in missing_signals for name in _COLUMNS_BY_SIGNAL[signal]}
    if metadata.has_only_clicked_searches:
        null_columns |= {"abandoned", "failed"}
    return searches.with_columns(pl.lit(None, tables.SEARCHES[name]).alias(name) for name in null_columns)


def mask_unknown_outcomes(searches: pl.LazyFrame, audit: Audit) -> pl.LazyFrame:
    """Set click and switch columns to null on the dates when, in hindsight, that signal was not tracked."""

    def is_tracked(untracked_dates: list[str]) -> pl.Expr:
        return ~pl.col("date").is_in(list(map(date.fromisoformat, untracked_dates)))

    if audit.click_tracking_lost:
        has_clicks, has_no_results = is_tracked(audit.click_tracking_lost), pl.col("result_count") == 0
        columns = {name: pl.when(has_clicks).then(name) for name in tables.CLICK_DERIVED_COLUMNS}
        columns["failed"] = pl.when(has_clicks | (pl.col("failed") & has_no_results)).then("failed")
        searches = searches.with_columns(**columns)
    if audit.switch_tracking_lost:
        searches = searches.with_columns(pl.when(is_tracked(audit.switch_tracking_lost)).then("switched"))
    if audit.only_clicked_searches:
        searches = searches.with_columns(**dict.fromkeys(("abandoned", "failed"), pl.lit(None, pl.Boolean)))
    return searches


def mask_untracked_failures(searches: pl.LazyFrame) -> pl.LazyFrame:
    """Set `failed` to null where clicks are unknown. It can only be true there, for a search with no results."""
    if "abandoned" not in searches.collect_schema():
        return searches
    return searches.with_columns(pl.when(pl.col("abandoned").is_not_null()).then("failed"))
