"""Builds `audit.json`: the status counts of the input rows, the missing signals and the dates with anomalies."""

from collections.abc import Collection, Mapping
from datetime import date
from typing import Any

import numpy as np

from satisfaction_spark.core import tables
from satisfaction_spark.core.documents.audit import FATES, Audit
from satisfaction_spark.core.log_metadata import LogMetadata, Signal
from satisfaction_spark.core.settings import Settings, WindowSettings
from satisfaction_spark.ingest import inference
from satisfaction_spark.ingest.inference import OTHER_NAMES, DailyCounts, sum_fact
from satisfaction_spark.ingest.schema import ACTIONS

_SIGNAL_USES = {  # The results that are unavailable without each signal.
    Signal.CLICKS: "the failure rate, abandonment and every click metric, and search_failure",
    Signal.DWELL: "the quick-back rate; only a session's last click can count as satisfied",
    Signal.POSITIONS: "reciprocal rank",
    Signal.RESULT_COUNTS: "the no-result rate and its causes, and no_answer",
    Signal.CONVERSIONS: "the conversion rate",
    Signal.SWITCHES: "describing switching, and the switch tasks unless a label file marks the switches",
}

_MIN_DAILY_SEARCHES = 10
_OUTAGE_SHARE, _TOTAL_OUTAGE_SHARE = 0.5, 0.95  # Of a date's searches, those with no results and no click.


def list_search_dates(audit: Audit) -> list[date]:
    """Return the dates that have a search, in ascending order."""
    return sorted(date.fromisoformat(day) for day, facts in audit.days.items() if "count" in facts)


def list_window_dates(audit: Audit, settings: WindowSettings) -> list[date]:
    """Return the dates of the latest `days` days, and earlier ones until they hold `min_searches` searches."""
    dates, start_index, search_count = list_search_dates(audit), 0, 0
    for index, day in reversed(list(enumerate(dates))):
        if (dates[-1] - day).days >= settings.days and search_count >= settings.min_searches:
            start_index = index + 1
            break
        search_count += get_daily_count(audit.days, day, "count", "searches")
    return dates[start_index:]


def get_search_counts(days: DailyCounts) -> dict[str, dict[str, int]]:
    """Return the fact `count` of each date that has a search."""
    return {day: facts["count"] for day, facts in days.items() if "count" in facts}


def get_daily_count(days: DailyCounts, day: date, fact: str, *keys: str) -> int:
    return sum(days.get(str(day), {}).get(fact, {}).get(key, 0) for key in keys)


def build_audit(
    days: DailyCounts, metadata: LogMetadata, renamed_columns: Collection[str], settings: Settings
) -> Audit:
    """Build the audit. `renamed_columns` are spelled as in the input, which a served model must accept too."""
    fates, counts = sum_fact(days, "fate"), sum_fact(days, "count")

    def count_by_reason(fate: str) -> dict[str, int]:
        details = {key.partition(":")[2]: rows for key, rows in fates.items() if key.startswith(f"{fate}:")}
        return _sort_by_count(details)

    totals: dict[str, Any] = {fate: fates[fate] + sum(count_by_reason(fate).values()) for fate in FATES}
    totals |= {name: counts[name] for name in ("sessions", "searches", "clicks")}
    other_actions = {action: rows for action, rows in sum_fact(days, "action").items() if action not in ACTIONS}
    zero_positions = sum_fact(days, "position_0")
    return Audit(
        format_version=tables.FORMAT_VERSION,
        input_rows=sum_fact(days, "input")["rows"],
        **totals,
        rejected_by_reason=count_by_reason("rejected"),
        bot_by_rule=count_by_reason("bot"),
        folded_query_rows=fates["kept:folded"],
        unreadable_values=_sort_by_count(sum_fact(days, "unreadable")),
        other_actions=_sort_by_count(other_actions),
        position_base=_get_position_bases(days, metadata),
        stray_positions=sum(rows for key, rows in zero_positions.items() if metadata.position_bases.get(key)),
        renamed_columns=sorted(renamed_columns),
        signals=sorted(signal.value for signal in metadata.signals),
        missing_signals={key.value: text for key, text in _SIGNAL_USES.items() if key not in metadata.signals},
        only_clicked_searches=inference.has_only_clicked_searches(days, settings.audit),
        outages=find_outage_dates(days),
        click_tracking_lost=find_untracked_dates(days, "clicked_searches"),
        switch_tracking_lost=find_untracked_switch_dates(days),
        time_zone=settings.input.time_zone,
        outcome_attributes=settings.input.outcomes,
        session_settings=settings.sessions.model_dump(),
        simulated=counts["simulated_searches"] > 0,
        days={day: dict(sorted(facts.items())) for day, facts in sorted(days.items())},
    )


def is_mostly_simulated(days: DailyCounts) -> bool:
    counts = sum_fact(days, "count")
    return 2 * counts["simulated_searches"] > counts["searches"]


def _sort_by_count(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _get_position_bases(days: DailyCounts, metadata: LogMetadata) -> dict[str, int]:
    """Return the position base by application: "" for rows without one, `OTHER_NAMES` for those hidden for privacy."""
    names = {str(inference.hash_name(name)): name for name in ("", *sum_fact(days, "application"))}
    descending_bases = sorted(metadata.position_bases.items(), key=lambda item: -item[1])
    return dict(sorted({names.get(key, OTHER_NAMES): base for key, base in descending_bases}.items()))


def find_outage_dates(days: DailyCounts) -> list[str]:
    """Return the dates on which most searches had no results, and at least twice the baseline share."""
    shares = {
        day: count.get("no_result_searches", 0) / count["searches"]
        for day, count in get_search_counts(days).items()
        if count["searches"] >= _MIN_DAILY_SEARCHES
    }
    if not shares:
        return []
    baseline_share = np.quantile(list(shares.values()), 0.25, method="lower")
    threshold = min(max(_OUTAGE_SHARE, 2 * baseline_share), _TOTAL_OUTAGE_SHARE)
    return sorted(day for day, share in shares.items() if share >= threshold)


def find_untracked_dates(days: DailyCounts, count_key: str) -> list[str]:
    """Return the dates where `count_key` is below 20% of its baseline rate and its expected count is at least 15.

    Searches with no results are excluded, because they cannot be clicked.
    """
    counts = get_search_counts(days)
    totals = {day: count["searches"] - count.get("no_result_searches", 0) for day, count in counts.items()}
    rates = {day: counts[day][count_key] / total for day, total in totals.items() if total >= _MIN_DAILY_SEARCHES}
    if not rates:
        return []
    baseline_rate = np.quantile(list(rates.values()), 0.75, method="higher")  # Valid even if most are untracked.
    return sorted(day for day, rate in rates.items() if rate < baseline_rate / 5 and baseline_rate * totals[day] >= 15)


def find_untracked_switch_dates(days: DailyCounts) -> list[str]:
    """Return the dates without switch tracking. Switches are rare, so the dates after the last are also pooled."""
    counts = get_search_counts(days)
    last_switch_day = max((day for day, count in counts.items() if count["switched_searches"]), default="")
    later_counts = {day: count["searches"] for day, count in counts.items() if day > last_switch_day}
    switches, searches = (sum(count[name] for count in counts.values()) for name in ("switched_searches", "searches"))
    has_stopped = switches * sum(later_counts.values()) >= 10 * max(searches - sum(later_counts.values()), 1)
    return sorted({*find_untracked_dates(days, "switched_searches"), *(later_counts if has_stopped else ())})
