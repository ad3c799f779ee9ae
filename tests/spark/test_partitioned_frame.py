"""Tests that Python and Spark partition rows identically, and that `PartitionedFrame` loses no row."""

from collections import Counter

import polars as pl
import pytest
from pyspark.sql import functions as F

from satisfaction_spark.core import hashing
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.partitioning import build_partition_index, choose_partition_count, repartition_by_index
from satisfaction_spark.spark.session import open_persist_scope

USERS = ["", "ß", "ß", "日本語", "x" * 100, *(f"user-{index}" for index in range(200))]
SCHEMA = pl.Schema({"user_id": pl.String, "key": pl.String, "value": pl.Int64})
ROWS = [(user, f"key-{index % 7}", index) for index, user in enumerate(USERS * 3)]


@pytest.fixture(scope="module")
def rows(spark):
    return spark.createDataFrame(ROWS, "user_id string, key string, value long")


def test_python_and_spark_assign_the_same_hash_and_partition(rows):
    shuffled_rows = repartition_by_index(rows, build_partition_index("user_id", 8), 8)
    users, hashes, indices = zip(
        *shuffled_rows.select("user_id", F.xxhash64("user_id"), F.spark_partition_id()).collect(), strict=True
    )
    assert hashing.hash_text(pl.Series(users)).tolist() == list(hashes)
    assert hashing.assign_partitions(pl.Series(users), 8).tolist() == list(indices)
    assert set(indices) == set(range(8))


def test_the_partition_count_is_a_power_of_two_that_bounds_the_rows(spark):
    counts = [choose_partition_count(spark, row_count, 1_000) for row_count in (0, 1_000, 1_001, 5_000, 10**12)]
    assert counts == [1, 1, 2, 8, 65_536]


def test_a_shuffle_by_key_and_a_tree_reduction_count_every_row_once(rows):
    expected = Counter()
    for _, key, value in ROWS:
        expected[key] += value

    def sum_by_key(part):
        return part.group_by("key").sum()

    with open_persist_scope() as persist:
        values = PartitionedFrame.from_spark(rows, 8).persist(persist).select("key", "value")
        assert dict(values.reduce(sum_by_key, fan_in=2).rows()) == expected
        assert sorted(values.repartition("key", 4).map(sum_by_key, values.schema).collect().rows()) == sorted(
            expected.items()
        )


def test_a_sample_has_whole_users_and_joins_need_equal_partition_counts(rows):
    frame = PartitionedFrame.from_spark(rows, 4)
    sample = frame.sample_users(0.4, seed=1).collect()
    assert 55 < sample["user_id"].n_unique() < 110
    assert sorted(sample.rows()) == sorted(row for row in ROWS if row[0] in sample["user_id"])
    with pytest.raises(ValueError, match=r"partition_count in \[2, 4\]"):
        frame.join(PartitionedFrame.from_spark(rows, 2), "user_id", "semi")
