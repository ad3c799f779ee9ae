"""Declares the task of predicting satisfaction with a search, after its session ends."""

from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.tasks import baselines
from satisfaction_spark.learning.tasks.task import Task

TASK = Task(
    question="Was the user satisfied with this search?",
    unit=Unit.SEARCH,
    moment=Moment.SESSION_END,
    families=("behaviour", "hindsight", "results", "cursor", "sensors", "markov", "dwell", "content", "context"),
    baselines=(baselines.THIRTY_SECOND_RULE, baselines.LONGEST_DWELL),
    source="Fox et al. 2005; Hassan et al. 2013",
)
