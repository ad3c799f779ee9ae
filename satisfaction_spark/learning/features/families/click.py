"""Features of a click and the preceding clicks."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment, Unit

dwell_s, position = pl.col("dwell_s"), pl.col("position")
has_previous = pl.col("row") == pl.col("row").shift()
session_rank = pl.col("timestamp").rank("min").over("session_row")

FAMILY = Family(
    doc="The click itself, and those before it.",
    available_at=Moment.SESSION_END,
    unit=Unit.CLICK,
    features=[
        Feature("dwell_s", dwell_s, "The click's dwell."),
        Feature("position", position, "The clicked position."),
        Feature("after_s", pl.col("after_s"), "Time since the query."),
        Feature("number", pl.int_range(1, pl.len() + 1).over("row"), "Its 1-based index among the search's clicks."),
        Feature("session_number", session_rank, "Its 1-based index among the session's clicks."),
        Feature("earlier_visits", pl.col("prior_clicks"), "The session's earlier clicks on the same result."),
        Feature("jump", pl.when(has_previous).then(position.diff()), "Its position minus the previous click's."),
        Feature("previous_dwell_s", pl.when(has_previous).then(dwell_s.shift()), "The previous click's dwell."),
    ],
)
