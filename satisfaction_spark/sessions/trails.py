"""Builds each search's trail (the clicks, conversions and other steps after its query) and aggregates it."""

import polars as pl
import pyarrow as pa

from satisfaction_spark.core import tables
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.sessions.boundaries import convert_to_seconds, fill_forward, get_next, get_previous, time_us

action = pl.col("action")
is_click = action == "click"


def add_engine_changes(events: pl.DataFrame) -> pl.DataFrame:
    """Add `changes_engine`: whether `engine` differs from its previous value in the activity window."""
    if events["engine"].null_count() == len(events):
        return events.with_columns(changes_engine=False)
    previous_engine = get_previous(fill_forward(pl.col("engine"), "window_id"), "window_id")
    return events.with_columns(changes_engine=(pl.col("engine") != previous_engine).fill_null(False))


def build_trail_steps(events: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Return one row per step of a search's trail, ordered by search and time."""
    columns = ["search", "time_us", "action", "position", "result_id", "dwell_s", "is_last_click", "value"]
    events = _add_dwell(events, settings)
    steps = events.with_columns(action=pl.when("is_page_turn").then(pl.lit("page")).otherwise(action))
    steps = steps.select(columns).filter(action.is_in(["click", "convert", "page", "visit", "switch", "exit"]))
    if events["changes_engine"].any():
        query_search = pl.when(pl.col("text").is_not_null()).then("search")
        previous_search = get_previous(fill_forward(query_search, "window_id"), "window_id")
        is_unlogged = pl.col("changes_engine") & (action != "switch") & (action.shift() != "switch")
        switches = events.select(time_us, search=previous_search, action=pl.lit("switch"), is_unlogged=is_unlogged)
        steps = pl.concat([steps, switches.filter("is_unlogged").drop("is_unlogged")], how="diagonal")
        steps = steps.sort("time_us", maintain_order=True)
    steps = steps.drop_nulls("search")
    if not steps["search"].is_sorted():
        steps = steps.sort("search", maintain_order=True)
    return _add_satisfaction(steps, settings)


def _add_dwell(events: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    def get_next_time(condition: pl.Expr) -> pl.Expr:
        window, next_us = (pl.when(condition).then(name).shift(-1).backward_fill() for name in ("window_id", "time_us"))
        return pl.when(window == pl.col("window_id")).then(next_us)

    dwell_s = pl.col("dwell_s")
    if settings.input.click_times is not False:
        end_us = get_next_time(action.is_in(["query", "click", "exit"]))
        dwell_s = dwell_s.fill_null(convert_to_seconds(end_us - time_us))
    is_last_click = get_next_time(is_click).is_null()
    return events.with_columns(dwell_s=pl.when(is_click).then(dwell_s), is_last_click=is_last_click)


def _add_satisfaction(steps: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Add `satisfied` to clicks. A conversion satisfies the search's latest click on its result, or else on any."""
    is_converted = pl.repeat(False, len(steps), eager=True)
    if (steps["action"] == "convert").any():
        click_row = pl.when(is_click).then(pl.col("row"))
        latest_on_result = click_row.forward_fill().over("search", "result_id")
        result_click = pl.when(pl.col("result_id").is_not_null()).then(latest_on_result)
        credited_rows = pl.coalesce(result_click, fill_forward(click_row, "search")).filter(action == "convert")
        is_converted.scatter(steps.with_row_index("row").select(credited_rows.drop_nulls()).to_series(), True)
    dwell_s = pl.col("dwell_s")
    is_final = dwell_s.is_null() & pl.col("is_last_click")
    is_long_dwell = dwell_s >= settings.sessions.satisfied_dwell_s
    satisfied = pl.when(pl.lit(is_converted) | is_final).then(True).otherwise(is_long_dwell)
    return steps.with_columns(satisfied=pl.when(is_click).then(satisfied))


def aggregate_steps(steps: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Return one row per search that has a step, with its totals and its `trail`."""
    satisfied, is_conversion = pl.col("satisfied"), action == "convert"
    is_first_click = is_click & get_previous(fill_forward(pl.when(is_click).then(True), "search"), "search").is_null()
    flags = steps.select(
        "search",
        clicks=is_click,
        sat_clicks=satisfied,
        short_clicks=~satisfied,
        quick_backs=~satisfied & (pl.col("dwell_s") < settings.sessions.quick_back_s),
        conversions=is_conversion,
        page_turns=action == "page",
        switches=action == "switch",
        value=pl.when(is_conversion).then("value"),
        first_click_position=pl.when(is_first_click).then("position"),
        click_us=pl.when(is_click).then(time_us),
        success_us=pl.when(satisfied | is_conversion).then(time_us),
    )
    totals = flags.group_by("search", maintain_order=True).agg(
        pl.col(pl.Boolean).sum(),
        pl.col("first_click_position", "click_us", "success_us").min(),
        pl.col("value").sum(),
        value_count=pl.col("value").count(),
    )
    return totals.with_columns(value=pl.when(pl.col("value_count") > 0).then("value"), trail=_build_trail_lists(steps))


def _build_trail_lists(steps: pl.DataFrame) -> pl.Series:
    """Return each search's steps as one list. They are already adjacent, so only the list offsets are computed."""
    steps = steps.with_columns(timestamp=time_us.cast(tables.UTC_DATETIME))
    fields = steps.select(field.name for field in tables.TRAIL_STEP.fields)
    end_offsets = steps.select(get_next(pl.col("search"), "search").is_null().arg_true() + 1).to_series()
    offsets = pl.concat([pl.Series([0]), end_offsets.cast(pl.Int64)])
    return pl.Series(pa.LargeListArray.from_arrays(offsets.to_numpy(), fields.to_struct().rechunk().to_arrow()))
