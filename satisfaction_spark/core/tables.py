"""The schemas of the stored tables. `docs/tables.md` defines each column."""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

import polars as pl

from satisfaction_spark.core.errors import UserError

FORMAT_VERSION = 1

DateRange = tuple[date, date]  # The first and the last date, inclusive.
QUERY = "normalized_query"  # The column by which searches are grouped into queries.
UTC_DATETIME = pl.Datetime("us", "UTC")


def build_schema(*parts: Mapping[str, Any]) -> pl.Schema:
    return pl.Schema({name: dtype for part in parts for name, dtype in part.items()})


# One user action after a query: click, convert, page, visit, switch or exit.
TRAIL_STEP = pl.Struct(
    {
        "action": pl.String,
        "timestamp": UTC_DATETIME,
        "position": pl.Int32,
        "result_id": pl.String,
        "dwell_s": pl.Float64,
        "satisfied": pl.Boolean,
    }
)

_CURSOR_FIELDS = [
    *("moves", "distance_px", "moving_s", "longest_rest_s", "width_px", "height_px", "lowest_px"),
    *("scrolls", "scroll_px", "deepest_scroll_px", "scroll_gap_s"),
    *("hovers", "hovered_results", "deepest_hover", "first_hover_s"),
]
CURSOR = pl.Struct(dict.fromkeys(_CURSOR_FIELDS, pl.Float64))

# One row per search. The log's attributes follow these columns, as text.
SEARCHES = build_schema(
    {
        "search_id": pl.String,
        "session_id": pl.String,
        "goal_id": pl.String,
        "user_id": pl.String,
        "account_id": pl.String,
        "timestamp": UTC_DATETIME,
        "search_number": pl.Int32,
        "query": pl.String,
        "normalized_query": pl.String,
        "reformulation": pl.String,
        "folded_s": pl.Float64,
        "pages": pl.Int32,
        "repeats": pl.Int32,
        "result_count": pl.Int64,
        "result_ids": pl.List(pl.String),
        "suggestion": pl.String,
        "suggestion_applied": pl.Boolean,
        "answer_shown": pl.Boolean,
        "clicks": pl.Int32,
        "sat_clicks": pl.Int32,
        "quick_backs": pl.Int32,
        "first_click_position": pl.Int32,
        "time_to_click_s": pl.Float64,
        "time_to_success_s": pl.Float64,
        "conversions": pl.Int32,
        "value": pl.Float64,
        "reformulated": pl.Boolean,
        "switched": pl.Boolean,
        "abandoned": pl.Boolean,
        "failed": pl.Boolean,
        "trail": pl.List(TRAIL_STEP),
        "cursor": CURSOR,
        "session_start": UTC_DATETIME,
        "session_end": UTC_DATETIME,
        "date": pl.Date,
    }
)

SESSIONS = build_schema(
    {
        "session_id": pl.String,
        "user_id": pl.String,
        "start": UTC_DATETIME,
        "end": UTC_DATETIME,
        "searches": pl.Int32,
        "clicks": pl.Int32,
        "switched": pl.Boolean,
        "account_id": pl.String,
        "date": pl.Date,
    }
)

CLICKS = build_schema(
    {
        "search_id": pl.String,
        "user_id": pl.String,
        **{field.name: field.dtype for field in TRAIL_STEP.fields if field.name != "action"},
        "date": pl.Date,
    }
)

# The columns of `searches` that are undefined without click tracking.
CLICK_DERIVED_COLUMNS = ("clicks", "sat_clicks", "quick_backs", "abandoned", "failed")

# Totals of each query's earlier searches, which `QueryHistory` adds as `_past_NAME`.
HISTORY_COUNTS = ("searches", "judged", "failures", "clicked", "empty")
PAST_IS_SHARED = "_past_is_shared"  # Whether those searches are by `privacy.min_users` people.
THROUGH_IS_SHARED = "_through_is_shared"  # The same for `_through_NAME`, which includes the date itself.

# The tables from which a nightly run reads earlier dates.
METRIC_DAYS, QUERY_DAYS, USER_DAYS = ROLLUPS = ("rollups/metric_days", "rollups/query_days", "rollups/user_days")

# One row per date, fact and key, with the number of matching input rows. `audit.json` summarizes it.
FACT_COUNTS = build_schema({"date": pl.Date, "fact": pl.String, "key": pl.String, "rows": pl.Int64})

# An input column named like a derived column is stored under this prefix, and never used as a condition.
COLLISION_PREFIX = "input_"

# The prefix of simulated user ids. Results derived from such users are marked as simulated.
SIMULATED_PREFIX = "simulated-"


def list_attributes(columns: Iterable[str]) -> list[str]:
    """Return the attributes among the `columns` of `searches`. Columns that later stages add start with `_`."""
    return [name for name in columns if name not in SEARCHES and not name.startswith("_")]


def require_columns(columns: Iterable[str], required_names: Iterable[str], source_name: str) -> None:
    column_names = list(columns)
    if missing_names := [name for name in required_names if name not in column_names]:
        raise UserError(f"{source_name} has no column {', '.join(missing_names)}. It has: {', '.join(column_names)}.")
