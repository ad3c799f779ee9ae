"""Declares the task of predicting whether the next action is an engine switch."""

import polars as pl

from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.tasks import baselines
from satisfaction_spark.learning.tasks.task import Task

TASK = Task(
    question="Will the next action be a switch?",
    unit=Unit.SEARCH,
    moment=Moment.SEARCH_END,
    label=pl.col("switched"),
    is_opt_in=True,
    families=("lead_up", "episodes", "query", "reformulation", "results", "earlier", "habits", "attributes"),
    baselines=(baselines.SEARCH_NUMBER,),
    source="White and Dumais 2009",
)
