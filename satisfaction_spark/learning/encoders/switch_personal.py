"""Encodes a session against the same user's earlier sessions with and without an engine switch."""

import numpy as np
import pandas as pd
import polars as pl
from scipy.special import expit, logit

from satisfaction_spark.learning.encoders import Columns, Encoder
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.features.units import get_unit_rows
from satisfaction_spark.learning.switching import statistics
from satisfaction_spark.learning.tasks.task import Task
from satisfaction_spark.sessions.boundaries import is_run_start

# The numbers of sessions and of transitions at which a user's statistics have the same weight as the global ones.
_PRIOR_SESSIONS, _PRIOR_TRANSITIONS = 5, 10

label = pl.col("label")


def _sum_prior(rows: pl.DataFrame, *keys: str, **values: pl.Expr) -> pl.DataFrame:
    """Sum each of `values` over the user's earlier rows with the same `keys`. Nulls (unknown labels) count as 0."""
    addends = rows.select(**values).cast(pl.Float64).fill_null(0).to_numpy()
    groups = rows.select(pl.struct("user", *keys).hash()).to_series().to_numpy()
    # Use pandas: Polars has an overhead per group and column, and there are many small groups.
    running_sums = pd.DataFrame(addends).groupby(groups, sort=False).cumsum().to_numpy()
    return pl.DataFrame(running_sums - addends, list(values), orient="row")


def _score_user_ngrams(ngrams: pl.DataFrame, sessions: pl.DataFrame) -> np.ndarray:
    ngrams = ngrams.hstack(sessions.select("user", "label")[ngrams["session"]])
    class_counts = {"chance_0": (1 - label) * pl.col("count"), "chance_1": label * pl.col("count")}
    # A session's n-grams with one context are adjacent, and only the first one's prior sum excludes that session.
    is_first = ngrams.select(is_run_start("session") | is_run_start("context")).to_series()
    totals = _sum_prior(ngrams, "context", **class_counts).select(pl.when(is_first).then(pl.all()).forward_fill())
    smoothed_counts = _sum_prior(ngrams, "gram", **class_counts) + _PRIOR_TRANSITIONS * ngrams.select(*class_counts)
    probabilities = smoothed_counts / (totals + _PRIOR_TRANSITIONS)
    return statistics.sum_log_ratios(ngrams.with_columns(*probabilities))


def _apply_user_statistics(state: statistics.SwitchStatistics, context: FeatureContext, task: Task) -> Columns:
    rate, measures = state["rate"], statistics.get_session_measures(context)
    log_ratios = statistics.sum_log_ratios(statistics.add_probabilities(context, "timed_markov", state))
    sessions = context.searches.select(user="user_row", label="_switched")[get_unit_rows(context, Unit.SESSION)]
    sessions = sessions.hstack(measures).with_columns(expected=expit(logit(rate) + log_ratios))
    residual = label - pl.col("expected")
    label_variance = label.is_not_null() * pl.col("expected") * (1 - pl.col("expected"))
    count, switches = _sum_prior(sessions, count=label.is_not_null(), switches=label)
    user_rates = (switches + _PRIOR_SESSIONS * rate) / (count + _PRIOR_SESSIONS)
    columns: Columns = {"sessions": count, "switches": switches, "rate": user_rates}
    for name, keys in {"surplus": [], "surplus_like_this": ["ends_on_click"]}.items():
        surplus, variance = _sum_prior(sessions, *keys, surplus=residual, variance=label_variance)
        columns[name] = surplus / (variance + 1)
    for name in measures.columns:
        for outcome, weight, means in zip(("stay", "switch"), (1 - label, label), state["means"], strict=True):
            total, count = _sum_prior(sessions, total=weight * pl.col(name), count=weight * pl.col(name).is_not_null())
            mean = (total + means[name]) / (count + 1)
            columns |= {f"{name}_in_{outcome}": mean, f"{name}_over_{outcome}": (measures[name] + 1) / (mean + 1)}
    prior = logit(user_rates.to_numpy())
    for model in statistics.NGRAM_MODELS:
        columns[model] = prior + _score_user_ngrams(statistics.add_probabilities(context, model, state), sessions)
    return columns


ENCODER = Encoder(
    doc="The session against the same user's earlier sessions whose label is known (Savenkov et al. 2013), "
    "smoothed to the global means. They are counted in the per-user pass, so the model holds nothing about any user.",
    available_at=Moment.SESSION_END,
    features={
        "sessions, switches, rate": "Earlier sessions, those with a switch, and their smoothed share.",
        "surplus, surplus_like_this": "Switches beyond what the global Markov model expected: in all those sessions, "
        "and in those that ended as this one did.",
        "plain_markov, timed_markov, timed_3gram": "The log-odds of a switch under the user's own models and rate.",
        "MEASURE_in_stay, MEASURE_in_switch": "The user's mean of each `switch_global` measure, in sessions "
        "without and with a switch.",
        "MEASURE_over_stay, MEASURE_over_switch": "This session's measure divided by each of those two means.",
    },
    fit=statistics.fit_switch_statistics,
    apply=_apply_user_statistics,
    unit=Unit.SESSION,
    needs_earlier_searches=True,
)
