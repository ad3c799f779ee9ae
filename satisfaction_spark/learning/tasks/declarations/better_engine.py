"""Declares the task of predicting, from the query text, whether another engine outperforms the main one."""

import polars as pl

from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.tasks.task import Baseline, Task

TASK = Task(
    question="Would another engine serve this query better than the main one?",
    unit=Unit.SEARCH,
    moment=Moment.BEFORE_SUBMISSION,
    label=pl.col("_other_is_better"),
    is_per_query=True,
    is_opt_in=True,
    families=("query", "terms"),
    baselines=(Baseline("query_length", [pl.col("normalized_query").str.len_chars()]),),
    source="White et al. 2008",
)
