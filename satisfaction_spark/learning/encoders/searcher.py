"""Encodes the attributes that describe the user, which are known before a query is submitted."""

from functools import partial

from satisfaction_spark.learning.encoders import Encoder
from satisfaction_spark.learning.encoders.attributes import apply_attributes, fit_attributes
from satisfaction_spark.learning.features.family import Moment

_USER_ATTRIBUTES = ("device", "market", "country", "language", "locale", "logged_in", "is_logged_in")

ENCODER = Encoder(
    doc="The features of `attributes` that describe the user, and so are known before the query is submitted.",
    available_at=Moment.BEFORE_SUBMISSION,
    features={", ".join(_USER_ATTRIBUTES): "The mean label of the attribute's value, if the log has it."},
    fit=partial(fit_attributes, subset=_USER_ATTRIBUTES),
    apply=apply_attributes,
)
