"""Encodes the log's attribute columns: numeric ones unchanged, categorical ones by target encoding."""

from collections.abc import Collection
from typing import TypedDict

import polars as pl

from satisfaction_spark.core.attributes import AttributeProfile, cast_to_number, profile_attributes
from satisfaction_spark.core.privacy import PERSON
from satisfaction_spark.learning.encoders import Columns, Encoder
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.context import FeatureContext, memoize
from satisfaction_spark.learning.features.family import Moment
from satisfaction_spark.learning.features.units import get_unit_rows, select_unit_rows
from satisfaction_spark.learning.target_encoding import Effects, apply_target_encoding, fit_target_encoding
from satisfaction_spark.learning.tasks.task import Task


class AttributeState(TypedDict):
    effects: dict[str, Effects]
    numbers: list[str]


@memoize
def _profile_attributes(context: FeatureContext) -> AttributeProfile:
    return profile_attributes(context.attributes, context.settings)


def fit_attributes(examples: Examples, subset: Collection[str] | None = None) -> AttributeState:
    context, min_users = examples.context, examples.context.settings.privacy.min_users
    profile, unit_rows = _profile_attributes(context), get_unit_rows(context, examples.task.unit)
    categories, numbers = (
        [name for name in names if subset is None or name in subset] for names in (profile.categories, profile.edges)
    )
    rows = select_unit_rows(context, examples.task.unit, context.attributes)
    rows = rows.select("user_id", *map(AttributeProfile().build_category, categories))
    people = context.searches[PERSON][unit_rows]
    effects = {name: fit_target_encoding(rows[name], people, examples.y, 20, min_users) for name in categories}
    return {"effects": effects, "numbers": sorted(numbers)}


def apply_attributes(state: AttributeState, context: FeatureContext, task: Task) -> Columns:
    rows = select_unit_rows(context, task.unit, context.attributes)
    missing_names = {*state["effects"], *state["numbers"]} - set(rows.columns)
    rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in missing_names)
    columns: Columns = {name: apply_target_encoding(effects, rows[name]) for name, effects in state["effects"].items()}
    return columns | rows.select(map(cast_to_number, state["numbers"])).to_dict()


ENCODER = Encoder(
    doc="The log's attribute columns, such as device, market and engine, except those that pattern mining excludes.",
    available_at=Moment.RESULTS_SHOWN,
    features={"NAME": "A numeric attribute's value, or the mean label of a category. Unseen ones are neutral."},
    fit=fit_attributes,
    apply=apply_attributes,
)
