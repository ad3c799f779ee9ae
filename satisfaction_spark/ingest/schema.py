"""Defines the native event columns, the internal columns, and the packed schema that the per-user pass reads."""

import re

import polars as pl

from satisfaction_spark.core.settings import InputSettings
from satisfaction_spark.core.tables import COLLISION_PREFIX, SEARCHES, UTC_DATETIME, build_schema

type PolarsType = pl.DataType | type[pl.DataType]

REQUIRED_COLUMNS = ("user_id", "timestamp", "action")
ACTIONS = ("query", "click", "convert", "switch", "visit", "hover", "move", "scroll", "exit")

OPTIONAL_COLUMNS = build_schema(
    {
        "query": pl.String,
        "page": pl.Int32,
        "result_count": pl.Int64,
        "result_ids": pl.List(pl.String),
        "suggestion": pl.String,
        "suggestion_applied": pl.Boolean,
        "answer_shown": pl.Boolean,
        "position": pl.Int32,
        "result_id": pl.String,
        "dwell_s": pl.Float64,
        "value": pl.Float64,
        "x": pl.Float64,
        "y": pl.Float64,
        "query_id": pl.String,
        "event_id": pl.String,
        "account_id": pl.String,
        "engine": pl.String,
    }
)
COLUMN_TYPES: dict[str, PolarsType] = {"timestamp": UTC_DATETIME, **OPTIONAL_COLUMNS}

# Native columns that are also copied to the search, like any attribute.
NATIVE_ATTRIBUTES = ("engine", "device", "market")
NATIVE_COLUMNS = (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS, "user_agent", "device", "market")

ID_COLUMNS = ("user_id", "query_id", "event_id", "account_id")
FLOAT_ID_PATTERN = r"^(0|-?[1-9][0-9]*)\.0+$"  # An integer id that was stored as a float. Group 1 is the integer.
NON_NEGATIVE_COLUMNS = ("position", "result_count", "dwell_s", "page")  # Loggers write -1 for "unknown".

# Internal columns, which ingestion adds to each row.
REJECT_REASON = "_reason"  # Why the row is unusable, or null.
RAW_ROW = "_raw"  # The input row, as text.
PARTITION_DATE = "_partition_date"  # The date of the input partition that contains the row.
DROPPED_HASH = "_dropped"  # A hash of the input columns that a mapping dropped, which may distinguish two rows.
IS_IMPLIED = "_implied"  # True for an event that a format derived from another row. The audit does not count it.
SEQUENCE = "_sequence"  # Orders a user's events that share a timestamp, in a format that records their order.
UNPARSED_COLUMNS = (
    "_unreadable"  # The optional columns whose value could not be parsed, each followed by a space; or null.
)
HAS_PLACEHOLDER = "_has_placeholder"  # Whether the logged `user_id` was one of `input.placeholder_ids`.
EVENT_DATE = "_day"  # The calendar date of the row's timestamp.
ROW_STATUS = "_fate"  # Why the row does not reach the per-user pass, or null.
INTERNAL_COLUMNS = (
    REJECT_REASON,
    RAW_ROW,
    PARTITION_DATE,
    DROPPED_HASH,
    IS_IMPLIED,
    SEQUENCE,
    UNPARSED_COLUMNS,
    HAS_PLACEHOLDER,
    EVENT_DATE,
    ROW_STATUS,
)

# Reasons for rejecting a row that do not indicate a parsing error, and do not count towards `limits.reject_share`.
PLACEHOLDER_REASON, FORGOTTEN_REASON = "placeholder user_id", "forgotten user"
WRONG_CLOCK_REASON = "timestamp far from all others (wrong clock)"

# The cost of the per-user pass grows with the number of columns sent to Python, so a query row's attributes are
# packed into one string, and `fingerprint` hashes all other values that could distinguish two rows.
ATTRIBUTE_SEPARATOR = "\x1f"
PACKED_EVENTS = build_schema(
    {
        "user_id": pl.String,
        "time_us": pl.Int64,
        "action": pl.String,
        **OPTIONAL_COLUMNS,
        "attributes": pl.String,
        "fingerprint": pl.Int64,
        "implied": pl.Boolean,
        "sequence": pl.Int64,
        "application": pl.String,  # Only on rows with a position.
    }
)


def list_event_attributes(columns: list[str]) -> list[str]:
    """Return the attributes among the event `columns`, sorted."""
    custom_names = set(columns) - set(NATIVE_COLUMNS) - set(INTERNAL_COLUMNS)
    return sorted(custom_names | set(columns) & set(NATIVE_ATTRIBUTES))


def normalize_column_name(name: str) -> str:
    """Return `name` without case or punctuation, so that `User ID`, `userId` and `user_id` are equal."""
    return re.sub(r"[\W_]", "", name.lower())


NATIVE_NAMES = {normalize_column_name(name): name for name in NATIVE_COLUMNS}


def get_stored_name(name: str) -> str:
    if "." not in name and normalize_column_name(name) in NATIVE_NAMES:
        return NATIVE_NAMES[normalize_column_name(name)]
    snake_name = re.sub(r"\W+", "_", name.lower()).strip("_") or "unnamed"
    return COLLISION_PREFIX + snake_name if snake_name in (*SEARCHES, *NATIVE_COLUMNS, "table") else snake_name


def list_missing_ids(input_settings: InputSettings) -> list[str]:
    """Return the empty id and each case variant of `placeholder_ids`. Used as ids, they would merge unrelated users."""
    variants = ((text, text.lower(), text.upper(), text.title()) for text in input_settings.placeholder_ids)
    return sorted({""}.union(*variants))


def normalize_action_map(input_settings: InputSettings) -> dict[str, str]:
    """Return `input.actions` in lower case, with trimmed keys."""
    return {logged_name.strip().lower(): action.lower() for logged_name, action in input_settings.actions.items()}
