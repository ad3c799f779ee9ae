"""The subset of the `cursor` features that is independent of clicks."""

from satisfaction_spark.learning.features.families import cursor
from satisfaction_spark.learning.features.family import Family, Moment

_FEATURE_NAMES = ("moves", "distance_px", "scrolls", "scroll_px", "speed_px_s")

FAMILY = Family(
    doc="The cursor and touch features that reveal neither clicks nor dwell.",
    available_at=Moment.SEARCH_END,
    features=[feature for feature in cursor.FAMILY.features if feature.name in _FEATURE_NAMES],
)
