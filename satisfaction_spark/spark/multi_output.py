"""Builds several tables in one Python pass over partitioned rows, by emitting them as Parquet-encoded blocks.

`mapInArrow` has one output, which the JVM writes value by value. A block is the content of one file of one table and
date. It is transferred to the JVM as a single value, or written directly if the file system is mounted.
"""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path
from uuid import UUID, uuid4

import polars as pl
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.spark.arrow import PartitionFunction, map_partitions
from satisfaction_spark.spark.bucketed_files import BUCKET, encode_file, encode_parquet, split_by_date
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.partitioning import UserPartitions

type MultiOutputFunction = Callable[[pl.DataFrame], Mapping[str, pl.DataFrame]]
type Part = tuple[str, date | None, pl.DataFrame]  # The rows of one table and date. A temporary table has no date.
type PartFunction = Callable[[pl.DataFrame], Iterator[Part]]

_BLOCK_SCHEMA = pl.Schema({"table": pl.String, "date": pl.Date, "file": pl.String, "content": pl.Binary})
# A partition has a part for every date, so a long log would have many tiny files. Small parts are merged instead.
_MIN_FILE_ROWS, _MAX_MERGED_ROWS = 8_000, 130_000
_MAX_UNMERGED_PARTITIONS = 4


@dataclass(frozen=True)
class MultiOutputTransform:
    """`function` maps each partition of `rows` to a part of each table in `schemas`. Every table has a `date`."""

    rows: UserPartitions | PartitionedFrame
    function: MultiOutputFunction
    schemas: Mapping[str, pl.Schema]
    temporary_tables: Collection[str] = ()  # Only read back: neither partitioned by date nor published.
    key: str = "user_id"  # The column by whose bucket `rows` are partitioned. Every published table has it.

    def build_tables(self, materialize: Callable[[DataFrame], DataFrame]) -> dict[str, DataFrame]:
        """Return the tables by name, decoded from blocks that `materialize` computes once and stores."""
        blocks = materialize(self._map_partitions(partial(_encode_blocks, self._build_part_function())))
        return {
            name: map_partitions(blocks.where(F.col("table") == name), _decode_blocks, schema, chunk_rows=1)
            for name, schema in self.schemas.items()
        }

    def write(self, directory: Path) -> None:
        """Write the parts from each worker to `directory/TABLE/date=DATE`. Every worker must mount `directory`."""
        writer, count = _FileWriter(directory), self.rows.partition_count
        min_rows = _MIN_FILE_ROWS if count > _MAX_UNMERGED_PARTITIONS else 0
        blocks = self._map_partitions(partial(writer.write_large_parts, self._build_part_function(), min_rows))
        if min_rows:
            blocks = map_partitions(
                blocks.repartition(count, "table", "date", "file"), writer.merge_parts, _BLOCK_SCHEMA
            )
        blocks.write.format("noop").mode("append").save()

    def _build_part_function(self) -> PartFunction:
        return partial(_compute_parts, self.function, self.temporary_tables, self.key)

    def _map_partitions(self, function: PartitionFunction) -> DataFrame:
        return self.rows.map_to_spark(function, _BLOCK_SCHEMA, batch_rows=16)


def _compute_parts(
    function: MultiOutputFunction, temporary_tables: Collection[str], key: str, rows: pl.DataFrame
) -> Iterator[Part]:
    for name, table in function(rows).items():
        if name in temporary_tables:
            yield name, None, table
        else:
            yield from ((name, day, part) for day, part in split_by_date(table, key))


def _encode_blocks(compute_parts: PartFunction, rows: pl.DataFrame) -> pl.DataFrame:
    blocks = [
        (name, day, "", encode_parquet(part.drop(BUCKET, strict=False))) for name, day, part in compute_parts(rows)
    ]
    return pl.DataFrame(blocks, _BLOCK_SCHEMA, orient="row")


def _decode_blocks(blocks: pl.DataFrame) -> Iterator[pl.DataFrame]:
    for day, content in blocks.select("date", "content").iter_rows(buffer_size=1):
        yield pl.read_parquet(content).with_columns(date=day) if day else pl.read_parquet(content)


@dataclass(frozen=True)
class _FileWriter:
    """Writes each file by an atomic rename. A retried task reuses the file names, so no row is lost or duplicated."""

    directory: Path
    write_id: UUID = field(default_factory=uuid4)

    def write_large_parts(self, compute_parts: PartFunction, min_rows: int, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the parts with under `min_rows` rows, each with the `file` that it shares with adjacent partitions."""
        index, small_parts = _get_task().partitionId(), []
        for name, day, part in compute_parts(rows):
            if day is None or len(part) >= min_rows:
                self._write_part(name, day, self._name_file(index, 0), part)
            else:
                level = (_MAX_MERGED_ROWS // len(part)).bit_length() - 1  # 2**level such parts fill a file.
                content = part.write_ipc(None, compression="lz4").getvalue()
                small_parts.append((name, day, self._name_file(index >> level, level), content))
        return pl.DataFrame(small_parts, _BLOCK_SCHEMA, orient="row")

    def merge_parts(self, blocks: pl.DataFrame) -> pl.DataFrame:
        for (name, day, file_name), file_blocks in blocks.partition_by("table", "date", "file", as_dict=True).items():
            parts = sorted(map(pl.read_ipc, file_blocks["content"]), key=lambda part: part[BUCKET][0])
            self._write_part(name, day, file_name, pl.concat(parts, rechunk=True))
        return blocks.clear()

    def _name_file(self, index: int, level: int) -> str:
        return f"part-{index:05}-{self.write_id}.c{level:03}"

    def _write_part(self, name: str, day: date | None, file_name: str, rows: pl.DataFrame) -> None:
        if not self.directory.is_dir():
            raise OSError(f"{self.directory} is not mounted on every executor. Set --out to a shared path.")
        buckets, content = encode_file(rows) if day else ("all", encode_parquet(rows))
        partition_directory = self.directory / name / f"date={day}" if day else self.directory / name
        partition_directory.mkdir(parents=True, exist_ok=True)
        temporary_path = self.directory / f"_attempt-{_get_task().taskAttemptId()}"
        temporary_path.write_bytes(content)
        os.replace(temporary_path, partition_directory / f"{file_name}.{buckets}.zstd.parquet")


def _get_task() -> TaskContext:
    task = TaskContext.get()
    assert task is not None
    return task
