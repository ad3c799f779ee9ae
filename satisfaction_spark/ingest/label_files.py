"""Reads label and sensor files, with the same parsing of column names and values as the log."""

from collections.abc import Callable, Sequence

import polars as pl
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from satisfaction_spark.core import tables
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.ingest.casting import cast_columns, quote_column, union_by_name
from satisfaction_spark.ingest.cleaning import normalize_ids
from satisfaction_spark.ingest.schema import RAW_ROW, REJECT_REASON, PolarsType
from satisfaction_spark.ingest.sources import READ_HINT, ReadOptions, Source, build_frame_source, open_sources
from satisfaction_spark.spark.errors import translate_spark_errors
from satisfaction_spark.spark.session import PersistFunction

_LABEL_COLUMNS = ("task", "user_id", "timestamp", "label")
_SWITCH_REASONS = ("dissatisfaction", "coverage", "other")  # Accepted as labels, since each implies one.


def read_labels(
    spark: SparkSession, labels: str | DataFrame, settings: Settings, persist: PersistFunction
) -> DataFrame:
    """Return `task`, `user_id`, `timestamp`, `label`, `reason` and `line` for each row whose label is not blank."""

    def select_columns(source: Source) -> DataFrame:
        input_names = source.resolve_columns(_LABEL_COLUMNS)
        text = {name: source.get_text(input_name) for name, input_name in input_names.items()}
        user_id = F.trim(text["user_id"])
        if "sample_id" in text:  # A spreadsheet may convert the `user_id` 007 to 7, but preserves `sample_id`.
            user_id = F.coalesce(F.nullif(F.regexp_extract(text["sample_id"], r"^#(.*)@\d+", 1), F.lit("")), user_id)
        label_text = F.lower(F.trim(text["label"]))
        label = F.when(label_text.isin("true", "yes", "y", _SWITCH_REASONS[0]), "1")
        label = label.when(label_text.isin("false", "no", "n", *_SWITCH_REASONS[1:]), "0").otherwise(label_text)
        reason_text = F.lower(F.trim(text.get("reason", F.lit(""))))
        slug = F.btrim(F.regexp_replace(reason_text, r"\W+", "_"), F.lit("_"))  # Empty for non-Latin text.
        implied_reason = F.when(label_text.isin(*_SWITCH_REASONS), label_text)
        reason = F.coalesce(F.when(slug != "", slug), F.when(reason_text.rlike(r"\p{L}"), reason_text), implied_reason)
        task = F.regexp_replace(F.lower(F.trim(text["task"])), r"[\s-]+", "_")
        timestamp = quote_column(input_names["timestamp"])
        values = {"task": task, "user_id": user_id, "timestamp": timestamp, "label": label, "reason": reason}
        rows = source.rows.select(*(value.alias(name) for name, value in values.items()), RAW_ROW, REJECT_REASON)
        return rows.where((F.col("label") != "") | F.col(REJECT_REASON).isNotNull())

    rows = _read_typed_rows(spark, labels, _LABEL_COLUMNS, select_columns, settings, persist)
    return rows.dropna(subset="label").withColumn("line", F.monotonically_increasing_id())


def build_click_grade_labels(labels: DataFrame, settings: Settings) -> DataFrame:
    """Return click ratings as the task `click_grade`, where 0 means below the threshold, or else the lowest rating."""
    clicks = labels.where(F.col("task") == "click_satisfaction")
    threshold = settings.labels.thresholds.get("click_satisfaction")
    zero_rating = min(clicks.agg(F.min("label")).collect()[0][0] or 0, 1) if threshold is None else threshold - 1
    grade = F.greatest(F.col("label") - zero_rating, F.lit(0.0))
    return clicks.withColumns({"task": F.lit("click_grade"), "label": grade})


def read_sensors(
    spark: SparkSession, sensors: str | DataFrame, settings: Settings, persist: PersistFunction
) -> DataFrame:
    """Return `user_id`, `timestamp` and a numeric column for each sensor."""

    def select_columns(source: Source) -> DataFrame:
        input_names = source.resolve_columns(("user_id", "timestamp"))
        columns = (quote_column(name).alias(stored_name) for stored_name, name in input_names.items())
        return source.rows.select(*columns, RAW_ROW, REJECT_REASON)

    return _read_typed_rows(spark, sensors, ("user_id", "timestamp"), select_columns, settings, persist)


def _read_typed_rows(
    spark: SparkSession,
    data: str | DataFrame,
    required_columns: Sequence[str],
    select_columns: Callable[[Source], DataFrame],
    settings: Settings,
    persist: PersistFunction,
) -> DataFrame:
    """Read the path or frame `data`. Raise `UserError` for any unreadable row: these files are small enough to edit."""
    name = data if isinstance(data, str) else "The DataFrame"
    with translate_spark_errors(f"Cannot read {name}", READ_HINT):
        options = ReadOptions(required_columns, settings.limits, options=dict(settings.labels.options))
        sources = open_sources(spark, [data], options) if isinstance(data, str) else [build_frame_source(data, name)]
        input_settings = settings.input.model_copy(update={"time_format": settings.labels.time_format})
        typed_frames = []
        for source in sources:
            rows = select_columns(source)
            numeric_names = set(rows.columns) - {"task", "user_id", "timestamp", "reason", RAW_ROW, REJECT_REASON}
            types: dict[str, PolarsType] = dict.fromkeys(numeric_names, pl.Float64)
            types["timestamp"] = tables.UTC_DATETIME
            rows, _ = cast_columns(rows, types, source.decimal_comma, input_settings, "labels.time_format")
            typed_frames.append(rows)
        rows = normalize_ids(union_by_name(typed_frames), ["user_id"])
        null_reasons = (F.when(F.col(name).isNull(), f"no {name}") for name in required_columns if name != "label")
        rows = persist(rows.withColumn(REJECT_REASON, F.coalesce(REJECT_REASON, *null_reasons)))
        if invalid_row := rows.dropna(subset=REJECT_REASON).first():
            reason, raw_row = invalid_row[REJECT_REASON], invalid_row[RAW_ROW][:300]
            hint = " If the timestamp is valid, set labels.time_format." if "timestamp" in reason else ""
            raise UserError(f"{name} has a row that cannot be used ({reason}): {raw_row}\nCorrect or remove it.{hint}")
    return rows.drop(RAW_ROW, REJECT_REASON)
