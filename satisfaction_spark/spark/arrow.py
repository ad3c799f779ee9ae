"""Converts rows and schemas between Spark and Polars through Arrow."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pandas as pd
import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema, from_arrow_type, to_arrow_schema, to_arrow_type

from satisfaction_spark.core.tables import UTC_DATETIME
from satisfaction_spark.spark.session import set_conf_defaults

type PartitionFunction = Callable[[pl.DataFrame], pl.DataFrame]

# Under any lower limit, Spark measures every column's buffer after every row, which takes most of the time of sending
# wide rows to Python. Batches stay bounded by their number of rows.
_NO_BYTE_LIMIT = {"spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1)}
CHUNK_ROWS = 200_000  # For functions that do not need a whole partition.


def _build_arrow_type(dtype: Any) -> pa.DataType:
    """Return the Arrow type of a Polars `dtype`, with 32-bit offsets, which Spark requires."""
    if isinstance(dtype, pl.List):
        return pa.list_(pa.field("element", _build_arrow_type(dtype.inner)))
    if isinstance(dtype, pl.Struct):
        return pa.struct(_build_arrow_schema(dtype.to_schema()))
    return {pl.String: pa.string(), pl.Binary: pa.binary()}.get(dtype) or pl.Series(dtype=dtype).to_arrow().type


def _build_arrow_schema(schema: Mapping[str, Any]) -> pa.Schema:
    return pa.schema((name, _build_arrow_type(dtype)) for name, dtype in schema.items())


def build_spark_type(dtype: Any) -> T.DataType:
    return from_arrow_type(_build_arrow_type(dtype))


def build_spark_schema(schema: pl.Schema) -> T.StructType:
    return from_arrow_schema(_build_arrow_schema(schema))


def _build_polars_type(dtype: T.DataType) -> pl.DataType:
    if isinstance(dtype, T.ArrayType):
        return pl.List(_build_polars_type(dtype.elementType))
    if isinstance(dtype, T.StructType):
        return pl.Struct(build_polars_schema(dtype))
    return UTC_DATETIME if isinstance(dtype, T.TimestampType) else pl.Series(pa.nulls(0, to_arrow_type(dtype))).dtype


def build_polars_schema(schema: T.StructType) -> pl.Schema:
    return pl.Schema({field.name: _build_polars_type(field.dataType) for field in schema})


def convert_to_arrow(frame: pl.DataFrame) -> pa.Table:
    return frame.to_arrow().cast(_build_arrow_schema(frame.schema))


def _convert_to_polars(table: pa.Table) -> pl.DataFrame:
    """Convert `table`, replacing the Spark session's time zone with UTC."""
    return pl.DataFrame(table.cast(pa.schema(_convert_to_utc(field) for field in table.schema))).rechunk()


def _convert_to_utc(field: pa.Field) -> pa.Field:
    if pa.types.is_timestamp(field.type) and field.type.tz:
        return field.with_type(pa.timestamp("us", "UTC"))
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(_convert_to_utc(field.type.value_field)))
    return field.with_type(pa.struct(map(_convert_to_utc, field.type))) if pa.types.is_struct(field.type) else field


def map_partitions(
    frame: DataFrame,
    function: PartitionFunction | Callable[[pl.DataFrame], Iterator[pl.DataFrame]],
    schema: pl.Schema,
    chunk_rows: float = math.inf,
    batch_rows: int = 50_000,
) -> DataFrame:
    """Apply `function` to each partition as one Polars frame, or to chunks of about `chunk_rows` rows.

    `function` returns a frame, or yields several if their concatenation would be too large.
    """
    set_conf_defaults(frame.sparkSession, _NO_BYTE_LIMIT)

    def transform_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for table in _group_batches(batches, chunk_rows):
            output = function(_convert_to_polars(table))
            for result in [output] if isinstance(output, pl.DataFrame) else output:
                yield from convert_to_arrow(result.select(schema.names()).cast(schema)).to_batches(batch_rows)

    return frame.mapInArrow(transform_batches, build_spark_schema(schema))


def _group_batches(batches: Iterable[pa.RecordBatch], min_rows: float) -> Iterator[pa.Table]:
    pending_batches, row_count = [], 0
    for batch in batches:
        pending_batches.append(batch)
        row_count += len(batch)
        if row_count >= min_rows:
            yield pa.Table.from_batches(pending_batches)
            pending_batches, row_count = [], 0
    if row_count:
        yield pa.Table.from_batches(pending_batches)


def collect_frame(frame: Any) -> pl.DataFrame:
    """Collect `frame` to the driver. The caller must bound its size by aggregation, sampling or an explicit limit."""
    if hasattr(type(frame), "toArrow"):
        return _convert_to_polars(frame.toArrow())
    schema = to_arrow_schema(frame.schema)  # Spark 3.5 has no public way to collect Arrow.
    if hasattr(type(frame), "_to_table"):
        return _convert_to_polars(frame._to_table()[0])
    batches = frame._collect_as_arrow()
    return _convert_to_polars(pa.Table.from_batches(batches) if batches else schema.empty_table())


def distribute_frame(spark: SparkSession, frame: pl.DataFrame) -> DataFrame:
    schema = build_spark_schema(frame.schema)
    if frame.is_empty():
        return spark.range(0, numPartitions=1).select().to(schema)
    if hasattr(DataFrame, "toArrow"):
        return spark.createDataFrame(convert_to_arrow(frame), schema)
    # Spark 3.5 accepts only pandas, which loses null integers and timestamps in lists, so send Arrow IPC files.
    chunks = pd.DataFrame({"chunk": [chunk.write_ipc(None).getvalue() for chunk in frame.iter_slices(CHUNK_ROWS)]})
    return map_partitions(spark.createDataFrame(chunks, "chunk binary"), _read_ipc_chunks, frame.schema)


def _read_ipc_chunks(chunks: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return map(pl.read_ipc, chunks["chunk"])
