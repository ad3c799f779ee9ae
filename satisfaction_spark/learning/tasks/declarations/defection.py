"""Declares the task of predicting whether a user stops using their primary engine."""

import polars as pl

from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.families import weeks
from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.features.units import get_unit_rows
from satisfaction_spark.learning.tasks.task import Baseline, Task

HORIZON_WEEKS = 2


def _compute_defection_labels(context: FeatureContext) -> pl.Series:
    """Label each user-week true if the user has no search on their primary engine in the next `HORIZON_WEEKS` weeks.

    The label is null if the user had none this week either. If the log has several engines, it is also null for a user
    with no search at all in those weeks, who may only be inactive.
    """
    units = weeks.add_primary_engine(context.searches)[get_unit_rows(context, Unit.USER)]
    units = units.select("user_row", "week_end", "_primary_engine").with_row_index("unit")
    usage = context.searches.select("user_row", "_engine", usage_week="week_end").unique()
    horizon = pl.concat(
        usage.with_columns(week_end=pl.col("usage_week").dt.offset_by(f"-{week}w")) for week in range(HORIZON_WEEKS + 1)
    )
    rows = units.join(horizon, on=["user_row", "week_end"])
    is_later = pl.col("usage_week") > pl.col("week_end")
    is_primary = pl.col("_engine").eq_missing(pl.col("_primary_engine"))
    has_several_engines = context.searches["_engine"].drop_nulls().n_unique() > 1
    has_label = (is_primary & ~is_later).any() & (is_later.any() | (not has_several_engines))
    label = pl.when(has_label).then(~(is_primary & is_later).any())
    return rows.group_by("unit").agg(label=label).sort("unit")["label"]


TASK = Task(
    question="Will this user stop using their usual engine?",
    unit=Unit.USER,
    moment=Moment.WEEK_END,
    label=_compute_defection_labels,
    horizon_days=7 * HORIZON_WEEKS,
    is_opt_in=True,
    families=("weeks",),
    baselines=(
        Baseline("failure_share", [weeks.compute_share("failure_share", "user_row")]),
        Baseline("fewer_searches", [pl.col("user_row").cast(pl.Int64) - pl.col("row")]),
    ),
    source="White et al. 2010",
)
