"""Normalizes and validates events through Narwhals: on Spark for a batch run, and on Polars for a served model."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, cast

import narwhals as nw

from satisfaction_spark.core.settings import InputSettings, Settings
from satisfaction_spark.ingest import schema
from satisfaction_spark.ingest.schema import ATTRIBUTE_SEPARATOR, HAS_PLACEHOLDER, PLACEHOLDER_REASON, REJECT_REASON

TIMESTAMP_RANGE = (datetime.fromtimestamp(0, UTC), datetime.fromtimestamp(41 * 10**8, UTC))
PACKED_ATTRIBUTES = "_packed_attributes"


def _wrap_frame(frame: Any) -> "nw.LazyFrame[Any]":
    """Wrap a Spark or Polars `frame` in the lazy Narwhals interface. `to_native` restores either type."""
    return cast("nw.LazyFrame[Any]", nw.from_native(frame))


def _trim_spaces(name: str) -> nw.Expr:
    """Spark is slow to trim given characters, and most values have no space at either end."""
    text = nw.col(name)
    return nw.when(text.str.starts_with(" ") | text.str.ends_with(" ")).then(text.str.strip_chars(" ")).otherwise(text)


def normalize_ids[Frame](rows: Frame, columns: Iterable[str]) -> Frame:
    """Trim those of `columns` that exist, and read `1234.0` as `1234`. Leading zeros are kept."""
    frame = _wrap_frame(rows)
    ids = (_trim_spaces(name) for name in columns if name in frame.columns)
    # Most ids contain no `.0`, which is faster to test than the regular expression.
    normalized_ids = (
        nw.when(text.str.contains(".0", literal=True))
        .then(text.str.replace_all(schema.FLOAT_ID_PATTERN, "$1"))
        .otherwise(text)
        for text in ids
    )
    return cast(Frame, frame.with_columns(normalized_ids).to_native())


def normalize_events[Frame](events: Frame, input_settings: InputSettings) -> Frame:
    """Map action names to native ones, and set placeholder ids, negative counts and out-of-range times to null."""
    frame = _wrap_frame(normalize_ids(events, (*schema.ID_COLUMNS, "result_id")))
    action, engine, timestamp = nw.col("action"), _trim_spaces("engine"), nw.col("timestamp")
    lowercase_action = action.str.strip_chars().str.to_lowercase()
    # Most actions are already native, and Spark is slow to convert text to lower case.
    raw_action = nw.when(action.is_in(schema.ACTIONS)).then(action).otherwise(lowercase_action)
    action_map = schema.normalize_action_map(input_settings)
    mapped_actions = (nw.when(raw_action == name).then(nw.lit(target)) for name, target in action_map.items())
    missing_ids = schema.list_missing_ids(input_settings)
    values = {
        "action": nw.coalesce(*mapped_actions, nw.when(raw_action != "").then(raw_action)),
        "engine": nw.when(engine != "").then(engine),
        "timestamp": nw.when(timestamp.is_between(*TIMESTAMP_RANGE)).then(timestamp),
        **{name: nw.when(nw.col(name) >= 0).then(name) for name in schema.NON_NEGATIVE_COLUMNS},
        **{
            name: nw.when(~nw.col(name).is_in(missing_ids + ["0"] * (name == "account_id"))).then(name)
            for name in schema.ID_COLUMNS
        },
    }
    columns = (value.alias(name) for name, value in values.items() if name in frame.columns)
    return cast(Frame, frame.with_columns(*columns, (nw.col("user_id") != "").alias(HAS_PLACEHOLDER)).to_native())


def add_reject_reasons[Frame](events: Frame, settings: Settings) -> Frame:
    """Set `REJECT_REASON` on each normalized event that cannot be used, unless the reader has already set one."""
    frame, max_chars = _wrap_frame(events), settings.limits.query_chars
    conditions = {PLACEHOLDER_REASON: nw.col("user_id").is_null() & nw.col(HAS_PLACEHOLDER)}
    conditions |= {f"no {name}": nw.col(name).is_null() for name in schema.REQUIRED_COLUMNS}
    if "query" in frame.columns:
        conditions[f"query longer than {max_chars:,} characters"] = nw.col("query").str.len_chars() > max_chars
    reasons = (nw.when(condition).then(nw.lit(reason)) for reason, condition in conditions.items())
    frame = frame.with_columns(nw.coalesce(REJECT_REASON, *reasons).alias(REJECT_REASON))
    return cast(Frame, frame.drop(HAS_PLACEHOLDER).to_native())


def pack_attributes[Frame](events: Frame, attributes: Sequence[str]) -> Frame:
    """Add `PACKED_ATTRIBUTES`: on a query row, its trimmed attribute values joined by `ATTRIBUTE_SEPARATOR`."""
    values = (
        text.str.replace_all(ATTRIBUTE_SEPARATOR, " ", literal=True).fill_null("")
        for text in map(_trim_spaces, attributes)
    )
    joined_values = nw.concat_str(values, separator=ATTRIBUTE_SEPARATOR, ignore_nulls=True)
    packed_column = nw.when(nw.col("action") == "query").then(joined_values).alias(PACKED_ATTRIBUTES)
    return cast(Frame, _wrap_frame(events).with_columns(packed_column).to_native())
