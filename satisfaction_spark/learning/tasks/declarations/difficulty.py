"""Declares the task of predicting search difficulty at the end of each search."""

import polars as pl

from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.tasks import baselines
from satisfaction_spark.learning.tasks.task import Scale, Task

_QUERY_FAMILIES = ("query", "history", "results")
_is_first, _is_last = pl.col("search_number") == 1, pl.col("is_last")

TASK = Task(
    question="Is the user finding this need difficult?",
    unit=Unit.SEARCH,
    moment=Moment.SEARCH_END,
    scale=Scale.EITHER,
    families=(*_QUERY_FAMILIES, "behaviour", "so_far", "personal", "cohorts", "cursor", "markov", "content"),
    baselines=(baselines.SEARCH_NUMBER, baselines.NO_LONG_CLICK_COUNT),
    stages={"first_search": _is_first, "mid_session": ~_is_first & ~_is_last, "last_search": _is_last},
    source="Liu et al. 2014; Arguello 2014",
)
