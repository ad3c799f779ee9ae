"""Selects the events around the dates of a dated run that can affect the sessions of those dates."""

import math
from datetime import timedelta

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.tables import DateRange
from satisfaction_spark.ingest.events import get_time_bounds
from satisfaction_spark.ingest.schema import EVENT_DATE

_LINKING_COLUMNS = {"query_id", "event_id"}  # They link a user's events across any gap, up to `sessions.max_hours`.


def compute_read_margin(settings: Settings) -> timedelta:
    """Return the margin to read around a date: one session, plus a later click that references one of its queries."""
    margin_hours = 2 * settings.sessions.max_hours + settings.sessions.gap_minutes // 60
    return timedelta(days=max(2, math.ceil(margin_hours / 24)))


def select_dated_events(events: DataFrame, dates: DateRange, settings: Settings) -> tuple[DataFrame, DateRange]:
    """Return the events that `dates` depend on, and the dates whose row counts estimate their number.

    Unless ids link events, a margin matters only for the few users who are active just outside `dates`.
    """
    margin = compute_read_margin(settings)
    read_range = dates[0] - margin, dates[1] + margin
    events = events.where(F.col(EVENT_DATE).between(*read_range))
    if _LINKING_COLUMNS & set(events.columns):
        return events, read_range
    start, end = get_time_bounds(dates, settings.input.time_zone)
    gap, timestamp = timedelta(minutes=settings.sessions.gap_minutes), F.col("timestamp")
    is_adjacent = timestamp.between(start - gap, start) | timestamp.between(end, end + gap)
    adjacent_users = events.where(is_adjacent).select("user_id", F.lit(True).alias("_is_adjacent")).distinct()
    events = events.join(F.broadcast(adjacent_users), "user_id", "left")
    return events.where(F.col(EVENT_DATE).between(*dates) | F.col("_is_adjacent")).drop("_is_adjacent"), dates
