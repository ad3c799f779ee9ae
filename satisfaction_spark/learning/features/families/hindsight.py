"""Features of a search that depend on later events in its session."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment, get_next, safe_divide, sum_session
from satisfaction_spark.learning.features.query_similarity import add_query_similarity

clicks, dwell_s, max_dwell_s = pl.col("n_clicks"), pl.col("total_dwell"), pl.col("max_dwell_s").fill_null(0)
is_last, next_type = pl.col("is_last"), get_next(pl.col("reformulation"))
relative_log_dwell = max_dwell_s.log1p() - max_dwell_s.max().over("session_row").log1p()

FAMILY = Family(
    doc="What came after the search, and how it compares with the rest of its session (Hassan et al. 2013).",
    available_at=Moment.SESSION_END,
    prepare=add_query_similarity,
    features=[
        Feature("ends_session", is_last, "Whether it was the session's last search."),
        Feature("ends_goal", is_last | next_type.eq_missing("new"), "Whether it was its goal's last search."),
        Feature("exited", pl.col("n_exit") > 0, "Whether it ended in an exit, and not a new query or a timeout."),
        Feature("reformulated", pl.col("reformulated"), "Whether the next search reformulated it."),
        Feature("next_jaccard", get_next(pl.col("jaccard")), "Its term overlap with the next query."),
        Feature("next_edit_similarity", get_next(pl.col("edit_similarity")), "Its edit similarity to the next query."),
        Feature("next_specialises", next_type.eq_missing("specialise"), "Whether the next query only added terms."),
        Feature("next_clicks", get_next(clicks), "Clicks on the next search."),
        Feature("next_longest_dwell_s", get_next(max_dwell_s), "The next search's longest dwell."),
        Feature("later_searches", pl.col("last_row") - pl.col("row"), "Searches after it."),
        Feature("later_clicks", pl.col("n_later_clicks"), "Clicks on its results after the next search had begun."),
        Feature("dwell_share", safe_divide(dwell_s, sum_session(dwell_s)), "Its share of the session's dwell."),
        Feature("click_share", safe_divide(clicks, sum_session(clicks)), "Its share of the session's clicks."),
        Feature("against_best", relative_log_dwell, "Its longest dwell minus the session's longest, on a log scale."),
    ],
)
