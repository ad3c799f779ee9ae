"""Features of the change of device that preceded a session."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment


def _is_handheld(column: str) -> pl.Expr:
    return pl.col(column).str.contains("(?i)mobile|phone|tablet|ios|android")


FAMILY = Family(
    doc="The change of device that led to this session. Null for a session that continues none on another device.",
    available_at=Moment.BEFORE_SUBMISSION,
    features=[
        Feature("from_handheld", _is_handheld("_before_device"), "Whether the earlier device is a phone or tablet."),
        Feature("to_handheld", _is_handheld("_before_next_device"), "Whether this device is a phone or tablet."),
        Feature("gap_s", pl.col("_before_gap_s"), "The time between the two sessions."),
    ],
)
