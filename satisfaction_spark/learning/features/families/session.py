"""Features of the outcome and effort of a whole session."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment, safe_divide, sum_session
from satisfaction_spark.learning.features.timeline import get_duration_s

searches = pl.col("last_row") - pl.col("session_row") + 1
clicks, dwell_s = sum_session(pl.col("n_clicks")), sum_session(pl.col("total_dwell"))
max_dwell_s = pl.col("max_dwell_s").fill_null(0)
long_click_share = sum_session(pl.col("n_long") > 0) / searches
quick_back_share = safe_divide(sum_session(pl.col("n_quick")), clicks)
ends_in_success = (pl.col("n_long") + pl.col("n_convert") > 0).gather(pl.col("last_row"))

FAMILY = Family(
    doc="The whole session's outcome and effort (Fox et al. 2005; Jiang et al. 2015).",
    available_at=Moment.SESSION_END,
    features=[
        Feature("searches", searches, "Searches."),
        Feature("duration_s", get_duration_s("start", "session_end"), "The session's duration."),
        Feature("clicks", clicks, "Clicks."),
        Feature("clicks_per_search", clicks / searches, "Clicks per search."),
        Feature("abandoned", sum_session(pl.col("n_clicks") == 0), "Searches with no click."),
        Feature("long_click_share", long_click_share, "The share of searches with a long click."),
        Feature("quick_back_share", quick_back_share, "The share of clicks that were quick backs."),
        Feature("dwell_per_search_s", dwell_s / searches, "Dwell per search."),
        Feature("mean_dwell_s", safe_divide(dwell_s, sum_session(pl.col("n_dwells"))), "The mean dwell."),
        Feature("longest_dwell_s", max_dwell_s.max().over("session_row"), "The longest dwell."),
        Feature("opening_dwell_s", max_dwell_s.gather(pl.col("session_row")), "The first search's longest dwell."),
        Feature("closing_dwell_s", max_dwell_s.gather(pl.col("last_row")), "The last search's longest dwell."),
        Feature("ends_well", ends_in_success, "Whether the last search had a long click or a conversion."),
        Feature("deepest_position", pl.col("max_position").max().over("session_row"), "The deepest clicked position."),
        Feature("reformulations", sum_session(pl.col("reformulated")), "Searches that were reformulated."),
        Feature("page_turns", sum_session(pl.col("n_page")), "Turns to another page of results."),
        Feature("conversions", sum_session(pl.col("n_convert")), "Conversions."),
        Feature("switches", sum_session(pl.col("n_switch")), "Switches."),
    ],
)
