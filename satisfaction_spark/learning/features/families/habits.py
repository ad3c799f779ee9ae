"""Features of the user's behaviour in earlier sessions."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment, safe_divide
from satisfaction_spark.learning.features.user_totals import get_past_total

past_search_count = get_past_total("searches")
past_session_count = get_past_total("sessions")
is_advanced = get_past_total("operators") > 0


def _average_past(name: str) -> pl.Expr:
    return safe_divide(get_past_total(name), past_search_count)


mean_log_dwell = safe_divide(get_past_total("log_dwell"), get_past_total("dwells"))

FAMILY = Family(
    doc="How this user searched in earlier sessions (Hassan and White 2013). Rates are null for a first session.",
    available_at=Moment.BEFORE_SUBMISSION,
    features=[
        Feature("sessions", past_session_count, "Earlier sessions."),
        Feature(
            "searches_per_session", safe_divide(past_search_count, past_session_count), "The mean searches per session."
        ),
        Feature("clicks_per_search", _average_past("clicks"), "Clicks per search."),
        Feature("abandonment_rate", _average_past("abandoned"), "The share of searches with no click."),
        Feature("long_click_rate", _average_past("with_long_click"), "The share of searches with a long click."),
        Feature("reformulation_rate", _average_past("reformulated"), "The share of searches reformulated."),
        Feature("chars_per_query", _average_past("query_chars"), "The mean query length."),
        Feature("search_s", _average_past("duration_s"), "The mean time on a search."),
        Feature("log_dwell", mean_log_dwell, "The mean logarithm of dwell."),
        Feature("is_advanced", is_advanced, "Whether the user has used a search operator."),
    ],
)
