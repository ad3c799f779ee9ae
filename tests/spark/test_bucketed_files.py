"""Tests that bucketed files return each user's rows in exactly one partition, for any partition count."""

from datetime import date, timedelta
from functools import partial

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from satisfaction_spark.core import hashing
from satisfaction_spark.spark import bucketed_files
from satisfaction_spark.spark.multi_output import MultiOutputTransform
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

DATES = [date(2026, 1, 5) + timedelta(days=offset) for offset in range(3)]
SCHEMA = pl.Schema({"user_id": pl.String, "value": pl.Int64, "date": pl.Date})


def build_rows(row_count, user_count):
    return pl.DataFrame(
        [(f"u{index % user_count}", index, DATES[index % 7 % 3]) for index in range(row_count)], SCHEMA, orient="row"
    )


def read_partitions(table, partition_count, schema=SCHEMA):
    files, other_dates = bucketed_files.list_bucketed_files(table, DATES)
    assert not other_dates
    ranges = (hashing.get_bucket_range(index, partition_count) for index in range(partition_count))
    return [bucketed_files.scan_buckets(files, schema, "user_id", buckets).collect() for buckets in ranges]


@settings(max_examples=25)
@given(st.integers(1, 12_000), st.integers(1, 3_000), st.sampled_from([1, 4]), st.sampled_from([1, 2, 16]))
def test_each_partition_reads_exactly_its_users(tmp_path_factory, row_count, user_count, write_count, read_count):
    rows, table = build_rows(row_count, user_count), tmp_path_factory.mktemp("table[1]")
    for index in range(write_count):
        partition = rows.filter(hashing.assign_partitions(rows["user_id"], write_count) == index)
        for day, part in bucketed_files.split_by_date(partition, "user_id"):
            name, content = bucketed_files.encode_file(part)
            (table / f"date={day}").mkdir(exist_ok=True)
            (table / f"date={day}/part.{name}.parquet").write_bytes(content)
    indices = hashing.assign_partitions(rows["user_id"], read_count)
    for index, partition in enumerate(read_partitions(table, read_count, pl.Schema({**SCHEMA, "added": pl.String}))):
        assert partition.drop("added").sort("value").equals(rows.filter(indices == index))
        assert partition["added"].count() == 0


def test_a_date_with_another_writers_file_is_left_to_spark(tmp_path):
    for day, name in zip(DATES, ("a.buckets-0000-00ff.parquet", "b.snappy.parquet", "_SUCCESS"), strict=True):
        (tmp_path / f"date={day}").mkdir()
        (tmp_path / f"date={day}" / name).touch()
    files, other_dates = bucketed_files.list_bucketed_files(tmp_path, DATES)
    assert ([(file.day, file.low, file.high) for file in files], other_dates) == ([(DATES[0], 0, 255)], [DATES[1]])


def test_small_parts_of_many_partitions_are_merged_into_few_files(spark, tmp_path):
    rows = build_rows(4_000, 500)
    indices = hashing.assign_partitions(rows["user_id"], 8)
    frame = PartitionedFrame(spark, 8, SCHEMA, lambda index, _: rows.filter(indices == index).lazy())
    MultiOutputTransform(frame, partial(dict.fromkeys, ["table"]), {"table": SCHEMA}).write(tmp_path)
    assert len(list(tmp_path.rglob("*.parquet"))) <= 2 * len(DATES)
    assert pl.concat(read_partitions(tmp_path / "table", 2)).sort("value").equals(rows)
