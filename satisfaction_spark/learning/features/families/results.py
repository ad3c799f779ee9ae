"""Features of the result page of a search."""

import polars as pl

from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Family, Feature, Moment, get_previous, safe_divide
from satisfaction_spark.learning.features.timeline import add_row_totals

ids = pl.col("result_ids")
repeated_share = safe_divide(ids.list.set_intersection(get_previous(ids)).list.len(), ids.list.len())
visited_count = pl.when(ids.is_not_null()).then(pl.col("visited").fill_null(0))


def _add_visited_count(context: FeatureContext) -> pl.DataFrame:
    """Add `visited`: the number of listed results that were clicked earlier in the session."""
    searches, clicks = context.searches, context.clicks.select("session_row", "result_id", "timestamp").drop_nulls()
    results = searches.select("row", "session_row", "timestamp", result_id=ids).drop_nulls().explode("result_id")
    first_clicks = clicks.group_by("session_row", "result_id").agg(clicked_at=pl.col("timestamp").min())
    visits = results.join(first_clicks, on=["session_row", "result_id"])
    visits = visits.filter(pl.col("clicked_at") < pl.col("timestamp"))
    return add_row_totals(searches, visits.group_by("row").len("visited"))


FAMILY = Family(
    doc="What the result page showed.",
    available_at=Moment.RESULTS_SHOWN,
    prepare=_add_visited_count,
    features=[
        Feature("count", pl.col("result_count"), "The number of results."),
        Feature("is_empty", pl.col("result_count") == 0, "Whether there were no results."),
        Feature("has_suggestion", pl.col("suggestion").fill_null("") != "", "Whether a correction was offered."),
        Feature("suggestion_applied", pl.col("suggestion_applied"), "Whether a correction was applied automatically."),
        Feature("answer_shown", pl.col("answer_shown").fill_null(False), "Whether a direct answer was shown."),
        Feature("repeated_share", repeated_share, "The share of listed results that the previous search also listed."),
        Feature("visited", visited_count, "Listed results that were clicked earlier in the session."),
    ],
)
