"""Declares the task of predicting whether dissatisfaction caused an engine switch."""

import polars as pl

from satisfaction_spark.learning.features.families.around_switch import is_first_switch
from satisfaction_spark.learning.features.family import Moment, Unit, sum_session
from satisfaction_spark.learning.tasks.task import Baseline, Task

TASK = Task(
    question="Did the user switch out of dissatisfaction?",
    unit=Unit.SESSION,
    moment=Moment.SESSION_END,
    families=("around_switch", "session", "query", "habits"),
    baselines=(Baseline("no_long_click_before", [sum_session(is_first_switch & (pl.col("n_long") == 0))]),),
    has_reasons=True,
    source="Guo et al. 2011",
)
