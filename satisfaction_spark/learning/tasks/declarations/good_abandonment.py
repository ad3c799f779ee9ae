"""Declares the task of predicting satisfaction with a search that had no click."""

import polars as pl

from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.tasks.task import Baseline, Task

_FAMILIES = ("query", "results", "behaviour", "hindsight", "so_far", "earlier", "reformulation", "cursor")
_ENCODERS = ("attributes", "content", "context")

TASK = Task(
    question="Was the user satisfied, though they clicked nothing?",
    unit=Unit.SEARCH,
    moment=Moment.SESSION_END,
    families=(*_FAMILIES, *_ENCODERS),
    baselines=(
        Baseline("answer_shown", [pl.col("answer_shown").fill_null(False)]),
        Baseline("not_reformulated", [~pl.col("reformulated")]),
    ),
    has_reasons=True,
    source="Diriye et al. 2012; Song et al. 2014",
)
