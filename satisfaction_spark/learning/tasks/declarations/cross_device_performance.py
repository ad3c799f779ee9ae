"""Declares the task of predicting the nDCG of a search after a change of device."""

import polars as pl

from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.switching.session_summaries import compute_search_ndcg
from satisfaction_spark.learning.tasks.label_matching import get_click_grades
from satisfaction_spark.learning.tasks.task import Baseline, Scale, Task

_DEVICE_FAMILIES = ("device_change", "device_performance", "device_behaviour")


def _compute_ndcg_labels(context: FeatureContext) -> pl.Series:
    ndcg = compute_search_ndcg(context, get_click_grades(context))["ndcg"]
    return ndcg.set(context.searches["_before_gap_s"].is_null(), None)


TASK = Task(
    question="How good will this search's results prove, after a change of device?",
    unit=Unit.SEARCH,
    moment=Moment.SEARCH_END,
    scale=Scale.GRADED,
    label=_compute_ndcg_labels,
    is_opt_in=True,
    # The label is computed from the search's clicks, so families that use those clicks are excluded.
    families=("query", "reformulation", "results", "earlier", "cursor_only", *_DEVICE_FAMILIES),
    compared_families=_DEVICE_FAMILIES,
    baselines=(Baseline("ndcg_on_the_earlier_device", [pl.col("_before_ndcg")]),),
    source="the CAFÉ study of search performance across devices",
)
