"""Chooses partition counts, and shuffles Spark rows to the exact partitions that `core.hashing` defines."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from satisfaction_spark.core.hashing import BUCKET_COUNT
from satisfaction_spark.spark.arrow import PartitionFunction, map_partitions
from satisfaction_spark.spark.session import get_core_count

# The maximum rows per partition that keep a Python worker well under 2 GB.
EVENTS_PER_PARTITION = 700_000
WIDE_ROWS_PER_PARTITION = 320_000  # Searches with their trails and features.
NARROW_ROWS_PER_PARTITION = 1_300_000  # Searches without them.
_MIN_ROWS_PER_PARTITION = 20_000  # Below this, the overhead of another task exceeds its benefit.


def choose_partition_count(spark: SparkSession, row_count: int, max_rows: int) -> int:
    """Return a power of two at which a partition has at most `max_rows` rows and, if worthwhile, every core has one."""
    required_count = max(1, -(-row_count // max_rows), min(get_core_count(spark), row_count // _MIN_ROWS_PER_PARTITION))
    return min(BUCKET_COUNT, 1 << (required_count - 1).bit_length())


def build_partition_index(key: str, partition_count: int) -> Column:
    """Return `hashing.assign_partitions` of the text column `key`."""
    bit_count = partition_count.bit_length() - 1
    return F.shiftrightunsigned(F.xxhash64(key), 64 - bit_count).cast("int") if bit_count else F.lit(0)


def repartition_by_index(rows: DataFrame, index: Column, partition_count: int) -> DataFrame:
    """Shuffle each row to the Spark partition `index`. Spark before 4.1 can only partition by a hash."""
    if partition_count == 1:
        return rows.repartition(1)
    preimages = F.expr(f"array({', '.join(map(str, _find_hash_preimages(partition_count)))})")
    return rows.repartition(partition_count, F.element_at(preimages, index + 1))


@dataclass(frozen=True)
class UserPartitions:
    """Spark rows that are shuffled by user for one pass. For several passes, use `PartitionedFrame.from_spark`."""

    rows: DataFrame
    partition_count: int

    def map_to_spark(self, function: PartitionFunction, schema: pl.Schema, batch_rows: int) -> DataFrame:
        index = build_partition_index("user_id", self.partition_count)
        rows = repartition_by_index(self.rows, index, self.partition_count)
        return map_partitions(rows, function, schema, batch_rows=batch_rows)


def partition_by_user(rows: DataFrame, row_count: int, max_rows: int) -> UserPartitions:
    return UserPartitions(rows, choose_partition_count(rows.sparkSession, row_count, max_rows))


@cache
def _find_hash_preimages(partition_count: int) -> list[int]:
    """Return, for each partition, the lowest integer that Spark's hash partitioning (Murmur3, seed 42) sends to it."""

    def rotate_left(values: np.ndarray, bit_count: int) -> np.ndarray:
        return np.asarray(values << bit_count | values >> (32 - bit_count))

    blocks = rotate_left(np.arange(30 * partition_count, dtype=np.uint32) * 0xCC9E2D51, 15) * 0x1B873593
    hashes = (rotate_left(blocks ^ 42, 13) * 5 + 0xE6546B64) ^ 4
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        hashes = (hashes ^ hashes >> shift) * factor
    return list(map(int, np.unique(hashes % partition_count, return_index=True)[1]))
