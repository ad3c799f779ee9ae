"""Lists date ranges and formats them for messages."""

from collections.abc import Iterable
from datetime import date, timedelta

_MAX_LISTED_RANGES = 8


def list_dates(first_date: date, last_date: date) -> list[date]:
    return [first_date + timedelta(days=offset) for offset in range((last_date - first_date).days + 1)]


def format_dates(dates: Iterable[date | str]) -> str:
    """Return the dates as ranges, such as `2026-01-05 to 2026-01-09, 2026-01-12`."""
    ranges: list[list[date]] = []
    for day in sorted({date.fromisoformat(str(day)) for day in dates}):
        if ranges and day - ranges[-1][1] == timedelta(days=1):
            ranges[-1][1] = day
        else:
            ranges.append([day, day])
    texts = [str(start) if start == end else f"{start} to {end}" for start, end in ranges]
    if len(texts) > _MAX_LISTED_RANGES:
        texts[_MAX_LISTED_RANGES - 1 : -1] = ["..."]
    return ", ".join(texts)
