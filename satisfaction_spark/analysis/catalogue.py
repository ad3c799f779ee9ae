"""Reads the document catalogue that `relevance.documents` names."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.ingest.casting import quote_column
from satisfaction_spark.ingest.reference_tables import read_reference_table

_TEXT_COLUMNS = ("title", "name", "text", "body", "content", "description")
_MARKUP_PATTERN = r"</?[a-zA-Z][^<>]*>|&#?\w+;"  # Product descriptions often contain HTML.


def read_catalogue(spark: SparkSession, address: str, settings: Settings) -> DataFrame:
    """Return each row at `address` as `result_id` and `text`, the concatenation of its other columns."""
    rows = read_reference_table(spark, address, ["result_id"], settings, _TEXT_COLUMNS)
    if not (texts := [quote_column(name) for name in rows.columns if name != "result_id"]):
        raise UserError(f"{address} has only result_id. Add a column of text, such as title.")
    return rows.select("result_id", F.regexp_replace(F.concat_ws(" ", *texts), _MARKUP_PATTERN, " ").alias("text"))
