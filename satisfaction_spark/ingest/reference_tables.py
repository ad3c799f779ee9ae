"""Reads a user's reference tables, such as documents, judgments and categories."""

from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.ingest.casting import union_by_name
from satisfaction_spark.ingest.schema import RAW_ROW, REJECT_REASON
from satisfaction_spark.ingest.sources import READ_HINT, ReadOptions, Source, open_sources
from satisfaction_spark.spark.errors import translate_spark_errors


def read_reference_table(
    spark: SparkSession,
    path: str,
    required_columns: Sequence[str],
    settings: Settings,
    optional_columns: Sequence[str] = (),
) -> DataFrame:
    """Return every column as trimmed text, null where blank. `optional_columns` help to detect a CSV's header."""
    with translate_spark_errors(f"Cannot read {path}", READ_HINT):
        expected_columns = [*required_columns, *optional_columns]
        options = ReadOptions(expected_columns, settings.limits, options=dict(settings.labels.options))
        sources = open_sources(spark, [path], options)
        text_frames = [_select_text_columns(source, required_columns) for source in sources]
    return union_by_name(text_frames)


def _select_text_columns(source: Source, required_columns: Sequence[str]) -> DataFrame:
    input_names = source.resolve_columns(required_columns)
    if source.is_text and (invalid_row := source.rows.dropna(subset=REJECT_REASON).first()):
        reason = invalid_row[REJECT_REASON].replace("input.options", "labels.options")
        raw_row = invalid_row[RAW_ROW][:300]
        raise UserError(f"{source.name} has a row that cannot be read ({reason}): {raw_row}\nCorrect or remove it.")
    texts = {name: F.btrim(source.get_text(column), F.lit(" \t\u00a0")) for name, column in input_names.items()}
    return source.rows.select(*(F.nullif(text, F.lit("")).alias(name) for name, text in texts.items()))
