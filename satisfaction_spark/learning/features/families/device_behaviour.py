"""Behaviour features of the preceding session on another device."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment
from satisfaction_spark.learning.switching.session_measures import BEHAVIOUR_MEASURES

FAMILY = Family(
    doc="The person's behaviour in the preceding session on another device.",
    available_at=Moment.BEFORE_SUBMISSION,
    features=[Feature(name, pl.col(f"_before_{name}"), doc) for name, doc in BEHAVIOUR_MEASURES.items()],
)
