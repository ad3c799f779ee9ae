"""Detects stored dates that a run would remove or shrink, and builds the error that rejects the run."""

import shlex
from collections.abc import Collection, Sequence
from datetime import date

from satisfaction_spark.core.dates import format_dates
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.ingest.inference import DailyCounts
from satisfaction_spark.sessions.audit import get_daily_count, get_search_counts

_MIN_CLICKS = 10  # With fewer, one late event can move half of a date's clicks to another date.


def find_shrinking_dates(
    stored_days: DailyCounts, rebuilt_days: DailyCounts, dates: Collection[date], shrink_share: float
) -> list[date]:
    """Return those of `dates` that would lose `shrink_share` of their searches or clicks.

    A date is not listed if the input still has all of its usable rows: then a late event or a changed definition has
    moved or merged searches, and nothing is lost.
    """

    def is_shrinking(day: date, key: str, min_count: int) -> bool:
        stored_count = get_daily_count(stored_days, day, "count", key)
        max_count = (1 - shrink_share) * stored_count
        return stored_count >= min_count and get_daily_count(rebuilt_days, day, "count", key) <= max_count

    def has_all_rows(day: date) -> bool:
        count_keys = (("fate", "kept", "kept:folded"), ("action", "query"), ("action", "click"))
        return all(
            get_daily_count(rebuilt_days, day, *keys) >= get_daily_count(stored_days, day, *keys) for keys in count_keys
        )

    return sorted(
        day
        for day in dates
        if (is_shrinking(day, "searches", 1) or is_shrinking(day, "clicks", _MIN_CLICKS)) and not has_all_rows(day)
    )


def build_history_error(
    stored_days: DailyCounts, rebuilt_days: DailyCounts, shrinking_dates: Sequence[date], command: Sequence[str]
) -> UserError:
    """Build the error for `shrinking_dates`. `command` is the rejected command line without its dates."""
    stored_counts, new_counts = get_search_counts(stored_days), get_search_counts(rebuilt_days)
    removed_dates = [day for day in shrinking_dates if str(day) not in new_counts]
    reduced_dates = [day for day in shrinking_dates if str(day) in new_counts]
    lines = ["This run would lose stored history, so nothing was changed."]
    if removed_dates:
        date_count, date_list = len(removed_dates), format_dates(removed_dates)
        lines.append(f"  The input has no searches on these stored dates ({date_count:,}): {date_list}.")
    if reduced_dates:
        changes = (
            f"{key} from {sum(stored_counts[str(day)][key] for day in reduced_dates):,} "
            f"to {sum(new_counts[str(day)][key] for day in reduced_dates):,}"
            for key in ("searches", "clicks")
        )
        lines.append(f"  These stored dates would shrink, {' and '.join(changes)}: {format_dates(reduced_dates)}.")
    if safe_dates := sorted(set(map(date.fromisoformat, new_counts)) - set(shrinking_dates)):
        last_shrinking_date = max((day for day in shrinking_dates if day < safe_dates[-1]), default=date.min)
        first_date = min(day for day in safe_dates if day > last_shrinking_date)
        lines.append("To add the input's dates and keep the others, run this command with the same other flags:")
        lines.append(f"  {shlex.join([*command, '--from', str(first_date), '--to', str(safe_dates[-1])])}")
    else:
        lines.append("Check that the input is complete. To rebuild only some dates, specify --from and --to.")
    lines.append("To discard the stored rows of those dates, add --replace. For a different log, choose another --out.")
    return UserError("\n".join(lines))
