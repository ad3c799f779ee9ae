"""Reads `mining.categories`, the table that maps phrases to an intent, an entity or another category."""

import polars as pl
from pyspark.sql import SparkSession

from satisfaction_spark.analysis.groups.items import CATEGORIES_SCHEMA, join_padded_terms
from satisfaction_spark.core import text
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.ingest.reference_tables import read_reference_table
from satisfaction_spark.spark.arrow import collect_frame

_MAX_PHRASES = 1_000_000


def read_categories(spark: SparkSession, settings: Settings) -> pl.DataFrame:
    """Return one row per `phrase` and category, with its `name`, such as intent, and its `value`."""
    if (address := settings.mining.categories) is None:
        return CATEGORIES_SCHEMA.to_frame()
    rows = collect_frame(read_reference_table(spark, address, ["phrase"], settings).limit(_MAX_PHRASES + 1))
    if len(rows) > _MAX_PHRASES:
        raise UserError(f"{address} has over {_MAX_PHRASES:,} rows. Keep only the most frequent phrases.")
    if rows.width < 2:
        raise UserError(f"{address} has only the column phrase. Add one for each category, such as intent or entity.")
    return normalize_categories(rows)


def normalize_categories(rows: pl.DataFrame) -> pl.DataFrame:
    categories = rows.unpivot(index="phrase", variable_name="_name", value_name="_value").select(
        phrase=join_padded_terms(text.extract_terms(text.normalize_query(pl.col("phrase")))),
        name="_name",
        value=pl.col("_value").str.strip_chars().str.to_lowercase(),
    )
    return categories.filter(pl.col("value") != "", pl.col("phrase").str.strip_chars() != "").unique()
