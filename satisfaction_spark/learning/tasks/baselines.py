"""Rule-based baselines that several tasks share."""

import polars as pl

from satisfaction_spark.learning.features.family import sum_session, sum_to_row
from satisfaction_spark.learning.tasks.task import Baseline

session_searches = pl.col("last_row") - pl.col("session_row") + 1

# Uses the stored `failed` column, which includes later events, so that the rule is never weaker than in the report.
THIRTY_SECOND_RULE = Baseline("thirty_second_rule", [~pl.col("failed").fill_null(True)])
SESSION_RULE = Baseline("thirty_second_rule", [sum_session(~pl.col("failed")) / session_searches])
LONGEST_DWELL = Baseline("longest_dwell", [pl.when(pl.col("n_clicks") == 0).then(0).otherwise("max_dwell_s")])
FEWER_SEARCHES = Baseline("fewer_searches", [-session_searches.cast(pl.Int32)])
MORE_SEARCHES = Baseline("more_searches", [session_searches])
SEARCH_NUMBER = Baseline("searches_so_far", [pl.col("search_number")])
NO_LONG_CLICK_COUNT = Baseline("searches_without_a_long_click", [sum_to_row(pl.col("n_long") == 0)])
