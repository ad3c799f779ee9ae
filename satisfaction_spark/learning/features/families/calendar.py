"""Features of the local time of a search."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment

FAMILY = Family(
    doc="When the search was made, in `input.time_zone`.",
    available_at=Moment.BEFORE_SUBMISSION,
    features=[
        Feature("hour", pl.col("local_time").dt.hour(), "The hour of the day."),
        Feature("is_weekend", pl.col("local_time").dt.weekday() > 5, "Whether it is Saturday or Sunday."),
    ],
)
