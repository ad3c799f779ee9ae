"""Encodes click dwell as log-likelihood ratios under gamma distributions fitted per click segment."""

import numpy as np
import polars as pl

from satisfaction_spark.core import text
from satisfaction_spark.learning import gamma
from satisfaction_spark.learning.encoders import Columns, Encoder
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.context import FeatureContext, memoize
from satisfaction_spark.learning.features.extraction import evaluate_expressions
from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.features.timeline import WEAK_CLICK_LABEL
from satisfaction_spark.learning.features.units import summarize_clicks
from satisfaction_spark.learning.tasks.task import Task

_MAX_SEGMENTS = 4  # Per segmentation.


@memoize
def _assign_segments(context: FeatureContext) -> pl.DataFrame:
    """Return one row per click, with its segment index in each segmentation."""
    query, position = pl.col("normalized_query"), pl.col("position").fill_null(1)
    query_type = pl.when(text.is_url(query)).then(0).when(text.is_question(query)).then(1)
    search_segments = context.searches.select(
        by_query=query_type.when(text.extract_terms(query).list.len() <= 2).then(2).otherwise(3),
        by_stage=pl.col("search_number").clip(upper_bound=_MAX_SEGMENTS) - 1,
    )
    click_segments = context.clicks.select(by_position=pl.sum_horizontal(position > bound for bound in (1, 3, 10)))
    return search_segments[context.clicks["row"]].hstack(click_segments)


def _fit_dwell(examples: Examples) -> dict[str, gamma.Gammas]:
    context = examples.context
    labels = examples.satisfaction.get(Unit.CLICK)
    if labels is None or np.isnan(labels).all():
        weak_labels = evaluate_expressions(context, Unit.CLICK, {"label": WEAK_CLICK_LABEL}, Unit.CLICK)["label"]
        is_usable = examples.is_visible(Unit.CLICK) & context.clicks["in_session"].to_numpy()
        labels = np.where(is_usable, weak_labels.to_numpy(), np.nan)
    dwells_s, targets, weights = context.clicks["dwell_s"].to_numpy(), np.nan_to_num(labels), 1.0 * ~np.isnan(labels)
    return {
        segments.name: gamma.fit_gammas(dwells_s, segments.to_numpy(), _MAX_SEGMENTS, targets, weights, pooled=False)
        for segments in _assign_segments(context)
    }


def _apply_dwell(state: dict[str, gamma.Gammas], context: FeatureContext, task: Task) -> Columns:
    dwells_s = context.clicks["dwell_s"].to_numpy()
    log_ratios = {
        segments.name: gamma.compute_log_ratios(state[segments.name], dwells_s, segments.to_numpy())
        for segments in _assign_segments(context)
    }
    if task.unit == Unit.CLICK:
        return dict(log_ratios)
    return dict(summarize_clicks(context, np.mean(list(log_ratios.values()), axis=0), task.unit).to_dict())


ENCODER = Encoder(
    doc="Dwell in context (Kim et al. 2014): log-likelihood ratios under gamma distributions of satisfied and "
    "dissatisfied dwell, fitted for each segment of clicks. They are fitted on click ratings or, without those, on a "
    "weak label: a search's last click is dissatisfied if the search was then reformulated.",
    available_at=Moment.SESSION_END,
    features={
        "by_query": "For a click: the ratio within its query type (URL, question, short or long).",
        "by_stage": "For a click: the ratio within its search number (1, 2, 3 or later).",
        "by_position": "For a click: the ratio within its position range (1, 2 to 3, 4 to 10, or over 10).",
        "best, mean, last": "For a search or session: the mean of those three ratios, summarised over its clicks.",
    },
    fit=_fit_dwell,
    apply=_apply_dwell,
)
