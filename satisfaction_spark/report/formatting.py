"""Formats numbers, names and notices for display in the report and the terminal."""

from collections.abc import Mapping
from datetime import date

from satisfaction_spark.core.dates import format_dates
from satisfaction_spark.core.documents import Estimate
from satisfaction_spark.core.documents.audit import Audit, InfluentialUser
from satisfaction_spark.report.rows import RescueRow

MEASURE_LABELS = {"auc": "AUC", "r2": "R²"}
ROW_STATUS_LABELS = {
    "kept": ("Kept", "Part of a session."),
    "rejected": ("Rejected", "Unusable. Each is in the rejects table, with its reason."),
    "duplicate": ("Duplicate", "Delivered more than once."),
    "bot": ("From bots", "A known crawler, a script, or more in a day than a person could do."),
    "orphan": ("Orphaned", "A click or conversion whose search was never logged."),
    "outside_session": ("Outside any session", "Activity with no search near it."),
}
NO_FAILURE_NOTICES = {
    "no_results": "Failure cannot be measured, because the log has no clicks. "
    "Searches with no results were mined instead.",
    "unknown": "There is no fix list, because failure cannot be measured. That takes a log with clicks, and with the "
    "searches that got none; or with result_count.",
}
LABEL_SOURCE_TEXTS = {
    "file": "a label file",
    "log": "the log itself",
    "weak": "weak labels: a stand-in for ratings, taken from the log",
}
LATER_CHECK_LABELS = {
    "confirmed": "Found on the earlier days, and confirmed on the later ones",
    "unconfirmed": "Found on the earlier days, but not confirmed on the later ones",
    "unchecked": "Not yet checked: the earlier days alone do not show it, so it may be new",
}
FEATURE_SET_LABELS = {
    "without_the_query": "Only who is searching, and when",
    "without_frequencies": "Those, and the query's own text",
}
NO_ANSWER_LABELS = {
    "original": "The query's own results",
    "original_with_suggestion": "Its own results, and a suggestion",
    "suggested_results": "A suggestion's results instead",
    "nothing": "Nothing at all",
    "url": "A web address",
    "malformed_url": "A malformed address",
    "gibberish": "Gibberish",
    "typo": "A typo",
    "unknown_term": "A term that has never worked",
    "too_many_terms": "Too many terms",
    "other": "Known terms that match nothing",
    "split": "Split into words",
    "joined": "Words joined",
    "punctuation": "Punctuation changed",
    "term": "A term added, dropped or replaced",
    "url_split": "An address made into words",
    "url_typo": "A typo in an address",
    "url_term": "Another term in an address",
    "url_order": "An address reordered",
    "url_punctuation": "An address's punctuation",
    "url_domain": "Another domain",
    "left": "Searched no more",
    "new_query": "Searched for something else",
    "reworded_without_click": "Reworded it, and never clicked",
    "reworded_and_clicked": "Reworded it, and clicked",
    "reworded": "Reworded it",
    "clicked": "Clicked all the same",
}
SWITCHING_LABELS = {
    "within_session": "Have a switch in them",
    "between_sessions": "Begin on another engine than the last one ended on",
    "failed_before": "Follow a failed search",
    "paid_off": "Pay off: of those, the next search did not fail",
    "same": "Is the same",
    "related": "Shares a term",
    "different": "Is different",
    "browser": "Directly, as from the browser's search box",
    "navigation": "By visiting the other engine",
    "query_for_engine": "By searching for its name",
    "loyal": "Loyal to one engine",
    "oscillating": "Oscillating",
    "defected": "Defected for good",
    "valid_click_share": "Share of clicks that were relevant",
    "effective_s": "Seconds on fruitful searches",
    "satisfaction": "Satisfaction",
    "ndcg": "nDCG@10",
}


def format_percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def format_value(value: float | None, unit: str) -> str:
    if value is None:
        return "n/a"
    return format_percent(value) if unit == "%" else f"{value:.1f} s" if unit == "s" else f"{value:.2f}"


def format_change(value: float, unit: str = "%") -> str:
    """Return the signed `value`, in percentage points if `unit` is `%`."""
    return f"{100 * value:+z.1f} pt" if unit == "%" else f"{value:+z.1f} s" if unit == "s" else f"{value:+z.2f}"


def describe_evidence(rescue: RescueRow) -> str:
    if rescue.evidence == "retyped":
        return f"{rescue.retyped_successes:,} of {rescue.retyped_users:,} who retyped it so succeeded"
    if rescue.evidence == "untried":
        return "untried"
    return f"{rescue.rewrite_success_rate:.0%} of {rescue.rewrite_searches:,} searches for it succeeded"


def format_estimate(estimate: Estimate) -> str:
    return f"{estimate.value:.3f} ({estimate.interval[0]:.3f} to {estimate.interval[1]:.3f})"


def list_log_notices(audit: Audit) -> list[str]:
    """Return the properties of the log that a reader needs in order to interpret its rates."""
    notices = []
    if audit.only_clicked_searches:
        notices.append(
            "The log holds only clicked searches, so failure and abandonment are unknown. To measure them, also log "
            "the searches that get no click."
        )
    if dates := audit.outages:
        notices.append(f"Search outage on {format_dates(dates)}: most searches had no results. They count as failed.")
    if dates := audit.click_tracking_lost:
        notices.append(f"Click tracking seems to have died on {format_dates(dates)}. Clicks count as unknown there.")
    return notices


def describe_influential_user(user: InfluentialUser) -> str:
    return f"One user, with {user.searches:,} searches, moves the failure rate by {format_change(user.shift)}."


def describe_window(first_date: date) -> str:
    return f"Rates, the fix list, queries and rescues cover the searches from {first_date}. Trends cover every date."


def describe_other_engines(shares: Mapping[str, float]) -> str:
    engines = ", ".join(f"{engine} ({format_percent(share)} of searches)" for engine, share in shares.items())
    return f"Rates and the fix list leave out other engines: {engines}. To choose the engines, set input.own_engine."


def humanize_name(name: str) -> str:
    return name.replace("thirty_second", "30-second").replace("users_", "user's ").replace("_", " ")
