"""Features of the searches before and after a session's first engine switch."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment, get_next, sum_session, sum_to_row
from satisfaction_spark.learning.features.query_similarity import add_query_similarity

is_first_switch = (pl.col("n_switch") > 0) & (sum_to_row(pl.col("n_switch") > 0) == 1)
failure_count = sum_to_row(pl.col("n_long") == 0)
is_repeat = pl.col("reformulation") == "repeat"
max_dwell_s = pl.col("max_dwell_s").fill_null(0)


def _get_at_switch(value: pl.Expr) -> pl.Expr:
    switch_value = pl.when(is_first_switch).then(value.cast(pl.Float64))
    return pl.when(sum_session(switch_value.is_not_null()) > 0).then(sum_session(switch_value))


FAMILY = Family(
    doc="The searches either side of the session's first switch (Guo et al. 2011). Null for a session with none.",
    available_at=Moment.SESSION_END,
    prepare=add_query_similarity,
    features=[
        Feature("searches_before", _get_at_switch(pl.col("search_number")), "Searches up to the switch."),
        Feature("misses_before", _get_at_switch(failure_count), "Searches up to the switch with no long click."),
        Feature("clicks_before", _get_at_switch(pl.col("n_clicks")), "Clicks on the search that ended in the switch."),
        Feature("dwell_before_s", _get_at_switch(max_dwell_s), "The longest dwell of that search."),
        Feature("results_before", _get_at_switch(pl.col("result_count")), "The result count of that search."),
        Feature("same_query", _get_at_switch(get_next(is_repeat)), "Whether the next query was the same."),
        Feature("jaccard", _get_at_switch(get_next(pl.col("jaccard"))), "The term overlap with the next query."),
        Feature("clicks_after", _get_at_switch(get_next(pl.col("n_clicks"))), "Clicks on the next search."),
        Feature("dwell_after_s", _get_at_switch(get_next(max_dwell_s)), "The next search's longest dwell."),
        Feature("searches_after", _get_at_switch(pl.col("last_row") - pl.col("row")), "Searches after the switch."),
    ],
)
