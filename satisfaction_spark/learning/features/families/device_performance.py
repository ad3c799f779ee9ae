"""Search performance features of the preceding session on another device."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment
from satisfaction_spark.learning.switching.session_measures import PERFORMANCE_MEASURES

FAMILY = Family(
    doc="The search performance of the preceding session on another device, measured by satisfied clicks.",
    available_at=Moment.BEFORE_SUBMISSION,
    features=[Feature(name, pl.col(f"_before_{name}"), doc) for name, doc in PERFORMANCE_MEASURES.items()],
)
