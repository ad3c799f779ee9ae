"""Maps input columns to event columns: by name, through a log format, or through `input.columns`."""

import difflib
from collections.abc import Iterator

import yaml
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import InputSettings
from satisfaction_spark.ingest import schema
from satisfaction_spark.ingest.casting import cast_to_text, quote_column
from satisfaction_spark.ingest.formats import LogFormat
from satisfaction_spark.ingest.schema import INTERNAL_COLUMNS, NATIVE_NAMES, REQUIRED_COLUMNS, normalize_column_name
from satisfaction_spark.ingest.sources import Source
from satisfaction_spark.spark.errors import translate_spark_errors

_COLUMN_ALIASES = {
    "user_id": ["clientid", "visitorid", "anonymousid", "anonid", "userpseudoid", "cookie", "uid", "user"],
    "timestamp": ["eventtime", "eventtimestamp", "time", "ts", "datetime", "createdat", "date"],
    "action": ["eventtype", "eventname", "actionname", "event", "type"],
    "query": ["searchterm", "userquery", "keywords", "term", "q"],
    "position": ["rank", "pos", "ordinal"],
    "result_count": ["hits", "numresults", "totalhits", "numfound", "results"],
}


def map_columns(source: Source, log_format: LogFormat, input_settings: InputSettings) -> DataFrame:
    """Return the native, attribute and internal columns of `source`, not yet cast to their types."""
    identifying_names = set(map(normalize_column_name, log_format.identifying_columns))
    if identifying_names and identifying_names.isdisjoint(map(normalize_column_name, source.columns)):
        raise UserError(
            f"{source.name} is not in the {input_settings.format} format: it has none of "
            f"{', '.join(log_format.identifying_columns)}. Its columns are: {', '.join(source.columns)}."
        )
    rows = log_format.prepare_rows(source.rows)
    input_fields = [field for field in rows.schema if field.name not in (*INTERNAL_COLUMNS, *source.time_partitions)]
    mapping = input_settings.columns
    expressions = [(name, text, f"input.columns.{name}") for name, text in mapping.items()]
    expressions += [(name, name, "input.attributes") for name in input_settings.attributes]
    explicit_columns = {name: _parse_expression(rows, text, key, source) for name, text, key in expressions}
    if log_format.build_columns:
        detected_columns = log_format.build_columns(rows)
    else:
        # A column that the mapping reads is not also native by its name: `user_id` may be mapped to `account_id`.
        mapped_names = {text.lower() for text in mapping.values()} - {"query"}
        names = [field.name for field in input_fields if field.name.lower() not in mapped_names]
        detected_names = [name for name in names if not mapping or normalize_column_name(name) in NATIVE_NAMES]
        detected_columns = {name: quote_column(name) for name in detected_names}
    columns = _assign_stored_names(rows, detected_columns, source)
    columns |= _assign_stored_names(rows, explicit_columns, source)
    if log_format.build_sequence:
        columns[schema.SEQUENCE] = log_format.build_sequence(rows)
    if missing_names := [name for name in REQUIRED_COLUMNS if name not in columns]:
        raise UserError(_format_mapping_help(source, missing_names))
    if log_format.build_columns or mapping:
        texts = (cast_to_text(quote_column(field.name), field.dataType) for field in input_fields)
        columns[schema.DROPPED_HASH] = F.xxhash64(*texts)
    internal_names = [name for name in INTERNAL_COLUMNS if name in rows.columns]
    return rows.select(*(value.alias(name) for name, value in columns.items()), *internal_names)


def _parse_expression(rows: DataFrame, text: str, setting_key: str, source: Source) -> Column:
    names_by_lowercase = {name.lower(): name for name in rows.columns}
    hint = f"Its columns are: {', '.join(source.columns)}."
    with translate_spark_errors(f"Cannot use {setting_key} '{text}' on {source.name}", hint):
        value = quote_column(names_by_lowercase[text.lower()]) if text.lower() in names_by_lowercase else F.expr(text)
        _ = rows.select(value).schema
    return value


def _assign_stored_names(rows: DataFrame, columns: dict[str, Column], source: Source) -> dict[str, Column]:
    """Key `columns` by their stored names, and flatten each nested attribute into one attribute per field."""
    if not columns:
        return {}
    fields = rows.select(*(value.alias(f"_{index}") for index, value in enumerate(columns.values()))).schema
    stored_columns: dict[str, Column] = {}
    for (name, value), field in zip(columns.items(), fields, strict=True):
        is_native = normalize_column_name(name) in NATIVE_NAMES and normalize_column_name(name) != "device"
        for path, leaf in [(name, value)] if is_native else _flatten_struct(name, value, field.dataType):
            if (stored_name := schema.get_stored_name(path)) in stored_columns:
                raise UserError(f"Two columns of {source.name} would both be named '{stored_name}'. Rename one.")
            stored_columns[stored_name] = leaf
    return stored_columns


def _flatten_struct(name: str, value: Column, dtype: T.DataType) -> Iterator[tuple[str, Column]]:
    if isinstance(dtype, T.StructType):
        for field in dtype:
            yield from _flatten_struct(f"{name}.{field.name}", value[field.name], field.dataType)
    else:
        yield name, value


def _format_mapping_help(source: Source, missing_names: list[str]) -> str:
    paths = [path for field in source.rows.schema for path, _ in _flatten_struct(field.name, F.lit(0), field.dataType)]
    input_paths = [path for path in paths if path not in INTERNAL_COLUMNS]
    paths_by_name = {normalize_column_name(path.rpartition(".")[2]): path for path in input_paths}
    suggestions = {}
    for name, aliases in _COLUMN_ALIASES.items():
        matches = [key for key in [normalize_column_name(name), *aliases] if key in paths_by_name]
        matches += difflib.get_close_matches(normalize_column_name(name), paths_by_name, n=1, cutoff=0.75)
        if matches or name in REQUIRED_COLUMNS:
            suggestions[name] = paths_by_name[matches[0]] if matches else "'query'" if name == "action" else "FILL_IN"
    config = {"input": {"columns": suggestions, "actions": {"search": "query", "result_click": "click"}}}
    return (
        f"{source.name} has no column {', '.join(missing_names)}. Its columns are: {', '.join(input_paths[:100])}.\n"
        "If it is a ubi, ga4 or aol log, set --format. Otherwise save this mapping, correct it, and pass it "
        f"with --config:\n\n{yaml.safe_dump(config, sort_keys=False, allow_unicode=True)}"
    )
