"""Evaluates feature families and other expressions to one numeric row per unit."""

from collections.abc import Sequence

import polars as pl

from satisfaction_spark.core import discovery
from satisfaction_spark.learning.features import families
from satisfaction_spark.learning.features.context import FeatureContext, memoize
from satisfaction_spark.learning.features.family import Family, Unit
from satisfaction_spark.learning.features.units import get_unit_rows


def get_family(name: str) -> Family:
    family: Family = discovery.load_declaration(families.__name__, name, "FAMILY")
    return family


def evaluate_expressions(
    context: FeatureContext, unit: Unit, expressions: dict[str, pl.Expr], row_unit: Unit = Unit.SEARCH
) -> pl.DataFrame:
    """Return one row per unit from expressions over searches or, if `row_unit` is `Unit.CLICK`, over clicks."""
    return _gather_units(context, unit, row_unit, _evaluate_as_floats(_get_rows(context, row_unit), expressions))


def compute_features(context: FeatureContext, unit: Unit, names: Sequence[str]) -> pl.DataFrame:
    """Return one row per unit, with a column `family.feature` for each feature of the families in `names`."""
    parts = [_gather_units(context, unit, get_family(name).unit, _compute_family(context, name)) for name in names]
    return pl.DataFrame([column for part in parts for column in part])


@memoize
def _compute_family(context: FeatureContext, name: str) -> pl.DataFrame:
    family = get_family(name)
    rows = family.prepare(context) if family.prepare else _get_rows(context, family.unit)
    values = _evaluate_as_floats(rows, {feature.name: feature.value for feature in family.features})
    return values.select(pl.all().name.prefix(f"{name}."))


def _get_rows(context: FeatureContext, unit: Unit) -> pl.DataFrame:
    return context.clicks if unit == Unit.CLICK else context.searches


def _gather_units(context: FeatureContext, unit: Unit, row_unit: Unit, values: pl.DataFrame) -> pl.DataFrame:
    return values if unit == row_unit or not values.width else values[get_unit_rows(context, unit)]


def _evaluate_as_floats(rows: pl.DataFrame, expressions: dict[str, pl.Expr]) -> pl.DataFrame:
    """Evaluate `expressions` as Float32, with non-finite values null. A multi-column one keeps its column names."""
    columns = [expr if expr.meta.has_multiple_outputs() else expr.alias(name) for name, expr in expressions.items()]
    # The streaming engine is several times slower for cumulative sums and gathers.
    values = rows.lazy().select(columns).select(pl.all().cast(pl.Float32)).collect(engine="in-memory")
    return values.select(pl.when(pl.all().is_finite()).then(pl.all()))
