"""Declares the task of predicting satisfaction with a clicked result."""

import polars as pl

from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.features.timeline import WEAK_CLICK_LABEL
from satisfaction_spark.learning.tasks.task import Baseline, Task

TASK = Task(
    question="Was the clicked result useful?",
    unit=Unit.CLICK,
    moment=Moment.SESSION_END,
    label=WEAK_CLICK_LABEL,
    is_opt_in=True,
    weak_families=("click", "query", "dwell"),
    families=("click", "click_hindsight", "query", "behaviour", "hindsight", "cursor", "dwell", "content", "context"),
    baselines=(
        Baseline("thirty_second_rule", [pl.col("is_long")], Unit.CLICK),
        Baseline("dwell", [pl.col("dwell_s")], Unit.CLICK),
    ),
    source="Kim et al. 2014",
)
