"""Reads AOL-style logs: one row per query, or per click with its query and that query's time."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.ingest.formats import LogFormat, get_text
from satisfaction_spark.ingest.schema import IS_IMPLIED


def _has_click(rows: DataFrame) -> Column:
    return get_text(rows, "ItemRank", "ClickURL").isNotNull()


def _add_implied_queries(rows: DataFrame) -> DataFrame:
    null_flag = F.lit(None).cast("boolean")
    flags = F.when(_has_click(rows), F.array(null_flag, F.lit(True))).otherwise(F.array(null_flag))
    return rows.withColumn(IS_IMPLIED, F.explode(flags))


def _build_columns(rows: DataFrame) -> dict[str, Column]:
    is_click, query = _has_click(rows) & F.col(IS_IMPLIED).isNull(), get_text(rows, "Query")
    return {
        "user_id": get_text(rows, "AnonID"),
        "timestamp": get_text(rows, "QueryTime"),
        "action": F.when(is_click, "click").otherwise("query"),
        "query": F.when(~is_click & (query != "-"), query),  # A hyphen denotes a blank query.
        "position": F.when(is_click, get_text(rows, "ItemRank")),
        "result_id": F.when(is_click, get_text(rows, "ClickURL")),
    }


FORMAT = LogFormat(
    build_columns=_build_columns,
    identifying_columns=("AnonID", "QueryTime"),
    file_type="tsv",
    prepare_rows=_add_implied_queries,
    defaults={"click_times": False},
)
