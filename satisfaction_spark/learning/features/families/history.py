"""Features of the outcomes of the same query on earlier days."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment, safe_divide

_PRIOR_SEARCHES = 5  # Pseudo-count, half of it failures, that smooths the failure rate of a rare query.


def _get_past(name: str) -> pl.Expr:
    return pl.col(f"_past_{name}")


failure_rate = (_get_past("failures") + _PRIOR_SEARCHES / 2) / (_get_past("judged") + _PRIOR_SEARCHES)
search_count = _get_past("searches").fill_null(0)
click_through_rate = safe_divide(_get_past("clicked"), _get_past("judged"))
no_result_rate = safe_divide(_get_past("empty"), _get_past("searches"))

FAMILY = Family(
    doc="The outcomes of the same query on earlier days, once enough users have typed it.",
    available_at=Moment.BEFORE_SUBMISSION,
    features=[
        Feature("searches", search_count, "Earlier searches for the query."),
        Feature("failure_rate", failure_rate, "The smoothed share of earlier searches that failed."),
        Feature("click_through_rate", click_through_rate, "The share of earlier searches with a click."),
        Feature("no_result_rate", no_result_rate, "The share of earlier searches with no results."),
    ],
)
