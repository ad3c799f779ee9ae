"""Target-encodes the terms of a query, and aggregates them per unit."""

import polars as pl

from satisfaction_spark.core import privacy, text
from satisfaction_spark.learning.encoders import Encoder
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Moment
from satisfaction_spark.learning.features.units import get_unit_rows
from satisfaction_spark.learning.target_encoding import Effects, apply_target_encoding, fit_target_encoding
from satisfaction_spark.learning.tasks.task import Task


def _explode_terms(context: FeatureContext, task: Task) -> pl.DataFrame:
    query = pl.col("normalized_query")
    terms = text.extract_terms(pl.when(~privacy.is_personal(query)).then(query))
    rows = context.searches.select(privacy.PERSON, term=terms)[get_unit_rows(context, task.unit)]
    return rows.with_row_index("unit").explode("term", empty_as_null=True, keep_nulls=True)


def _fit_terms(examples: Examples) -> Effects:
    rows, min_users = _explode_terms(examples.context, examples.task), examples.context.settings.privacy.min_users
    return fit_target_encoding(rows["term"], rows[privacy.PERSON], examples.y[rows["unit"].to_numpy()], 5, min_users)


def _apply_terms(state: Effects, context: FeatureContext, task: Task) -> dict[str, pl.Series]:
    rows, effect = _explode_terms(context, task), pl.col("effect")
    units = rows.with_columns(effect=apply_target_encoding(state, rows["term"])).group_by("unit", maintain_order=True)
    return units.agg(most=effect.max(), least=effect.min(), sum=effect.sum()).drop("unit").to_dict()


ENCODER = Encoder(
    doc="The labels of other queries with the same terms, which generalises to unseen queries.",
    available_at=Moment.BEFORE_SUBMISSION,
    features={"most, least, sum": "The maximum, minimum and sum of the mean labels of the query's terms."},
    fit=_fit_terms,
    apply=_apply_terms,
)
