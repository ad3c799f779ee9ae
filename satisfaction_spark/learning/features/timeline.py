"""Builds the frames that features are computed from: indexed searches, their steps and clicks, and step totals.

The stored totals of a search, such as `clicks` and `failed`, can depend on much later events: a click from another tab,
or a late conversion. Features use the totals computed here, from the steps taken before the search ended.
"""

from datetime import timedelta

import numpy as np
import polars as pl

from satisfaction_spark.core.settings import Settings
from satisfaction_spark.learning.features.family import get_next
from satisfaction_spark.sessions.boundaries import convert_to_seconds, get_run_last, is_run_start

action, row = pl.col("action"), pl.col("row")
_is_last_click = row.ne_missing(row.shift(-1))

# A weak satisfaction label for a search's last click (Kim et al. 2014): true if no reformulation followed.
# Null for other clicks, and where dwell is unknown, since that alone would reveal that no query followed.
WEAK_CLICK_LABEL = pl.when(_is_last_click & pl.col("dwell_s").is_not_null()).then(~pl.col("reformulated"))


def get_duration_s(start: str | pl.Expr, end: str | pl.Expr) -> pl.Expr:
    start_time, end_time = (pl.col(time) if isinstance(time, str) else time for time in (start, end))
    return convert_to_seconds((end_time - start_time).dt.total_microseconds())


def sort_searches(searches: pl.DataFrame) -> pl.DataFrame:
    """Sort by `user_id`, `timestamp` and `search_number`. It is fastest if each user's rows are already in order."""
    user_runs = searches["user_id"].rle_id()
    user_ranks = searches.select(pl.col("user_id").filter(is_run_start("user_id")).rank("dense")).to_series()
    keys = searches.select("timestamp", "search_number", user=user_ranks[user_runs]).with_row_index("row")
    keys = keys[np.argsort(keys["user"].to_numpy(), kind="stable")]
    time, number = pl.col("timestamp"), pl.col("search_number")
    is_later = (time > time.shift()) | ((time == time.shift()) & (number > number.shift()))
    if not keys.select((is_run_start("user") | is_later).all()).item():
        keys = keys.sort("user", time, number)
    searches = searches.rechunk()
    if keys["row"].is_sorted():
        return searches
    non_null_columns = searches.select(column.name for column in searches if column.null_count() < len(column))
    searches = searches.with_columns(*non_null_columns[keys["row"]])
    # Concatenation copies the strings into row order, in which regular expressions scan them twice as fast.
    return searches.with_columns(pl.col("query", "normalized_query") + "")


def _get_start_row(is_start: pl.Expr) -> pl.Expr:
    return pl.when(is_start).then(row).forward_fill()


def index_searches(searches: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Add to sorted `searches` each one's `row`, its `end`, and the first row of its user, week, session and goal."""
    is_user_start = pl.col("is_user_start")
    is_session_start = is_user_start | (pl.col("search_number") == 1)
    rows = searches.with_row_index("row").with_columns(is_user_start=is_run_start("user_id"))
    rows = rows.with_columns(
        user_row=_get_start_row(is_user_start),
        session_row=_get_start_row(is_session_start),
        goal_row=_get_start_row(is_session_start | (pl.col("reformulation") == "new")),
        local_time=pl.col("timestamp").dt.convert_time_zone(settings.input.time_zone),
    )
    rows = rows.drop("is_user_start").with_columns(last_row=get_run_last(row, "session_row"))
    rows = rows.with_columns(is_last=row == pl.col("last_row"), start="session_start")
    close_time = pl.col("session_end") + timedelta(minutes=settings.sessions.gap_minutes)
    week_end = close_time.dt.convert_time_zone(settings.input.time_zone).dt.truncate("1w").dt.offset_by("1w")
    rows = rows.with_columns(week_end=week_end)
    is_week_start = is_run_start("user_row") | is_run_start("week_end")
    rows = rows.with_columns(week_row=_get_start_row(is_week_start))
    return rows.with_columns(end=get_next(pl.col("timestamp")).fill_null(pl.col("session_end")))


def build_steps(searches: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Return one row per step, with its search's `row`. `before_end` marks steps before the search ended."""
    columns = ("row", "trail", "end", "session_row", "session_end", "is_last", "reformulated")
    rows = searches.select(*columns, search_time="timestamp")
    steps = rows.filter(pl.col("trail").list.len() > 0).explode("trail").unnest("trail")
    time, is_click, dwell_s = pl.col("timestamp"), action == "click", pl.col("dwell_s")
    return steps.with_columns(
        after_s=get_duration_s("search_time", "timestamp"),
        before_end=(time < pl.col("end")) | (pl.col("is_last") & (time == pl.col("end"))),
        is_long=is_click & (dwell_s >= settings.sessions.satisfied_dwell_s).fill_null(True),
        is_quick=is_click & (dwell_s < settings.sessions.quick_back_s).fill_null(False),
    )


def build_clicks(steps: pl.DataFrame) -> pl.DataFrame:
    """Return one row per click. `prior_clicks` counts the session's earlier clicks on the same result."""
    clicks = steps.filter(action == "click")
    key, has_result_id = ["session_row", "result_id"], pl.col("result_id").is_not_null()
    # Few results are clicked twice, so the window function runs over the duplicates only.
    repeated_clicks = clicks.with_row_index("click").filter(has_result_id, pl.struct(key).is_duplicated())
    counts = repeated_clicks.select(pl.int_range(pl.len()).over(key, order_by="timestamp")).to_series()
    prior_counts = pl.zeros(len(clicks), pl.Int64, eager=True).scatter(repeated_clicks["click"], counts)
    in_session = pl.col("timestamp") <= pl.col("session_end")
    return clicks.with_columns(prior_clicks=pl.when(has_result_id).then(prior_counts), in_session=in_session)


def add_row_totals(searches: pl.DataFrame, totals: pl.DataFrame) -> pl.DataFrame:
    """Left-join `totals`, which has at most one row per `row`, by a gather."""
    indices = pl.repeat(None, len(searches), dtype=pl.UInt32, eager=True)
    indices = indices.scatter(totals["row"], pl.int_range(len(totals), dtype=pl.UInt32, eager=True))
    return searches.hstack(totals.drop("row").select(pl.all().gather(indices)))


def add_step_totals(searches: pl.DataFrame, steps: pl.DataFrame, clicks: pl.DataFrame) -> pl.DataFrame:
    """Return one row per search, with totals of the steps taken before it ended."""
    dwell_s, position = pl.col("dwell_s"), pl.col("position")
    clicks_by_search = clicks.lazy().filter("before_end").set_sorted("row").group_by("row")
    click_totals = clicks_by_search.agg(
        n_clicks=pl.len(),
        n_long=pl.col("is_long").sum(),
        n_quick=pl.col("is_quick").sum(),
        n_revisits=(pl.col("prior_clicks") > 0).sum(),
        n_dwells=dwell_s.count(),
        n_positions=position.count(),
        total_dwell=dwell_s.sum().round(3),
        total_log_dwell=dwell_s.log1p().sum().round(3),
        total_position=position.sum(),
        max_dwell_s=dwell_s.max(),
        min_dwell=dwell_s.min(),
        first_dwell=dwell_s.first(),
        last_dwell=dwell_s.last(),
        min_position=position.min(),
        max_position=position.max(),
        last_position=position.last(),
        first_click_s=pl.col("after_s").first(),
        last_click_s=pl.col("after_s").last(),
    ).collect(engine="in-memory")
    action_names = ("convert", "page", "visit", "switch", "exit")
    counts = {f"n_{name}": (action == name).sum() for name in action_names}
    action_totals = steps.filter("before_end", action != "click").group_by("row").agg(**counts)
    late_click_totals = clicks.filter(~pl.col("before_end"), "in_session").group_by("row").len("n_later_clicks")
    for totals in (click_totals, action_totals, late_click_totals):
        searches = add_row_totals(searches, totals)
    return searches.with_columns(
        pl.col("^n_.*$", "^total_.*$").cast(pl.Float64).fill_null(0), duration_s=get_duration_s("timestamp", "end")
    )
