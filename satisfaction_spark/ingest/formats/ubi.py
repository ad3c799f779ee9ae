"""Reads User Behavior Insights 1.0 to 1.3: bulk NDJSON, or queries and events in separate files."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from satisfaction_spark.ingest.casting import quote_column
from satisfaction_spark.ingest.formats import LogFormat, get_field, get_text
from satisfaction_spark.ingest.schema import INTERNAL_COLUMNS, NATIVE_COLUMNS, REJECT_REASON

_HIT_FIELDS = ("query_response_hit_ids", "query_response_object_ids", "query_response_objects_ids")
_NATIVE_QUERY_ATTRIBUTES = ("page", "device", "market", "user_agent")


def _extract_documents(rows: DataFrame) -> DataFrame:
    """Unwrap search hits, and drop the action lines of the bulk API, which do not count as input rows."""
    if "_source" in rows.columns:
        rows = rows.select("_source.*", *(name for name in rows.columns if name in INTERNAL_COLUMNS))
    content = [quote_column(name) for name in rows.columns if name not in ("index", "create", *INTERNAL_COLUMNS)]
    is_empty = F.coalesce(F.lit(None), *(F.when(value.isNotNull(), True) for value in content)).isNull()
    return rows.where(~is_empty | F.col(REJECT_REASON).isNotNull())


def _build_columns(rows: DataFrame) -> dict[str, Column]:
    name = get_text(rows, "action_name")
    has_query = get_field(rows, "user_query")[0].isNotNull() | get_text(rows, *_HIT_FIELDS).isNotNull()
    is_query = name.isNull() & has_query
    columns = {
        "user_id": get_text(rows, "client_id"),
        "timestamp": get_field(rows, "timestamp")[0],
        "action": F.when(is_query, "query").otherwise(name),
        "query": F.when(is_query, get_text(rows, "user_query")),
        "query_id": get_text(rows, "query_id"),
        "account_id": get_text(rows, "user_id"),
        "position": get_text(rows, "event_attributes.position.ordinal", "event_attributes.position.index"),
        "result_id": get_text(rows, "event_attributes.object.object_id"),
        "application": get_text(rows, "application"),
    }
    # UBI has no total, so the count is of the hits returned. An absent list means unknown, not zero.
    for hits, dtype in (get_field(rows, path) for path in _HIT_FIELDS):
        if isinstance(dtype, T.ArrayType):
            columns |= {"result_ids": hits, "result_count": F.when(hits.isNotNull(), F.size(hits))}
    attributes, dtype = get_field(rows, "query_attributes")
    for key in dtype.names if isinstance(dtype, T.StructType) else ():
        keeps_name = key.lower() not in (*columns, *NATIVE_COLUMNS) or key.lower() in _NATIVE_QUERY_ATTRIBUTES
        columns[key if keeps_name else f"query_attributes_{key}"] = attributes[key]
    return columns


def _fill_missing_values(events: DataFrame) -> DataFrame:
    """Fill a null `user_id`, or a query's null `timestamp`, from rows with its `query_id`, the only guaranteed link."""
    is_query, user = F.col("action") == "query", F.col("user_id")
    is_incomplete = F.col("query_id").isNotNull() & (user.isNull() | F.col("timestamp").isNull())
    incomplete_rows = events.where(is_incomplete)
    linked_rows = events.join(incomplete_rows.select("query_id"), "query_id", "left_semi")
    unique_user = F.when(F.min(user) == F.max(user), F.min(user))
    query_values = linked_rows.groupBy("query_id").agg(unique_user.alias("_user"), F.min("timestamp").alias("_time"))
    timestamp = F.coalesce("timestamp", F.when(is_query, F.col("_time")))
    filled_rows = incomplete_rows.join(query_values, "query_id", "left")
    filled_rows = filled_rows.withColumns({"user_id": F.coalesce(user, "_user"), "timestamp": timestamp})
    return events.where(~is_incomplete).unionByName(filled_rows.drop("_user", "_time"))


FORMAT = LogFormat(
    build_columns=_build_columns,
    identifying_columns=("user_query", "action_name", "_source"),
    file_type="json",
    prepare_rows=_extract_documents,
    fill_gaps=_fill_missing_values,
    actions={"add_to_cart": "convert", "purchase": "convert"},
)
