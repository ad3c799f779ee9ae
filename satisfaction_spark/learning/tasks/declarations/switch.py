"""Declares the task of detecting an engine switch in a session whose switch events are masked."""

import polars as pl

from satisfaction_spark.learning.features.family import Moment, Unit, sum_past_sessions
from satisfaction_spark.learning.features.timeline import get_duration_s
from satisfaction_spark.learning.tasks import baselines
from satisfaction_spark.learning.tasks.task import Baseline, Task

_label = pl.when("is_last").then("_switched")
_user_rate = (sum_past_sessions(_label) + 0.5) / (sum_past_sessions(_label.is_not_null()) + 5)

TASK = Task(
    question="Did the user leave for another engine in this session?",
    unit=Unit.SESSION,
    moment=Moment.SESSION_END,
    label=pl.col("_switched"),
    hides_switches=True,
    statistics_share=0.5,
    families=("switch_global", "switch_personal", "session", "query", "results", "attributes"),
    baselines=(
        Baseline("users_switch_rate", [_user_rate]),
        baselines.MORE_SEARCHES,
        Baseline("duration", [get_duration_s("start", "session_end")]),
    ),
    source="Savenkov et al. 2013",
)
