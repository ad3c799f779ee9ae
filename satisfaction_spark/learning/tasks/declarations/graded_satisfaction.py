"""Declares the task of predicting a session's rating on a graded scale."""

import polars as pl

from satisfaction_spark.learning.features.family import Moment, Unit, sum_session
from satisfaction_spark.learning.tasks import baselines
from satisfaction_spark.learning.tasks.task import Baseline, Scale, Task

_long_clicks = sum_session(pl.col("n_long"))
_gain = [_long_clicks, _long_clicks / baselines.session_searches, sum_session(pl.col("total_dwell"))]
_effort = [baselines.session_searches, sum_session(pl.col("n_clicks")), sum_session(pl.col("max_position"))]

TASK = Task(
    question="How would the user rate this session?",
    unit=Unit.SESSION,
    moment=Moment.SESSION_END,
    scale=Scale.GRADED,
    families=("session", "cursor", "markov", "content", "context"),
    baselines=(Baseline("poisson_gain_and_effort", [*_gain, *_effort]),),
    source="Jiang et al. 2015",
)
