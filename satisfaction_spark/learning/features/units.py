"""Maps each unit of prediction (a click, a search, a session or a user's week) to rows of a `FeatureContext`."""

import numpy as np
import polars as pl

from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Unit


def get_id_column(unit: Unit) -> str:
    return "search_id" if unit in (Unit.CLICK, Unit.SEARCH) else "session_id"


def get_unit_rows(context: FeatureContext, unit: Unit) -> pl.Series:
    """Return the row index of each unit's search; for a session or a week, of its last search."""
    if unit == Unit.CLICK:
        return context.clicks["row"]
    if unit == Unit.SEARCH:
        return context.indexed_searches["row"]
    start = pl.col("session_row" if unit == Unit.SESSION else "week_row")
    return context.indexed_searches.select(pl.col("row").filter(start.ne_missing(start.shift(-1)))).to_series()


def select_unit_rows(context: FeatureContext, unit: Unit, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the row of each unit's search from `rows`, which has one row per search."""
    return rows if unit == Unit.SEARCH else rows[get_unit_rows(context, unit)]


def get_unit_keys(context: FeatureContext, unit: Unit) -> pl.DataFrame:
    """Return the identifying columns of each unit, with the start and end times of its session."""
    searches = context.indexed_searches
    keys = searches.select("user_id", "timestamp", get_id_column(unit), "date", "start", "session_end")
    keys = select_unit_rows(context, unit, keys)
    if unit == Unit.USER:
        week_ends = searches["week_end"][get_unit_rows(context, unit)]
        return keys.with_columns(timestamp=week_ends.dt.convert_time_zone("UTC"))
    if unit == Unit.CLICK:
        return keys.with_columns(context.clicks["timestamp"])
    return keys.with_columns(timestamp="start") if unit == Unit.SESSION else keys


def summarize_clicks(context: FeatureContext, values: np.ndarray, unit: Unit) -> pl.DataFrame:
    """Aggregate per-click `values` to `best`, `mean` and `last` over each unit's search, or its whole session."""
    key, value = "session_row" if unit == Unit.SESSION else "row", pl.col("value")
    clicks = context.clicks.select(key, "in_session", value=pl.Series(values, nan_to_null=True)).filter("in_session")
    summaries = clicks.group_by(key).agg(best=value.max(), mean=value.mean(), last=value.last())
    units = context.indexed_searches.select(key)[get_unit_rows(context, unit)]
    return units.join(summaries, on=key, how="left", maintain_order="left").drop(key)
