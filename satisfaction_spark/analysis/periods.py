"""Splits a log's dates into a training period and a later validation period."""

import math
from collections.abc import Sequence
from datetime import date


def get_validation_start(days: Sequence[date], later_share: float) -> date:
    """Return the first of the last `later_share` of the sorted `days`. Given several, at least one precedes it."""
    return days[-min(math.ceil(later_share * len(days)), len(days) - 1)]


def get_training_end(days: Sequence[date], later_share: float) -> date | None:
    """Return the last of the sorted `days` before the validation period, or None if there is only one."""
    return days[days.index(get_validation_start(days, later_share)) - 1] if len(days) > 1 else None
