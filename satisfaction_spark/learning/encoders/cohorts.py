"""Encodes a search relative to its user's cohort, which is defined by experience and dwell."""

import numpy as np
import polars as pl

from satisfaction_spark.core.privacy import PERSON
from satisfaction_spark.learning.encoders import Columns, Encoder
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.context import FeatureContext, memoize
from satisfaction_spark.learning.features.families import habits
from satisfaction_spark.learning.features.families.personal import PERSONAL_MEASURES
from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.features.units import get_unit_rows
from satisfaction_spark.learning.features.user_totals import ADDENDS
from satisfaction_spark.learning.target_encoding import apply_target_encoding, fit_target_encoding
from satisfaction_spark.learning.tasks.task import Task

_returning_class = pl.when(habits.past_session_count < 5).then(pl.lit("occasional")).otherwise(pl.lit("regular"))
_experience = pl.when(habits.past_session_count == 0).then(pl.lit("new")).otherwise(_returning_class)
_dwell_class = pl.when(habits.mean_log_dwell > np.log1p(30)).then(pl.lit("slow")).otherwise(pl.lit("quick"))
_COHORT = pl.when(habits.is_advanced).then(pl.lit("advanced")).otherwise(_experience + " " + _dwell_class)


@memoize
def _build_cohort_rows(context: FeatureContext, unit: Unit) -> pl.DataFrame:
    measures = {name: ADDENDS[addend].cast(pl.Float64) for name, (addend, _) in PERSONAL_MEASURES.items()}
    return context.searches.select(PERSON, cohort=_COHORT, **measures)[get_unit_rows(context, unit)]


def _fit_cohorts(examples: Examples) -> dict[str, dict[str, float]]:
    rows = _build_cohort_rows(examples.context, examples.task.unit)
    min_users = examples.context.settings.privacy.min_users
    visible_rows = rows.filter(examples.is_visible())
    means = visible_rows.group_by("cohort").agg(pl.col(*PERSONAL_MEASURES).mean().round(5))
    return {
        "label": fit_target_encoding(rows["cohort"], rows[PERSON], examples.y, 20, min_users),
        **{name: dict(means.select("cohort", name).rows()) for name in PERSONAL_MEASURES},
    }


def _apply_cohorts(state: dict[str, dict[str, float]], context: FeatureContext, task: Task) -> Columns:
    rows = _build_cohort_rows(context, task.unit)
    columns: Columns = {"label": apply_target_encoding(state["label"], rows["cohort"])}
    for name in PERSONAL_MEASURES:
        columns[name] = rows[name] - rows["cohort"].replace_strict(state[name], default=None, return_dtype=pl.Float64)
    return columns


ENCODER = Encoder(
    doc="This search compared with the searches of the user's cohort (Hassan and White 2013). From their earlier "
    "sessions, users are advanced if they have used an operator, and otherwise new, occasional or regular, and "
    "quick or slow.",
    available_at=Moment.SEARCH_END,
    features={"label": "The cohort's mean label."}
    | {name: f"The difference from the cohort's mean in {doc}." for name, (_, doc) in PERSONAL_MEASURES.items()},
    fit=_fit_cohorts,
    apply=_apply_cohorts,
)
