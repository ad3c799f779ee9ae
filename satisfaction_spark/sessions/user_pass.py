"""Runs the per-user pass as a pure function of a Polars frame that contains all the events of some users."""

from collections.abc import Collection, Sequence
from datetime import date

import polars as pl

from satisfaction_spark.core import tables, text
from satisfaction_spark.core.log_metadata import LogMetadata, Signal
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.tables import build_schema
from satisfaction_spark.ingest.schema import ACTIONS, ATTRIBUTE_SEPARATOR
from satisfaction_spark.sessions import boundaries, cursor, folding, goals, trails
from satisfaction_spark.sessions.bot_days import classify_bot_rows
from satisfaction_spark.sessions.boundaries import get_run_first, get_run_last, is_run_start, time_us
from satisfaction_spark.sessions.clock_skew import correct_clock_skew
from satisfaction_spark.sessions.counts import BOUNDARY_FACT, count_boundary_rows, count_searches
from satisfaction_spark.sessions.outcomes import derive_outcomes

action, search = pl.col("action"), pl.col("search")

# A sample of the people who logged each `name` of an `action` or `application`: enough to apply the privacy rule.
NAME_SOURCES = pl.Schema({"date": pl.Date, "kind": pl.String, "name": pl.String, "person": pl.String})


def build_pass_schemas(attributes: Sequence[str]) -> dict[str, pl.Schema]:
    searches = build_schema({**tables.SEARCHES, **dict.fromkeys(attributes, pl.String)})
    output_schemas = {"searches": searches, "sessions": tables.SESSIONS, "clicks": tables.CLICKS}
    return output_schemas | {"fact_counts": tables.FACT_COUNTS, "name_sources": NAME_SOURCES}


def sessionize_partition(
    events: pl.DataFrame,
    attributes: Sequence[str],
    metadata: LogMetadata,
    settings: Settings,
    dates: Collection[date] | None = None,
) -> dict[str, pl.DataFrame]:
    """Return the tables of `build_pass_schemas` from packed `events`, only for `dates` if they are set.

    `fact_counts` has each date's row statuses, and keeps `BOUNDARY_FACT` for all dates.
    """
    events = boundaries.sort_events(events)
    events = events.with_columns(
        day=boundaries.get_local_date(time_us, settings.input.time_zone),
        duplicate=boundaries.is_duplicate(events, settings.sessions),
    )
    statuses = [events.filter("duplicate").select("day", "implied", key=pl.lit("duplicate"))]
    # Positions start at 1 here, so a 0 is an invalid value from a one-based application.
    events = events.filter(~pl.col("duplicate")).with_columns(pl.when(pl.col("position") > 0).then("position"))
    events = _assign_searches(correct_clock_skew(events, settings.sessions), settings)
    if (bot_rules := classify_bot_rows(events, Signal.CLICKS in metadata.signals, settings)).count():
        statuses.append(events.select("day", "implied", key=bot_rules).drop_nulls("key"))
        events = _assign_searches(events.filter(bot_rules.is_null()), settings)
    statuses.append(events.select("day", "implied", key=_classify_row_status()))
    logged_rows = pl.concat(statuses).filter(pl.col("implied").is_null())
    status_counts = logged_rows.group_by("key", date="day").len("rows").with_columns(fact=pl.lit("fate"))
    steps = trails.build_trail_steps(events, settings)
    searches = _build_searches(events, steps, metadata, settings)
    clicks = steps.filter(action == "click").with_columns(timestamp=time_us)
    stored_searches = _select_stored_columns(searches, attributes)
    fact_counts = [status_counts, count_searches(stored_searches), count_boundary_rows(events, searches["date"])]
    outputs = {
        "searches": stored_searches,
        "sessions": _build_sessions(searches, events, metadata),
        "clicks": clicks.hstack(searches.select("search_id", "user_id", "date")[clicks["search"]]),
        "fact_counts": pl.concat(fact_counts, how="diagonal_relaxed"),
        "name_sources": _sample_name_sources(events, settings),
    }
    schemas = build_pass_schemas(attributes)
    outputs = {name: outputs[name].select(map(pl.col, schema)).cast(schema) for name, schema in schemas.items()}
    if not dates:
        return outputs
    is_requested = pl.col("date").is_in(list(dates))
    counts = outputs["fact_counts"].filter(is_requested | (pl.col("fact") == BOUNDARY_FACT))
    return {name: rows.filter(is_requested) for name, rows in outputs.items()} | {"fact_counts": counts}


def build_searches_from_assigned_events(
    events: pl.DataFrame, attributes: Sequence[str], settings: Settings
) -> pl.DataFrame:
    """Return `searches` from packed events whose `window_id` identifies their session and `query_id` their search.

    No session is split, no text is folded and no bot is removed. Each later query row of a search is a page turn.
    """
    query_id, is_query = pl.col("query_id"), action == "query"
    opens_search = is_query & query_id.ne_missing(pl.when(is_query).then(query_id).forward_fill().shift())
    search_index = pl.when(is_query).then(opens_search.cum_sum() - 1)
    events = boundaries.sort_events(events).filter(~pl.col("repeated")).with_columns(search=search_index)
    has_explicit_search = action.is_in(["click", "convert"])
    events = trails.add_engine_changes(events).with_columns(
        search=pl.when(has_explicit_search).then(search.forward_fill().over(query_id)).otherwise(search.forward_fill()),
        text=text.normalize_query(pl.col("query")),
        is_page_turn=is_query & ~opens_search,
        start_us=get_run_first(time_us, "window_id"),
        end_us=get_run_last(time_us, "window_id"),
    )
    steps = trails.build_trail_steps(events, settings)
    searches = _build_searches(events, steps, LogMetadata(frozenset(Signal)), settings)
    return _select_stored_columns(searches, attributes)


def _build_searches(
    events: pl.DataFrame, steps: pl.DataFrame, metadata: LogMetadata, settings: Settings
) -> pl.DataFrame:
    searches = _add_outcomes(_merge_query_rows(events, settings), events, steps, metadata, settings)
    searches = _add_ids(searches, settings)
    accounts = events.select("window_id", "account_id").drop_nulls().unique("window_id", keep="last")
    account_ids = searches.select("window_id").join(accounts, on="window_id", how="left", maintain_order="left")
    return searches.hstack(account_ids.drop("window_id"))


def _assign_searches(events: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    events = folding.assign_searches(boundaries.assign_activity_windows(events, settings.sessions), settings)
    search_index = pl.when(folding.is_query_row).then(search)
    opens_search = folding.is_query_row & search_index.ne_missing(search_index.forward_fill().shift())
    return trails.add_engine_changes(events).with_columns(opens_search=opens_search)


def _sample_name_sources(events: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    names = {"action": pl.when(~action.is_in(ACTIONS)).then(action), "application": pl.col("application")}
    rows = pl.concat(
        events.select("user_id", date="day", kind=pl.lit(kind), name=name).drop_nulls("name").unique()
        for kind, name in names.items()
    )
    if rows.is_empty():
        return NAME_SOURCES.to_frame()
    accounts = events.select("user_id", "account_id").drop_nulls().group_by("user_id").agg(pl.col("account_id").min())
    person = pl.coalesce("account " + pl.col("account_id"), "user " + pl.col("user_id"))
    rows = rows.join(accounts, on="user_id", how="left").select("date", "kind", "name", person=person).unique()
    return rows.group_by("date", "kind", "name").head(settings.privacy.min_users)


def _sum_run(value: pl.Expr, within: str) -> pl.Expr:
    """Return the sum of `value`, which must not be null, over this run of `within`."""
    return get_run_last(value.cum_sum(), within) - get_run_first(value.cum_sum() - value, within)


def _classify_row_status() -> pl.Expr:
    requires_search = (action == "click") | ((action == "convert") & pl.col("query_id").is_not_null())
    return (
        pl.when(folding.is_query_row & ~pl.col("opens_search")).then(pl.lit("kept:folded"))
        .when(search.is_not_null()).then(pl.lit("kept"))
        .when(requires_search).then(pl.lit("orphan"))
        .when(_sum_run(pl.col("opens_search"), "window_id") > 0).then(pl.lit("kept"))
        .otherwise(pl.lit("outside_session"))
    )  # fmt: skip


def _merge_query_rows(events: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Return one row per search: its first row's time, its last row's text, and the results for that text."""
    result_columns = ["result_count", "result_ids", "suggestion", "suggestion_applied", "answer_shown", "attributes"]
    key_columns = ["search", "user_id", "window_id", "time_us", "start_us", "end_us"]
    rows = events.select(*key_columns, "query", "text", "is_page_turn", *result_columns).filter(folding.is_query_row)
    is_last = search.ne_missing(search.shift(-1))
    first_us = get_run_first(time_us, "search")
    rows = rows.with_columns(folded_s=boundaries.convert_to_seconds(time_us - first_us), first_us=first_us)
    has_final_text = pl.col("text") == get_run_last(pl.col("text"), "search")
    is_same_request = ~is_run_start("search") & ~is_run_start("time_us") & ~is_run_start("text")
    rows = rows.with_columns(repeats=_sum_run(has_final_text & ~is_same_request, "search") - 1)
    # Facet requests repeat the text with fewer values, so each column takes the most complete value of those rows.
    # Later pages are excluded: their results were unknown when the first page was returned.
    is_delayed = boundaries.convert_to_seconds(time_us.diff()) > settings.sessions.fold_s
    is_later_page = pl.col("is_page_turn") & is_delayed & ~is_run_start("search")
    folded_rows = rows.filter(~(is_run_start("search") & is_last))
    folded_rows = folded_rows.filter((is_later_page.cum_sum().over("search") == 0) & has_final_text)
    attribute_count = pl.col("attributes").str.count_matches(f"[^{ATTRIBUTE_SEPARATOR}]+").fill_null(0)
    result_ids = pl.col("result_ids")
    merged_values = folded_rows.group_by("search", maintain_order=True).agg(
        pl.col("result_count", "suggestion_applied", "answer_shown").max(),
        pl.col("suggestion").drop_nulls().first(),
        pl.col("attributes").get(attribute_count.arg_max()),
        result_ids.drop_nulls().sort_by(result_ids.drop_nulls().list.len() == 0, maintain_order=True).first(),
    )
    rows = rows.filter(is_last).with_columns(time_us="first_us").rename({"text": "normalized_query"})
    return rows.update(merged_values, on="search", include_nulls=True) if len(merged_values) else rows


def _select_stored_columns(searches: pl.DataFrame, attributes: Sequence[str]) -> pl.DataFrame:
    values = searches["attributes"].str.split_exact(ATTRIBUTE_SEPARATOR, max(len(attributes) - 1, 0)).struct.unnest()
    values = values.select(pl.when(pl.all() != "").then(pl.all()))
    columns = [column.alias(name) for name, column in zip(attributes, values, strict=False)]
    return searches.select(tables.SEARCHES.names()).cast(tables.SEARCHES).hstack(columns)


def _add_outcomes(
    searches: pl.DataFrame, events: pl.DataFrame, steps: pl.DataFrame, metadata: LogMetadata, settings: Settings
) -> pl.DataFrame:
    totals = trails.aggregate_steps(steps, settings)
    summaries = cursor.summarize_cursor_events(events, searches["time_us"])
    searches = goals.add_reformulations(searches, settings.sessions)
    for aggregates in (totals, summaries):
        row_indices = pl.repeat(None, len(searches), dtype=pl.UInt32, eager=True)
        row_indices.scatter(aggregates["search"], pl.int_range(len(aggregates), dtype=pl.UInt32, eager=True))
        searches = searches.hstack(aggregates.drop("search").select(pl.all().gather(row_indices)))
    count_columns = ["clicks", "sat_clicks", "short_clicks", "quick_backs", "conversions", "page_turns", "switches"]
    searches = searches.with_columns(pl.col(count_columns).fill_null(0), pl.col("trail").fill_null([]))
    is_timed = pl.lit(settings.input.click_times is not False)
    searches = searches.with_columns(
        pages=pl.col("page_turns") + 1,
        time_to_click_s=pl.when(is_timed).then(boundaries.convert_to_seconds(pl.col("click_us") - time_us)),
        time_to_success_s=pl.when(is_timed).then(boundaries.convert_to_seconds(pl.col("success_us") - time_us)),
        switched=pl.col("switches") > 0,
    )
    return derive_outcomes(searches, pl.col("short_clicks"), metadata)


def _add_ids(searches: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    goal_index = (pl.col("reformulation") == "new").fill_null(False).cum_sum()
    searches = searches.with_columns(
        session_id=pl.concat_str("user_id", "start_us", separator="@"),
        search_number=search - get_run_first(search, "window_id") + 1,
        goal_number=goal_index - get_run_first(goal_index, "window_id") + 1,
    )
    return searches.with_columns(
        search_id=pl.concat_str("session_id", "search_number", separator="/s"),
        goal_id=pl.concat_str("session_id", "goal_number", separator="/g"),
        timestamp=time_us,
        session_start="start_us",
        session_end="end_us",
        date=boundaries.get_local_date(pl.col("start_us"), settings.input.time_zone),
    )


def _build_sessions(searches: pl.DataFrame, events: pl.DataFrame, metadata: LogMetadata) -> pl.DataFrame:
    switched_windows = events["window_id"].filter((events["action"] == "switch") | events["changes_engine"]).implode()
    sessions = searches.select(
        *("window_id", "session_id", "user_id", "account_id", "date"),
        start="start_us",
        end="end_us",
        searches="search_number",
        clicks=_sum_run(pl.col("clicks"), "window_id"),
    ).filter(pl.col("window_id").ne_missing(pl.col("window_id").shift(-1)))
    is_switched = pl.col("window_id").is_in(switched_windows)
    return sessions.with_columns(switched=pl.when(Signal.SWITCHES in metadata.signals).then(is_switched))
