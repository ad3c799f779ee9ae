"""Reads the supplied documents and relevance judgments."""

import polars as pl
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from satisfaction_spark.analysis.catalogue import read_catalogue
from satisfaction_spark.core import text
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.ingest.reference_tables import read_reference_table
from satisfaction_spark.spark.arrow import CHUNK_ROWS, collect_frame, map_partitions

JUDGMENTS_SCHEMA = pl.Schema({"normalized_query": pl.String, "result_id": pl.String, "grade": pl.Float64})
_MAX_GRADE = 10  # Gain doubles with each grade, so on a longer scale only the very best result would count.


def read_documents(spark: SparkSession, address: str, settings: Settings) -> DataFrame:
    """Return one row per `result_id`, with a `text` that concatenates the other columns of all its rows."""
    rows = read_catalogue(spark, address, settings).where("text != ''")
    if invalid_row := rows.where("result_id is null").first():
        excerpt = invalid_row["text"][:300]
        raise UserError(f"{address} has a document with no result_id: {excerpt}\nCorrect or remove it.")
    return rows.groupBy("result_id").agg(F.concat_ws(" ", F.collect_list("text")).alias("text"))


def read_judgments(spark: SparkSession, address: str, queries: pl.Series, settings: Settings) -> pl.DataFrame:
    """Return `JUDGMENTS_SCHEMA` rows for the normalized `queries`. Skip blank grades, and average repeated ones."""
    columns = ["query", "result_id", "grade"]
    rows = read_reference_table(spark, address, columns, settings).select(*columns).dropna(subset="grade")
    grade_text = F.translate("grade", ",\u2212", ".-")
    is_number = grade_text.rlike(r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
    rows = rows.withColumn("number", F.when(is_number, grade_text.cast("double")))
    is_usable = F.col("query").isNotNull() & F.col("result_id").isNotNull() & (F.col("number") <= _MAX_GRADE)
    if invalid_row := rows.where(~F.coalesce(is_usable, F.lit(False))).first():
        details = ", ".join(f"{name} '{(invalid_row[name] or '')[:100]}'" for name in columns)
        raise UserError(
            f"{address} has a judgment that cannot be used: {details}.\nEach needs a query, a result_id and a grade "
            f"that is a number from 0 for irrelevant to at most {_MAX_GRADE}."
        )

    def normalize_judgments(chunk: pl.DataFrame) -> pl.DataFrame:
        grade = pl.col("number").clip(0)  # Collections such as TREC's mark spam with a negative grade.
        chunk = chunk.with_columns(normalized_query=text.normalize_query(pl.col("query")), grade=grade)
        return chunk.filter(pl.col("normalized_query").is_in(queries.implode()))

    judgments = collect_frame(map_partitions(rows, normalize_judgments, JUDGMENTS_SCHEMA, CHUNK_ROWS))
    return judgments.group_by("normalized_query", "result_id").agg(pl.col("grade").mean()).sort(pl.all())
