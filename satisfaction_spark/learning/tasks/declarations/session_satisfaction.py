"""Declares the task of predicting satisfaction with a whole session."""

from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.tasks import baselines
from satisfaction_spark.learning.tasks.task import Task

TASK = Task(
    question="Was the user satisfied with this session?",
    unit=Unit.SESSION,
    moment=Moment.SESSION_END,
    families=("session", "cursor", "markov", "content", "context"),
    baselines=(baselines.SESSION_RULE, baselines.FEWER_SEARCHES),
    source="Hassan et al. 2010; Ageev et al. 2011; Wang et al. 2014",
)
