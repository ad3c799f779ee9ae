"""Aggregates each search's move, scroll and hover events, so that the events need not be stored."""

import polars as pl

from satisfaction_spark.core import tables
from satisfaction_spark.sessions.boundaries import US_PER_S, time_us

_CURSOR_ACTIONS = ["move", "scroll", "hover"]
_MAX_MOVE_GAP_S = 1.0  # A longer gap between two moves is idle time, not slow movement.


def summarize_cursor_events(events: pl.DataFrame, search_times: pl.Series) -> pl.DataFrame:
    """Return one row per search that has cursor events, with the struct `cursor`."""
    action, x, y, gap_s = pl.col("action"), pl.col("x"), pl.col("y"), pl.col("gap_s")
    rows = events.select("search", "action", "time_us", "x", "y", "position")
    rows = rows.filter(action.is_in(_CURSOR_ACTIONS), pl.col("search").is_not_null())
    rows = rows.sort("search", "action", maintain_order=True)
    is_same_run = (pl.col("search") == pl.col("search").shift()) & (action == action.shift())
    rows = rows.with_columns(
        gap_s=pl.when(is_same_run).then(time_us.diff() / US_PER_S),
        step_px=pl.when(is_same_run).then((x.diff().fill_null(0) ** 2 + y.diff().fill_null(0) ** 2).sqrt()),
        elapsed_s=(time_us - pl.lit(search_times).gather(pl.col("search"))) / US_PER_S,
    )

    def filter_action(name: str, value: pl.Expr) -> pl.Expr:
        return value.filter(action == name)

    summaries = rows.group_by("search").agg(
        moves=(action == "move").sum(),
        distance_px=filter_action("move", pl.col("step_px")).sum(),
        moving_s=filter_action("move", gap_s.clip(upper_bound=_MAX_MOVE_GAP_S)).sum(),
        longest_rest_s=filter_action("move", gap_s).max(),
        width_px=filter_action("move", x).max() - filter_action("move", x).min(),
        height_px=filter_action("move", y).max() - filter_action("move", y).min(),
        lowest_px=filter_action("move", y).max(),
        scrolls=(action == "scroll").sum(),
        scroll_px=filter_action("scroll", pl.col("step_px")).sum(),
        deepest_scroll_px=filter_action("scroll", y).max(),
        scroll_gap_s=filter_action("scroll", gap_s).mean(),
        hovers=(action == "hover").sum(),
        hovered_results=filter_action("hover", pl.col("position")).drop_nulls().n_unique(),
        deepest_hover=filter_action("hover", pl.col("position")).max(),
        first_hover_s=filter_action("hover", pl.col("elapsed_s")).min(),
    )
    cursor = pl.struct(pl.exclude("search").cast(pl.Float64).round(6)).cast(tables.CURSOR)
    return summaries.select("search", cursor=cursor)
