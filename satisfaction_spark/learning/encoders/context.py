"""Encodes the predictions of linear satisfaction models for the clicks, searches and session around each unit."""

from typing import TypedDict

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from satisfaction_spark.learning.encoders import Columns, Encoder
from satisfaction_spark.learning.encoders.content import apply_content, fit_content
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.extraction import compute_features
from satisfaction_spark.learning.features.family import Moment, Unit, get_next, get_previous
from satisfaction_spark.learning.features.units import get_unit_rows, summarize_clicks
from satisfaction_spark.learning.linear import LinearModel
from satisfaction_spark.learning.target_encoding import Effects
from satisfaction_spark.learning.tasks.task import Task

_FAMILIES = {
    Unit.CLICK: ("click", "click_hindsight", "behaviour", "hindsight"),
    Unit.SEARCH: ("behaviour", "hindsight", "results", "cursor"),
    Unit.SESSION: ("session",),
}
_MIN_LABELS = 20
_LOG_ODDS_PER_DEVIATION = 2  # The slope of log-odds per standard deviation of a balanced binary label.
_MODEL_ADAPTER = TypeAdapter(LinearModel)


class UnitState(TypedDict):
    linear: object  # A serialized `LinearModel`.
    content: dict[str, Effects]


def _fit_unit_models(examples: Examples) -> dict[str, UnitState]:
    state, context = dict[str, UnitState](), examples.context
    for unit, labels in examples.satisfaction.items():
        if len(rows := np.flatnonzero(~np.isnan(labels))) >= _MIN_LABELS:
            features = compute_features(context, unit, _FAMILIES[unit])[rows]
            linear = _MODEL_ADAPTER.dump_python(LinearModel.fit(features, labels[rows], graded=False))
            state[unit.value] = {"linear": linear, "content": fit_content(context, unit, labels)}
    return state


def _apply_unit_models(state: dict[str, UnitState], context: FeatureContext, task: Task) -> Columns:
    columns: Columns = {}
    for unit in map(Unit, state):
        content = np.mean(list(apply_content(state[unit]["content"], context, unit).values()), axis=0)
        features = compute_features(context, unit, _FAMILIES[unit])
        margins = _MODEL_ADAPTER.validate_python(state[unit]["linear"]).predict(features)
        unit_features = _MARGIN_MAPPERS[unit](context, margins + _LOG_ODDS_PER_DEVIATION * content, task.unit)
        columns |= {f"{unit}_{name}": values for name, values in unit_features.to_dict().items()}
    return columns


def _map_click_margins(context: FeatureContext, margins: np.ndarray, unit: Unit) -> pl.DataFrame:
    summary = summarize_clicks(context, margins, unit)
    return summary.with_columns(own=margins) if unit == Unit.CLICK else summary


def _map_search_margins(context: FeatureContext, margins: np.ndarray, unit: Unit) -> pl.DataFrame:
    margin = pl.col("margin")
    columns = {"own": margin, "mean": margin.mean().over("session_row"), "worst": margin.min().over("session_row")}
    if unit != Unit.SESSION:
        columns |= {"previous": get_previous(margin), "next": get_next(margin)}
    return context.searches.with_columns(margin=margins).select(**columns)[get_unit_rows(context, unit)]


def _map_session_margins(context: FeatureContext, margins: np.ndarray, unit: Unit) -> pl.DataFrame:
    return pl.DataFrame({"own": margins})[context.searches["session_row"].rle_id()[get_unit_rows(context, unit)]]


_MARGIN_MAPPERS = {Unit.CLICK: _map_click_margins, Unit.SEARCH: _map_search_margins, Unit.SESSION: _map_session_margins}

ENCODER = Encoder(
    doc="Session-level context, as captured by the structured models of Ageev et al. 2011, Song et al. 2014 and "
    "Wang et al. 2014. A linear model of satisfaction is fitted for each of clicks, searches and sessions that has "
    "ratings, and its predictions around the unit become features.",
    available_at=Moment.SESSION_END,
    features={
        "click_own": "The prediction for this click.",
        "click_best, click_mean, click_last": "The maximum, mean and last prediction for the unit's clicks.",
        "search_own, search_previous, search_next": "The predictions for this search (for a session, its last) and "
        "for the adjacent searches.",
        "search_mean, search_worst": "The mean and minimum prediction for the session's searches.",
        "session_own": "The prediction for the session.",
    },
    fit=_fit_unit_models,
    apply=_apply_unit_models,
)
