"""Reads the BigQuery export of Google Analytics 4, as JSON Lines or Parquet."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from satisfaction_spark.ingest.casting import cast_to_text
from satisfaction_spark.ingest.formats import LogFormat, get_field, get_text

_VALUE_TYPE = "struct<string_value: string, int_value: string, float_value: string, double_value: string>"
_PARAMETERS_TYPE = f"array<struct<key: string, value: {_VALUE_TYPE}>>"
_BATCH_FIELDS = ("batch_page_id", "batch_ordering_id", "batch_event_index")
_ITEMS_TYPE = "array<struct<item_id: string, item_list_index: string, item_list_name: string, item_list_id: string>>"


def _parse_records(rows: DataFrame, name: str, schema: str) -> Column:
    """Return the repeated field `name` with a fixed `schema`, since a JSON export omits empty fields."""
    value, dtype = get_field(rows, name)
    if isinstance(dtype, T.StructType) and dtype.names == ["list"]:  # Parquet written without list annotations.
        value, dtype = value["list"]["element"], T.ArrayType(T.NullType())
    return F.from_json(cast_to_text(value, dtype), schema)


def _build_columns(rows: DataFrame) -> dict[str, Column]:
    parameters = _parse_records(rows, "event_params", _PARAMETERS_TYPE)
    item = F.get(_parse_records(rows, "items", _ITEMS_TYPE), 0)

    def get_parameter(key: str) -> Column:
        value = F.get(F.filter(parameters, lambda entry: entry["key"] == key), 0)["value"]
        return F.coalesce(*(value[f"{kind}_value"] for kind in ("string", "int", "double", "float")))

    def coalesce_values(*values: Column) -> Column:
        return F.coalesce(*(F.when(~value.isin("", "(not set)"), value) for value in values))

    name = get_text(rows, "event_name")
    list_name = coalesce_values(item["item_list_name"], get_parameter("item_list_name"), item["item_list_id"])
    action = (
        F.when(name == "click", "outbound_click")  # In GA4, `click` is a link to another site.
        .when((name == "select_item") & ~list_name.rlike("(?i)search|result|serp"), "select_item_in_other_list")
        .otherwise(name)
    )
    columns = {
        "user_id": get_text(rows, "user_pseudo_id"),
        "timestamp": get_field(rows, "event_timestamp")[0],
        "action": action,
        "query": get_parameter("search_term"),
        "position": coalesce_values(item["item_list_index"], get_parameter("index")),
        "result_id": coalesce_values(item["item_id"], get_parameter("item_id"), get_parameter("content_id")),
        "value": coalesce_values(get_text(rows, "ecommerce.purchase_revenue"), get_parameter("value")),
        "account_id": get_text(rows, "user_id"),
        "device": get_text(rows, "device.category"),
        "market": get_text(rows, "geo.country"),
        "browser": get_text(rows, "device.web_info.browser"),
        "platform": get_text(rows, "platform"),
    }
    # The intraday and daily tables differ in attribution and geography, so an event is identified by what it records.
    id_parts = [get_text(rows, name) for name in ("event_timestamp", "event_name", *_BATCH_FIELDS)]
    id_parts += [*(columns[key] for key in ("query", "position", "result_id")), get_parameter("page_location")]
    return columns | {"event_id": F.xxhash64(*(F.coalesce(part, F.lit("")) for part in id_parts)).cast("string")}


def _build_sequence(rows: DataFrame) -> Column:
    """Pack the batch fields into one integer: 41 bits for the page's load time, and 11 for each counter."""
    page, batch, index = (
        F.coalesce(F.when(text.rlike(r"^\d{1,18}$"), text).cast("long"), F.lit(0))
        for text in (get_text(rows, name) for name in _BATCH_FIELDS)
    )
    return (page % 2**41) * 2**22 + F.least(batch, F.lit(2**11 - 1)) * 2**11 + F.least(index, F.lit(2**11 - 1))


FORMAT = LogFormat(
    build_columns=_build_columns,
    identifying_columns=("user_pseudo_id", "event_name"),
    file_type="json",
    build_sequence=_build_sequence,
    actions={
        **dict.fromkeys(["view_search_results", "search"], "query"),
        **dict.fromkeys(["select_item", "select_content"], "click"),
        **dict.fromkeys(["add_to_cart", "purchase", "generate_lead"], "convert"),
        "page_view": "visit",
    },
    expected_rejects=("no user_id",),  # Users who did not consent have no id.
)
