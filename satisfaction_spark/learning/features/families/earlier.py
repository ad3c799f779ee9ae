"""Features of the session's searches before the current one."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment, get_previous, safe_divide, sum_to_row
from satisfaction_spark.learning.features.timeline import get_duration_s

clicks, has_long_click, max_dwell_s = pl.col("n_clicks"), pl.col("n_long") > 0, pl.col("max_dwell_s").fill_null(0)


def _compute_share(condition: pl.Expr) -> pl.Expr:
    return safe_divide(get_previous(sum_to_row(condition)), pl.col("search_number") - 1)


FAMILY = Family(
    doc="The outcomes of the session's earlier searches.",
    available_at=Moment.BEFORE_SUBMISSION,
    features=[
        Feature("clicks", get_previous(clicks), "Clicks on the previous search."),
        Feature("longest_dwell_s", get_previous(max_dwell_s), "The previous search's longest dwell."),
        Feature("was_empty", get_previous(pl.col("result_count") == 0), "Whether the previous search had no results."),
        Feature("abandoned_share", _compute_share(clicks == 0), "The share of earlier searches with no click."),
        Feature("long_click_share", _compute_share(has_long_click), "The share of earlier searches with a long click."),
        Feature("elapsed_s", get_duration_s("start", "timestamp"), "Time since the session began."),
    ],
)
