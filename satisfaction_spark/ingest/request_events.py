"""Packs a pandas frame of native events for the per-user pass, as Spark does for a whole log."""

import json
from collections.abc import Iterator, Mapping

import pandas as pd
import polars as pl
import pyarrow as pa

from satisfaction_spark.core import tables
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.ingest import schema
from satisfaction_spark.ingest.cleaning import PACKED_ATTRIBUTES, add_reject_reasons, normalize_events, pack_attributes
from satisfaction_spark.ingest.inference import infer_position_base
from satisfaction_spark.ingest.schema import COLUMN_TYPES
from satisfaction_spark.ingest.value_parsing import ParseOptions, parse_columns


def pack_request_events(
    events: pd.DataFrame, settings: Settings, position_bases: Mapping[str, int]
) -> tuple[pl.DataFrame, list[str]]:
    """Return `events` with the columns of `schema.PACKED_EVENTS`, and the names of their attributes."""
    rows = normalize_events(_convert_events(events, settings.input.time_zone), settings.input)
    rows = add_reject_reasons(rows, settings)
    if len(reasons := rows[schema.REJECT_REASON].drop_nulls()):
        raise UserError(f"{len(reasons)} of the events cannot be used: {reasons[0]}.")
    attributes = schema.list_event_attributes(rows.columns)
    columns = {name: pl.col(name) for name in ("user_id", "action", *schema.OPTIONAL_COLUMNS) if name in rows}
    if "position" in rows:
        columns["position"] += 1 - _build_position_base(rows, settings, position_bases)
    if attributes:
        rows, columns["attributes"] = pack_attributes(rows, attributes), pl.col(PACKED_ATTRIBUTES)
    fingerprint_parts = [pl.when(pl.col("action") != "query").then(name).alias(name) for name in attributes]
    if fingerprint_parts := fingerprint_parts + [pl.col("user_agent")] * ("user_agent" in rows):
        fingerprint = pl.struct(value.fill_null("") for value in fingerprint_parts).hash()
        columns["fingerprint"] = fingerprint.reinterpret(signed=True)
    return rows.select(**columns, time_us=pl.col("timestamp").dt.epoch("us")), attributes


def _convert_events(events: pd.DataFrame, time_zone: str) -> pl.DataFrame:
    columns: dict[str, pl.Series] = {}
    for name, values in events.items():
        for leaf in _flatten_struct(_convert_series(str(name), values)):
            if (stored_name := schema.get_stored_name(leaf.name)) in columns:
                raise UserError(f"Two columns of the events would both be named '{stored_name}'. Rename one.")
            columns[stored_name] = _cast_series(leaf, COLUMN_TYPES.get(stored_name, pl.String))
    tables.require_columns(columns, schema.REQUIRED_COLUMNS, "The frame of events")
    null_columns = (pl.lit(None, pl.String).alias(name) for name in (schema.REJECT_REASON, schema.UNPARSED_COLUMNS))
    rows = pl.DataFrame(columns).with_columns(null_columns)
    types = {name: dtype for name, dtype in COLUMN_TYPES.items() if name in columns and columns[name].dtype != dtype}
    return parse_columns(rows, types, ParseOptions(time_zone))


def _convert_series(name: str, values: pd.Series) -> pl.Series:
    try:
        return pl.Series(name, pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError):  # JSON can mix numbers and text in one column.
        texts = values.map(lambda cell: json.dumps(cell) if isinstance(cell, list) else str(cell), na_action="ignore")
        return pl.Series(name, pa.array(texts, pa.string(), from_pandas=True))


def _flatten_struct(column: pl.Series) -> Iterator[pl.Series]:
    if isinstance(column.dtype, pl.Struct):
        for field in column.struct.unnest():
            yield from _flatten_struct(field.alias(f"{column.name}.{field.name}"))
    else:
        yield column


def _cast_series(column: pl.Series, dtype: schema.PolarsType) -> pl.Series:
    """Return `column` as `dtype` where that needs no parsing, which is slow, and otherwise as text."""
    source_type = column.dtype
    if column.null_count() == len(column):
        return pl.Series(dtype=dtype).extend_constant(None, len(column))
    if source_type.is_numeric() and dtype.is_numeric():
        return column.set(~column.is_finite(), None).cast(dtype, strict=False)
    if isinstance(source_type, pl.Datetime) and source_type.time_zone and dtype == tables.UTC_DATETIME:
        return column.dt.convert_time_zone("UTC").cast(dtype)
    if source_type == dtype or (isinstance(source_type, pl.List) and isinstance(dtype, pl.List)):
        return column.cast(dtype)
    if isinstance(source_type, pl.List):
        return column.to_frame("v").to_struct(column.name).struct.json_encode().str.extract(r'^\{"v":(\[.*)\}$')
    if source_type.is_float():  # pandas stores an integer column with nulls as floats.
        integers = column.cast(pl.Int64, strict=False)
        return integers.cast(pl.String).zip_with(integers.eq_missing(column), column.cast(pl.String))
    return column.cast(pl.String)


def _build_position_base(rows: pl.DataFrame, settings: Settings, log_bases: Mapping[str, int]) -> pl.Expr:
    """Return each row's position base: 0 if `rows` or `log_bases` imply it, since a request may have no top click."""
    if settings.input.position_base is not None:
        return pl.lit(settings.input.position_base)
    application = pl.col("application").fill_null("") if "application" in rows else pl.lit("")
    position = pl.col("position")
    groups = rows.with_columns(application=application).group_by("application")
    counts = groups.agg(zero_count=(position == 0).sum(), one_count=(position == 1).sum(), total_count=position.count())
    bases = {}
    for name, zero_count, one_count, total_count in counts.iter_rows():
        request_base = infer_position_base(zero_count, one_count, total_count, settings.audit)
        bases[name] = min(request_base, log_bases.get(name, log_bases.get("", 1)))
    return application.replace_strict(bases, default=1, return_dtype=pl.Int32)
