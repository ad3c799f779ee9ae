"""Declares the task of predicting good abandonment before the query is submitted."""

import polars as pl

from satisfaction_spark.core import text
from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.tasks.task import Baseline, Task

TASK = Task(
    question="Could this query be satisfied without a click?",
    unit=Unit.SEARCH,
    moment=Moment.BEFORE_SUBMISSION,
    label_task="good_abandonment",
    families=("query", "history", "content"),
    baselines=(Baseline("is_question", [text.is_question(pl.col("normalized_query"))]),),
    source="Chuklin and Serdyukov 2012",
)
