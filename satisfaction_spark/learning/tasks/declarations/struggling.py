"""Declares the task of classifying a session as struggling or exploring."""

from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.tasks import baselines
from satisfaction_spark.learning.tasks.task import Task

TASK = Task(
    question="Was the user struggling in this session, rather than exploring?",
    unit=Unit.SESSION,
    moment=Moment.SESSION_END,
    families=("session", "so_far", "habits", "markov", "dwell"),
    baselines=(baselines.MORE_SEARCHES, baselines.NO_LONG_CLICK_COUNT),
    source="Hassan et al. 2014",
)
