"""Declares the task of predicting search failure when the results are shown."""

import polars as pl

from satisfaction_spark.learning.features.families import history
from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.tasks.task import Baseline, Task

TASK = Task(
    question="Will this search fail?",
    unit=Unit.SEARCH,
    moment=Moment.RESULTS_SHOWN,
    label=pl.col("failed"),
    families=("query", "calendar", "reformulation", "history", "results", "earlier", "habits", "attributes"),
    baselines=(Baseline("past_failure_rate_of_query", [history.failure_rate]),),
    source="Guo et al. 2010",
)
