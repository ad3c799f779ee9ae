"""Features of a click that depend on later clicks in its search and session."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment, Unit, safe_divide

in_session = pl.col("in_session")
dwell_s, time = pl.when(in_session).then("dwell_s"), pl.when(in_session).then("timestamp")
has_next = ((pl.col("row") == pl.col("row").shift(-1)) & in_session.shift(-1)).fill_null(False)
gap_s = pl.when(has_next).then(pl.col("after_s").shift(-1) - pl.col("after_s"))
search_dwell_s, session_dwell_s = (dwell_s.sum().over(key).round(3) for key in ("row", "session_row"))
relative_log_dwell = dwell_s.log1p() - dwell_s.log1p().median().over("session_row")

FAMILY = Family(
    doc="What followed the click, and how it compares with the others of its search and session.",
    available_at=Moment.SESSION_END,
    unit=Unit.CLICK,
    features=[
        Feature("ends_search", ~has_next, "Whether it was the search's last click."),
        Feature("ends_session", time == time.max().over("session_row"), "Whether it was the session's last click."),
        Feature("next_dwell_s", pl.when(has_next).then(dwell_s.shift(-1)), "The next click's dwell."),
        Feature("to_next_s", gap_s, "Time to the search's next click."),
        Feature("search_share", safe_divide(dwell_s, search_dwell_s), "Its share of the search's dwell."),
        Feature("session_share", safe_divide(dwell_s, session_dwell_s), "Its share of the session's dwell."),
        Feature("against_session", relative_log_dwell, "Its log dwell minus the session's median log dwell."),
        Feature("is_longest", dwell_s == dwell_s.max().over("row"), "Whether it had the search's longest dwell."),
    ],
)
