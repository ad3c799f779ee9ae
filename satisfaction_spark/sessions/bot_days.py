"""Classifies a user's day as bot traffic if it has too many searches or the request pattern of a script."""

import polars as pl

from satisfaction_spark.core.settings import Settings
from satisfaction_spark.sessions.boundaries import is_run_start, time_us

_INTERVAL_TOLERANCE = 0.2  # Relative to the median interval.
_NO_CLICKS_FACTOR = 3  # In a log without clicks their absence is uninformative, so more searches are required.
_HOUR_US = 3_600 * 10**6


def classify_bot_rows(events: pl.DataFrame, has_clicks: bool, settings: Settings) -> pl.Series:
    """Return `bot:searches`, `bot:script` or null for each row of events that are sorted by user and time.

    Repeats count as requests, because a script that sends one query text has only one search per session.
    """
    limits, is_request = settings.bots, pl.col("is_request")
    rows = events.select(
        "time_us",
        "opens_search",
        is_request=pl.col("opens_search") | pl.col("is_requery"),
        is_response=pl.col("action").is_in(["click", "convert"]),
        user_day=(is_run_start("user") | is_run_start("day")).cum_sum(),
    )
    min_requests = min(limits.script_min_searches, limits.max_daily_searches)
    request_counts = rows.filter(is_request)["user_day"].rle().struct.unnest()
    candidate_days = request_counts.filter(pl.col("len") >= min_requests)["value"]
    interval_us = time_us.filter(is_request).diff().drop_nulls()
    is_regular = (interval_us - interval_us.median()).abs() <= _INTERVAL_TOLERANCE * interval_us.median()
    candidate_rows = rows.filter(pl.col("user_day").is_in(candidate_days.implode()))
    day_stats = candidate_rows.group_by("user_day").agg(
        search_count=pl.col("opens_search").sum(),
        request_count=is_request.sum(),
        response_count=pl.col("is_response").sum(),
        regular_share=is_regular.mean(),
        hour_count=(time_us.filter(is_request) // _HOUR_US).n_unique(),
    )
    is_script = (
        (pl.col("request_count") >= limits.script_min_searches * (1 if has_clicks else _NO_CLICKS_FACTOR))
        & (pl.col("response_count") <= limits.script_max_click_share * pl.col("request_count"))
        & ((pl.col("regular_share") >= limits.script_regular_share) | (pl.col("hour_count") >= limits.script_hours))
    )
    volume_rule = pl.when(pl.col("search_count") > limits.max_daily_searches).then(pl.lit("bot:searches"))
    rule = volume_rule.when(is_script).then(pl.lit("bot:script"))
    bot_days = day_stats.select("user_day", rule=rule).drop_nulls()
    if bot_days.is_empty():
        return pl.repeat(None, len(events), dtype=pl.String, eager=True)
    return rows["user_day"].replace_strict(bot_days["user_day"], bot_days["rule"], default=None)
