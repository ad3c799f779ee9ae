"""Encodes a session against the statistics of all users' sessions with and without an engine switch."""

import numpy as np
import polars as pl

from satisfaction_spark.core.privacy import PERSON
from satisfaction_spark.learning.encoders import Columns, Encoder
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.switching import statistics
from satisfaction_spark.learning.target_encoding import Effects, apply_target_encoding, fit_target_encoding
from satisfaction_spark.learning.tasks.task import Task


def _build_content_rows(context: FeatureContext) -> dict[str, pl.DataFrame]:
    """Return a frame of queries and a frame of clicked results, each with a `session` index and a `value` column."""
    searches = context.searches.select(PERSON, session=pl.col("session_row").rle_id(), value="normalized_query")
    clicks = searches[context.clicks["row"]].with_columns(value=context.clicks["result_id"])
    return {"query": searches, "result": clicks}


class GlobalSwitchState(statistics.SwitchStatistics):
    query: Effects
    result: Effects


def _fit_global_statistics(examples: Examples) -> GlobalSwitchState:
    min_users = examples.context.settings.privacy.min_users
    query_effects, result_effects = (
        fit_target_encoding(rows["value"], rows[PERSON], examples.y[rows["session"].to_numpy()], 20, min_users)
        for rows in _build_content_rows(examples.context).values()
    )
    return {**statistics.fit_switch_statistics(examples), "query": query_effects, "result": result_effects}


def _apply_global_statistics(state: GlobalSwitchState, context: FeatureContext, task: Task) -> Columns:
    ngrams = {model: statistics.add_probabilities(context, model, state) for model in statistics.NGRAM_MODELS}
    columns: Columns = {model: statistics.sum_log_ratios(rows) for model, rows in ngrams.items()}
    for values in statistics.get_session_measures(context):
        columns[values.name] = values
        for outcome, means in zip(("stay", "switch"), state["means"], strict=True):
            columns[f"{values.name}_over_{outcome}"] = (values + 1) / (means[values.name] + 1)
    session_count = len(statistics.get_session_measures(context))
    effects_by_name = {"query": state["query"], "result": state["result"]}
    for name, rows in _build_content_rows(context).items():
        effects, sessions = apply_target_encoding(effects_by_name[name], rows["value"]), rows["session"].to_numpy()
        row_counts = np.bincount(sessions, minlength=session_count)
        columns[name] = np.bincount(sessions, effects, session_count) / np.maximum(row_counts, 1)
        np.maximum.at(max_effects := np.zeros(session_count), sessions, effects)
        columns[f"worst_{name}"] = max_effects
    return columns


ENCODER = Encoder(
    doc="The session against all users' sessions with and without a switch (Savenkov et al. 2013). The plain "
    "alphabet has query, click and end. The timed one splits queries by the pause after them, and clicks by dwell.",
    available_at=Moment.SESSION_END,
    features={
        "plain_markov, timed_markov, timed_3gram": "The trail's log-likelihood ratio under each model.",
        "MEASURE": "Searches, clicks, abandoned searches, duration, mean dwell, mean position, time to the first "
        "click, the longest pause, and whether the last search had a click.",
        "MEASURE_over_stay, MEASURE_over_switch": "Each measure over its mean in sessions without and with a switch.",
        "query, worst_query": "The mean and the highest switch rate of its queries.",
        "result, worst_result": "The mean and the highest switch rate of its clicked results.",
    },
    fit=_fit_global_statistics,
    apply=_apply_global_statistics,
    unit=Unit.SESSION,
)
