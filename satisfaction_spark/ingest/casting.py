"""Casts the columns of a frame: in the JVM where the input is typed, and through `value_parsing` where it is text."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial, reduce

import polars as pl
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import InputSettings
from satisfaction_spark.core.tables import UTC_DATETIME
from satisfaction_spark.ingest import schema, time_parsing, value_parsing
from satisfaction_spark.ingest.schema import REJECT_REASON
from satisfaction_spark.spark.arrow import CHUNK_ROWS, build_spark_type, map_partitions
from satisfaction_spark.spark.errors import translate_spark_errors

_INTERNAL_TYPES: dict[str, schema.PolarsType] = {
    **dict.fromkeys([REJECT_REASON, schema.RAW_ROW, schema.UNPARSED_COLUMNS], pl.String),
    **dict.fromkeys([schema.DROPPED_HASH, schema.SEQUENCE], pl.Int64),
    schema.PARTITION_DATE: pl.Date,
    schema.IS_IMPLIED: pl.Boolean,
}


def quote_column(name: str) -> Column:
    """Return the top-level column `name`, which may contain dots or backticks."""
    return F.col("`" + name.replace("`", "``") + "`")


def union_by_name(frames: Iterable[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)


def cast_to_text(value: Column, dtype: T.DataType) -> Column:
    if isinstance(dtype, T.StructType | T.ArrayType | T.MapType):
        return F.to_json(value)
    if isinstance(dtype, T.FractionalType):  # An integer column with nulls is often stored as floats.
        is_integer = (value == F.rint(value)) & (F.abs(value) < 1e19)
        integer_text = value.cast("decimal(20,0)").cast("string")
        return F.when(is_integer, integer_text).when(~F.isnan(value), value.cast("string"))
    return value.cast("string")


def cast_columns(
    frame: DataFrame,
    types: Mapping[str, schema.PolarsType],
    decimal_comma: bool,
    input_settings: InputSettings,
    format_key: str = "input.time_format",
) -> tuple[DataFrame, bool]:
    """Return `frame` with `types` applied and other columns as text, and whether any text had to be parsed."""
    types = {**dict.fromkeys(frame.columns, pl.String), **_INTERNAL_TYPES, **types}
    output_schema = pl.Schema({name: types[name] for name in frame.columns})
    if input_settings.time_format:
        frame = _parse_formatted_timestamp(frame, input_settings, format_key)
    columns, unparsed_types = [], {}
    for field in frame.schema:
        if (column := _cast_field(field, output_schema[field.name], input_settings.time_zone)) is None:
            column = cast_to_text(quote_column(field.name), field.dataType)
            unparsed_types[field.name] = output_schema[field.name]
        columns.append(column.alias(field.name))
    frame = frame.select(*columns)
    if not unparsed_types:
        return frame, False
    options = value_parsing.ParseOptions(input_settings.time_zone, decimal_comma=decimal_comma)
    if "timestamp" in unparsed_types:
        options = replace(options, day_first=_is_day_first(frame, format_key))
    transform = partial(value_parsing.parse_columns, types=unparsed_types, options=options)
    return map_partitions(frame, transform, output_schema, CHUNK_ROWS), True


def _cast_field(field: T.StructField, dtype: pl.DataType, time_zone: str) -> Column | None:
    """Return the column `field` cast to `dtype`, or None if it must be parsed from text."""
    value, source_type = quote_column(field.name), field.dataType
    if dtype == pl.String:
        return cast_to_text(value, source_type)
    if source_type == build_spark_type(dtype) and not dtype.is_float():
        return value
    if isinstance(source_type, T.NullType) or (isinstance(source_type, T.ArrayType) and isinstance(dtype, pl.List)):
        return value.cast(build_spark_type(dtype))
    if dtype.is_numeric() and isinstance(source_type, T.NumericType):
        return F.when(F.abs(value) < (2**31 if dtype == pl.Int32 else 2**62), value.cast(build_spark_type(dtype)))
    if dtype == UTC_DATETIME and isinstance(source_type, T.TimestampNTZType):
        utc_sql = f"convert_timezone('{time_zone}', 'UTC', timestamp)"
        return F.timestamp_micros(F.expr(f"timestampdiff(MICROSECOND, TIMESTAMP_NTZ '1970-01-01', {utc_sql})"))
    if dtype == UTC_DATETIME and isinstance(source_type, T.LongType):
        candidates = [F.when(value.between(low, high), value * unit) for low, high, unit in time_parsing.EPOCH_UNITS]
        nanos = F.when(value.between(*time_parsing.EPOCH_NANOS), F.expr("timestamp div 1000"))
        return F.timestamp_micros(F.coalesce(*candidates, nanos))
    return None


def _parse_formatted_timestamp(frame: DataFrame, input_settings: InputSettings, format_key: str) -> DataFrame:
    source_type = frame.schema["timestamp"].dataType
    if isinstance(source_type, T.TimestampType | T.TimestampNTZType):
        return frame
    text, pattern = F.trim(cast_to_text(F.col("timestamp"), source_type)), str(input_settings.time_format)
    if not set("VzOXxZ") & set("".join(pattern.split("'")[::2])):
        text, pattern = F.concat(text, F.lit(f" {input_settings.time_zone}")), f"{pattern} VV"
    message = f"{format_key} '{input_settings.time_format}' is not a valid datetime pattern"
    with translate_spark_errors(message, "Use Spark pattern letters, such as yyyy-MM-dd HH:mm:ss."):
        frame.sparkSession.range(1).select(F.try_to_timestamp(F.lit("?"), F.lit(pattern))).first()
    timestamp = F.try_to_timestamp(text, F.lit(pattern))
    reason = F.coalesce(REJECT_REASON, F.when(text.isNotNull() & timestamp.isNull(), "unreadable timestamp"))
    return frame.withColumns({"timestamp": timestamp, REJECT_REASON: reason})


def _is_day_first(frame: DataFrame, format_key: str) -> bool | None:
    """Infer the order in dates like 03/04/2024 from parts above 12. Return None if `frame` has no such dates."""
    texts = frame.select("timestamp").dropna()
    if texts.limit(100).where(F.col("timestamp").rlike(time_parsing.AMBIGUOUS_DATE)).isEmpty():
        return None
    first, second = (F.regexp_extract("timestamp", time_parsing.AMBIGUOUS_DATE, group) for group in (1, 2))
    counts = (F.count_if(part.cast("int") > 12) for part in (first, second))
    day_first_count, month_first_count, example = texts.where(first != "").agg(*counts, F.min("timestamp")).collect()[0]
    if min(day_first_count, month_first_count) * 20 >= max(day_first_count, month_first_count):
        raise UserError(
            f"The timestamp '{example}' is ambiguous: it may have the day or the month first. Set {format_key} in the "
            "config, such as dd/MM/yyyy HH:mm:ss or MM/dd/yyyy HH:mm:ss."
        )
    return bool(day_first_count > month_first_count)
