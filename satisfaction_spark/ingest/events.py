"""Reads a log into one frame of typed events, in which every unusable row has a `REJECT_REASON`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from satisfaction_spark.core import discovery
from satisfaction_spark.core.errors import UserError, suggest_name
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.tables import DateRange
from satisfaction_spark.ingest import formats, schema
from satisfaction_spark.ingest.casting import cast_columns, union_by_name
from satisfaction_spark.ingest.cleaning import TIMESTAMP_RANGE, add_reject_reasons, normalize_events
from satisfaction_spark.ingest.formats import LogFormat
from satisfaction_spark.ingest.mapping import map_columns
from satisfaction_spark.ingest.schema import IS_IMPLIED, PARTITION_DATE, UNPARSED_COLUMNS, normalize_column_name
from satisfaction_spark.ingest.sources import FILE_TYPES, ReadOptions, Source, open_sources
from satisfaction_spark.spark.session import PersistFunction, set_shuffle_partitions


@dataclass(frozen=True)
class EventLog:
    rows: DataFrame  # Events, rejects included.
    settings: Settings  # With the format's defaults applied.
    format: LogFormat
    is_partitioned: bool = False  # Whether the input has date partitions, of which only some may have been read.
    renamed_columns: frozenset[str] = frozenset()  # Columns of native input that are stored under another name.


def resolve_format(settings: Settings) -> tuple[LogFormat, Settings]:
    """Return the format of the log, and `settings` with the format's defaults for the unset `input` values."""
    name, format_names = settings.input.format.lower(), discovery.list_modules(formats.__name__)
    if name not in (*format_names, *FILE_TYPES):
        suggestion = suggest_name(name, {*format_names, *FILE_TYPES.values()})
        raise UserError(f"There is no format named '{name}'. {suggestion}")
    log_format = discovery.load_declaration(formats.__name__, name if name in format_names else "native", "FORMAT")
    defaults = {key: value for key, value in log_format.defaults.items() if getattr(settings.input, key) is None}
    actions = {**log_format.actions, **schema.normalize_action_map(settings.input)}
    return log_format, settings.override_input(**defaults, actions=actions)


def read_log(
    spark: SparkSession,
    inputs: Sequence[str],
    settings: Settings,
    persist: PersistFunction,
    dates: DateRange | None = None,
    skip_other_rows: bool = False,
) -> EventLog:
    """Read `inputs`, except the partitions outside `dates`, and `persist` rows that are expensive to parse.

    If `skip_other_rows`, drop all other rows outside `dates` too: an earlier run has processed them.
    """
    log_format, input_settings = resolve_format(settings)[0], settings.input
    mapped_names = [word for text in input_settings.columns.values() for word in (text, *re.findall(r"\w+", text))]
    header_names = [*schema.NATIVE_COLUMNS, *log_format.identifying_columns, *mapped_names]
    file_type = FILE_TYPES.get(input_settings.format.lower())
    options = ReadOptions(header_names, settings.limits, file_type, log_format.file_type, input_settings.options, dates)
    sources = open_sources(spark, inputs, options)
    # A log and its labels often share a directory, so skip the label files.
    log_sources = [source for source in sources if not _is_label_file(source)]
    return build_event_log(log_sources or sources, settings, persist, dates if skip_other_rows else None)


def _is_label_file(source: Source) -> bool:
    return {"task", "label", "action"} & set(map(normalize_column_name, source.columns)) == {"task", "label"}


def build_event_log(
    sources: Sequence[Source], settings: Settings, persist: PersistFunction, dates: DateRange | None = None
) -> EventLog:
    log_format, settings = resolve_format(settings)
    typed_frames, is_parsed = [], False
    for source in sources:
        rows = map_columns(source, log_format, settings.input).withColumn(UNPARSED_COLUMNS, F.lit(None).cast("string"))
        rows, has_parsed_columns = cast_columns(rows, schema.COLUMN_TYPES, source.decimal_comma, settings.input)
        typed_frames.append(rows)
        is_parsed |= source.is_text or has_parsed_columns
    rows = union_by_name(typed_frames)
    if len(attributes := schema.list_event_attributes(rows.columns)) > settings.limits.attributes:
        raise UserError(
            f"The log has {len(attributes):,} attributes, and the limit is {settings.limits.attributes}. Select a "
            "subset with input.columns and input.attributes, or raise limits.attributes."
        )
    if dates and not log_format.fill_gaps:
        rows = rows.where(_build_date_filter(dates, settings.input.time_zone))
    rows = normalize_events(rows, settings.input)
    if log_format.fill_gaps:
        set_shuffle_partitions(rows.sparkSession, persist(rows).count())
        rows = log_format.fill_gaps(rows)
    rows = add_reject_reasons(rows, settings)
    if not log_format.fill_gaps and is_parsed:
        # This avoids a second parse, and freezes the set of corrupt rows, which depends on the columns a query reads.
        rows = persist(rows)
    input_names = {name for source in sources for name in source.columns if name not in source.time_partitions}
    is_mapped = log_format.build_columns or settings.input.columns
    renamed_columns = frozenset(() if is_mapped else input_names - set(rows.columns))
    return EventLog(rows, settings, log_format, any(source.dates for source in sources), renamed_columns)


def get_time_bounds(dates: DateRange, time_zone: str) -> tuple[datetime, datetime]:
    """Return the first instant of `dates` in `time_zone`, and the first instant after them, both in UTC."""
    first_day, end_day = dates[0], dates[1] + timedelta(days=1)
    start, end = (datetime.combine(day, time(), ZoneInfo(time_zone)).astimezone(UTC) for day in (first_day, end_day))
    return start, end


def _build_date_filter(dates: DateRange, time_zone: str) -> Column:
    """Match rows on `dates` or with no valid time, in a form that lets Parquet skip files by their statistics."""
    start, end = get_time_bounds(dates, time_zone)
    timestamp = F.col("timestamp")
    return timestamp.between(start, end) | ~timestamp.between(*TIMESTAMP_RANGE) | timestamp.isNull()


def build_date_column(time_zone: str) -> Column:
    """Return a row's date in `time_zone`, not the Spark session's zone, or its partition's date if it has no time."""
    local_time = F.col("timestamp") if time_zone == "UTC" else F.from_utc_timestamp("timestamp", time_zone)
    return F.coalesce(F.date_from_unix_date(F.floor(F.unix_seconds(local_time) / 86_400).cast("int")), PARTITION_DATE)


def is_logged(rows: DataFrame) -> Column:
    """Return whether the event is an input row and not an implied one. The audit counts only input rows."""
    return F.col(IS_IMPLIED).isNull() if IS_IMPLIED in rows.columns else F.lit(True)
