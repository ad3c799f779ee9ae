"""Infers properties of the whole log from counts per date, so that dated runs and a full run agree."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import date

import polars as pl

from satisfaction_spark.core.log_metadata import Signal
from satisfaction_spark.core.settings import AuditSettings, Settings

type DailyCounts = dict[str, dict[str, dict[str, int]]]  # Counts by date, fact and key.

UNDATED = "undated"
OTHER_NAMES = "(others)"  # Replaces the names that the privacy rule hides.
ENGINE_PREFIX = "engine:"  # Starts each key of the fact `signal` that holds a hashed engine name.

_MIN_PLACEHOLDER_ROWS = 50
_PLACEHOLDER_ROW_RATIO = 5  # Relative to the rows of the most active id from 1 to 9.
_MAX_TYPICAL_POSITION = 20
_MAX_NO_RESULT_SHARE = 0.001  # A log that records unclicked searches with no results does not depend on a click.


def hash_name(name: str) -> int:
    """Return the key under which `name`, which may be private, is counted. It equals Spark's `crc32`."""
    return zlib.crc32(name.encode())


def build_daily_counts(fact_counts: pl.DataFrame) -> DailyCounts:
    """Convert rows of `tables.FACT_COUNTS` to nested dictionaries in sorted order."""
    daily_counts: DailyCounts = defaultdict(lambda: defaultdict(dict))
    totals = fact_counts.group_by("date", "fact", "key").agg(pl.col("rows").sum()).sort("date", "fact", "key")
    for day, fact, key, row_count in totals.iter_rows():
        daily_counts[str(day or UNDATED)][fact][key] = row_count
    return {day: dict(facts) for day, facts in daily_counts.items()}


def drop_dates(daily_counts: DailyCounts, dates: Collection[date | None]) -> DailyCounts:
    dropped_days = {str(day or UNDATED) for day in dates}
    return {day: facts for day, facts in daily_counts.items() if day not in dropped_days}


def sum_fact(daily_counts: DailyCounts, fact: str) -> Counter[str]:
    total = Counter[str]()
    for facts in daily_counts.values():
        total.update(facts.get(fact, {}))
    return total


def find_wrong_clock_dates(daily_counts: DailyCounts, settings: AuditSettings) -> set[date]:
    """Return the dates of each small cluster of rows that is far from all others. The current time is not used."""
    row_counts = {
        date.fromisoformat(day): facts["input"]["rows"]
        for day, facts in daily_counts.items()
        if day != UNDATED and "input" in facts
    }
    clusters: list[list[date]] = []
    for day in sorted(row_counts):
        if not clusters or (day - clusters[-1][-1]).days > settings.wrong_clock_days:
            clusters.append([])
        clusters[-1].append(day)
    row_limit = settings.wrong_clock_share * sum(row_counts.values())
    return {day for cluster in clusters if sum(map(row_counts.__getitem__, cluster)) < row_limit for day in cluster}


def is_zero_user_placeholder(daily_counts: DailyCounts, settings: AuditSettings) -> bool:
    """Return whether the `user_id` 0 has too many rows to be one user, also in a small log with integer ids."""
    row_counts, total_rows = sum_fact(daily_counts, "digit_user"), sum_fact(daily_counts, "input")["rows"]
    zero_rows = row_counts.pop("0", 0)
    peer_rows = max(row_counts.values(), default=0)
    min_rows = max(_MIN_PLACEHOLDER_ROWS, settings.zero_user_share * total_rows, _PLACEHOLDER_ROW_RATIO * peer_rows)
    return zero_rows >= min_rows


def infer_position_base(zero_count: int, one_count: int, total_count: int, settings: AuditSettings) -> int:
    """Return 0 if position 0 is about as frequent as a top result would be, and 1 if it is absent or rare."""
    expected_count = max(one_count, total_count / _MAX_TYPICAL_POSITION)
    return 0 if zero_count > 0 and zero_count >= settings.zero_position_ratio * expected_count else 1


def infer_position_bases(daily_counts: DailyCounts, settings: Settings) -> dict[str, int]:
    zeros, ones, totals = (sum_fact(daily_counts, fact) for fact in ("position_0", "position_1", "positions"))
    if settings.input.position_base is not None:
        return dict.fromkeys(sorted(totals), settings.input.position_base)
    return {key: infer_position_base(zeros[key], ones[key], totals[key], settings.audit) for key in sorted(totals)}


def infer_signals(daily_counts: DailyCounts) -> frozenset[Signal]:
    keys = sum_fact(daily_counts, "signal")
    has_several_engines = sum(key.startswith(ENGINE_PREFIX) for key in keys) > 1
    signals = frozenset(signal for signal in Signal if signal.value in keys)
    return signals | {Signal.SWITCHES} if has_several_engines else signals


def has_only_clicked_searches(daily_counts: DailyCounts, settings: AuditSettings) -> bool:
    """Return whether searches are logged only when they get a click, which makes failure unmeasurable."""
    counts = sum_fact(daily_counts, "count")
    return (
        counts["searches"] >= settings.clicked_only_min_searches
        and counts["clicked_searches"] >= settings.clicked_only_share * counts["searches"]
        and counts["no_result_searches"] < _MAX_NO_RESULT_SHARE * counts["searches"]
    )
