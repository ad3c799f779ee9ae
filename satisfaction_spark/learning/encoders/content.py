"""Target-encodes the query, the session's first query and, for clicks, the result."""

import numpy as np
import polars as pl

from satisfaction_spark.core.privacy import PERSON
from satisfaction_spark.learning.encoders import Encoder
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.features.units import get_unit_rows
from satisfaction_spark.learning.target_encoding import Effects, apply_target_encoding, fit_target_encoding


def _build_keys(context: FeatureContext, unit: Unit) -> pl.DataFrame:
    query, rows = pl.col("normalized_query"), get_unit_rows(context, unit)
    keys = context.searches.select(query=query, opening_query=query.gather(pl.col("session_row")))[rows]
    if unit == Unit.CLICK:
        query_position = pl.concat_str("query", pl.lit(context.clicks["position"]), separator=" #")
        return keys.with_columns(result=context.clicks["result_id"], query_and_position=query_position)
    return keys


def fit_content(context: FeatureContext, unit: Unit, labels: np.ndarray) -> dict[str, Effects]:
    people = context.searches[PERSON][get_unit_rows(context, unit)]
    min_users = context.settings.privacy.min_users
    return {key.name: fit_target_encoding(key, people, labels, 5, min_users) for key in _build_keys(context, unit)}


def apply_content(state: dict[str, Effects], context: FeatureContext, unit: Unit) -> dict[str, np.ndarray]:
    return {key.name: apply_target_encoding(state[key.name], key) for key in _build_keys(context, unit)}


ENCODER = Encoder(
    doc="The labels that other users gave to the same query or result: a proxy for topic, intent and relevance, which "
    "a log does not record.",
    available_at=Moment.BEFORE_SUBMISSION,
    features={
        "query": "The mean label for the query.",
        "opening_query": "The mean label in sessions that began with the same query.",
        "result": "For a click, the mean label of clicks on the same result.",
        "query_and_position": "For a click, the mean label at the same position for the same query.",
    },
    fit=lambda examples: fit_content(examples.context, examples.task.unit, examples.y),
    apply=lambda state, context, task: apply_content(state, context, task.unit),
)
