"""Declares the task of predicting user frustration at the end of each search."""

from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.tasks import baselines
from satisfaction_spark.learning.tasks.task import Scale, Task

TASK = Task(
    question="Is the user frustrated by now?",
    unit=Unit.SEARCH,
    moment=Moment.SEARCH_END,
    scale=Scale.EITHER,
    families=("behaviour", "reformulation", "so_far", "personal", "cohorts", "cursor", "sensors", "markov"),
    baselines=(baselines.SEARCH_NUMBER, baselines.NO_LONG_CLICK_COUNT),
    source="Feild 2009",
)
