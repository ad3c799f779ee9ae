"""A distributed table whose partitions Spark tasks process as Polars frames.

Converting rows between the JVM and Arrow costs more than most computations on them. So the JVM never sees these rows:
a task reads its partition from files, or receives it as blocks, each an Arrow IPC file in a single binary value. Spark
schedules the tasks, and shuffles and caches the blocks.
"""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Literal, Self
from uuid import uuid4

import numpy as np
import polars as pl
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from satisfaction_spark.core.hashing import BUCKET_COUNT, assign_partitions, get_bucket_range, is_in_buckets
from satisfaction_spark.spark import arrow
from satisfaction_spark.spark.partitioning import build_partition_index, choose_partition_count, repartition_by_index
from satisfaction_spark.spark.session import PersistFunction

type Blocks = Mapping[str, list[bytes]]  # The blocks of one partition, by source.
type Scan = Callable[[int, Blocks], pl.LazyFrame]  # Opens a partition, given its index and its blocks.
type Router = Callable[[pl.DataFrame], np.ndarray]  # Returns the index of each row's next partition.

_BLOCK_SCHEMA = pl.Schema({"partition": pl.Int32, "source": pl.String, "content": pl.Binary})


@dataclass(frozen=True)
class PartitionedFrame:
    """A lazy table: every action recomputes it from its files or its last `persist`. Rows are in no defined order.

    Frames that are partitioned by the same key into the same `partition_count` can be combined without a shuffle.
    """

    spark: SparkSession
    partition_count: int
    schema: pl.Schema
    scan: Scan
    sources: Mapping[str, DataFrame] = field(default_factory=dict)  # The blocks that `scan` reads.
    is_aligned: bool = False  # Whether each source has one Spark partition per partition, so it needs no shuffle.

    @classmethod
    def from_spark(cls, rows: DataFrame, partition_count: int, key: str = "user_id") -> Self:
        """Shuffle `rows` by the bucket of the text column `key`. Persist the result if it is used more than once."""
        schema, source = arrow.build_polars_schema(rows.schema), uuid4().hex
        rows = repartition_by_index(rows, index := build_partition_index(key, partition_count), partition_count)
        encode = partial(_encode_indexed_rows, source)
        blocks = arrow.map_partitions(rows.withColumn("_target", index), encode, _BLOCK_SCHEMA, arrow.CHUNK_ROWS, 1)
        return cls(rows.sparkSession, partition_count, schema, partial(_scan_blocks, source, schema), {source: blocks})

    @property
    def columns(self) -> list[str]:
        return self.schema.names()

    def pipe(self, function: Callable[..., pl.LazyFrame], *others: "PartitionedFrame") -> Self:
        """Apply the lazy `function` to each partition and that of `others`. Only the columns in use are ever read."""
        frames: list[PartitionedFrame] = [self, *others]
        schema = function(*(frame.schema.to_frame(eager=False) for frame in frames)).collect_schema()
        return self._derive_frame(frames, partial(_scan_piped, function, [frame.scan for frame in frames]), schema)

    def select(self, *columns: Any, **named_columns: Any) -> Self:
        return self.pipe(lambda rows: rows.select(*columns, **named_columns))

    def with_columns(self, *columns: Any, **named_columns: Any) -> Self:
        return self.pipe(lambda rows: rows.with_columns(*columns, **named_columns))

    def filter(self, *conditions: Any) -> Self:
        return self.pipe(lambda rows: rows.filter(*conditions))

    def join(
        self, other: "PartitionedFrame", on: str | list[str], how: Literal["inner", "left", "semi", "anti"]
    ) -> Self:
        """Join within each partition. `on` must determine the key by which both frames are partitioned."""
        return self.pipe(lambda left, right: left.join(right, on=on, how=how, maintain_order="left"), other)

    def sample_users(self, share: float, seed: int) -> Self:
        """Keep the users in a range of about `share` of the buckets. The other partitions are not read."""
        if share >= 1:
            return self
        width = math.ceil(share * BUCKET_COUNT)
        start = random.Random(seed).randint(0, BUCKET_COUNT - width)
        scan = partial(_scan_users, self.scan, self.schema, self.partition_count, range(start, start + width))
        return replace(self, scan=scan)

    def map(self, function: Callable[..., pl.DataFrame], schema: pl.Schema, *others: "PartitionedFrame") -> Self:
        """Apply `function` to each partition that has rows and to that of `others`. All their columns are read."""
        frames: list[PartitionedFrame] = [self, *others]
        scan = partial(_scan_mapped, function, schema, [frame.scan for frame in frames])
        return self._derive_frame(frames, scan, schema)

    def repartition(self, key: str, partition_count: int | None = None) -> Self:
        """Shuffle by the column `key`. Aggregate first, so that a frequent key does not fill a partition.

        The result can be combined with others of this method, but not with a stored table or one from `from_spark`.
        """
        count = partition_count or self.partition_count
        return self.route(lambda rows: (rows[key].hash() % count).to_numpy(), count)

    def repartition_by_bucket(self, key: str, partition_count: int) -> Self:
        """Shuffle by the text column `key` as stored tables are partitioned, which takes a slower hash."""
        return self.route(lambda rows: assign_partitions(rows[key], partition_count), partition_count)

    def route(self, router: Router, partition_count: int) -> Self:
        """Shuffle each row to the partition that `router` returns for it."""
        if self.partition_count == partition_count == 1:
            return self
        return self._encode_blocks(lambda _, rows: _split_rows(rows, router(rows)), partition_count)

    def persist(self, persist: PersistFunction) -> Self:
        """Cache the partitions when an action first computes them."""
        frame = self._encode_blocks(lambda index, rows: [(index, rows)], self.partition_count)
        return replace(frame, sources={name: persist(rows) for name, rows in frame.sources.items()}, is_aligned=True)

    def reduce(self, function: Callable[[pl.DataFrame], pl.DataFrame], fan_in: int = 32) -> pl.DataFrame:
        """Apply `function` to each partition and then to concatenations of its results, which must be of bounded size.

        `function` must return the columns that it receives, as a sum by key or a selection of the top rows does.
        A task or the driver combines at most `fan_in` results, a power of two.
        """
        frame = self.map(function, self.schema)
        while frame.partition_count > fan_in:
            count = frame.partition_count // fan_in
            frame = frame._encode_blocks(partial(_route_to_parent, count), count).map(function, self.schema)
        return function(frame.collect()).cast(self.schema)

    def count(self) -> int:
        return int(self.select(pl.len().cast(pl.Int64)).reduce(pl.DataFrame.sum).item())

    def collect(self) -> pl.DataFrame:
        """Return all rows on the driver. The caller must bound their number by sampling or by an explicit limit."""
        blocks = self._run_tasks(lambda index, rows: [_build_block("", index, rows)], _BLOCK_SCHEMA, batch_rows=1)
        contents = arrow.collect_frame(blocks).sort("partition")["content"]
        return pl.concat([self.schema.to_frame(), *map(pl.read_ipc, contents)], rechunk=True)

    def to_spark(self) -> DataFrame:
        """Return the rows as a Spark DataFrame. Select the required columns first: Spark cannot prune them."""
        return self.map_to_spark(lambda rows: rows, self.schema)

    def map_to_spark(self, function: arrow.PartitionFunction, schema: pl.Schema, batch_rows: int = 50_000) -> DataFrame:
        return self._run_tasks(lambda _, rows: [function(rows)] if len(rows) else [], schema, batch_rows)

    def _derive_frame(self, frames: list["PartitionedFrame"], scan: Scan, schema: pl.Schema) -> Self:
        if len(counts := {frame.partition_count for frame in frames}) > 1:
            raise ValueError(f"Cannot combine frames with partition_count in {sorted(counts)}.")
        sources = {name: blocks for frame in frames for name, blocks in frame.sources.items()}
        is_aligned = len(sources) == 1 and all(frame.is_aligned for frame in frames if frame.sources)
        return replace(self, schema=schema, scan=scan, sources=sources, is_aligned=is_aligned)

    def _encode_blocks(
        self, split: Callable[[int, pl.DataFrame], Iterable[tuple[int, pl.DataFrame]]], partition_count: int
    ) -> Self:
        source = uuid4().hex

        def encode_parts(index: int, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
            yield pl.concat([_BLOCK_SCHEMA.to_frame(), *(_build_block(source, *part) for part in split(index, rows))])

        blocks = self._run_tasks(encode_parts, _BLOCK_SCHEMA, batch_rows=64)
        scan = partial(_scan_blocks, source, self.schema)
        return replace(self, partition_count=partition_count, scan=scan, sources={source: blocks}, is_aligned=False)

    def _run_tasks(
        self, function: Callable[[int, pl.DataFrame], Iterable[pl.DataFrame]], schema: pl.Schema, batch_rows: int
    ) -> DataFrame:
        """Return the concatenated results of `function`, which is called once per partition, even for an empty one."""
        scan, count = self.scan, self.partition_count

        def run_task(blocks: pl.DataFrame) -> Iterator[pl.DataFrame]:
            for (index,), rows in blocks.partition_by("partition", as_dict=True).items():
                contents = rows.drop_nulls("source").group_by("source").agg("content")
                yield from function(index, _collect_rows(scan(index, dict(contents.iter_rows()))))

        if self.is_aligned:
            [tasks] = self.sources.values()
        else:
            columns = ("int(id) AS partition", "string(NULL) AS source", "binary(NULL) AS content")
            tasks = self.spark.range(0, count, 1, count).selectExpr(*columns)
            if self.sources:
                blocks = reduce(lambda left, right: left.union(right), self.sources.values(), tasks.coalesce(1))
                tasks = repartition_by_index(blocks, F.col("partition"), count)
        return arrow.map_partitions(tasks, run_task, schema, batch_rows=batch_rows)


def partition_searches(searches: DataFrame, max_rows: int, persist: PersistFunction) -> PartitionedFrame:
    """Shuffle a caller's DataFrame by user, once for all later passes."""
    partition_count = choose_partition_count(searches.sparkSession, searches.count(), max_rows)
    return PartitionedFrame.from_spark(searches, partition_count).persist(persist)


def _collect_rows(rows: pl.LazyFrame) -> pl.DataFrame:
    return rows.collect(engine="streaming").rechunk()


def _build_block(source: str, index: int, rows: pl.DataFrame) -> pl.DataFrame:
    content = rows.write_ipc(None, compression="lz4").getvalue()
    return pl.DataFrame([[index], [source], [content]], _BLOCK_SCHEMA, orient="col")


def _encode_indexed_rows(source: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Encode `rows`, which all have the same partition index, `_target`."""
    return _build_block(source, rows["_target"][0], rows.drop("_target"))


def _split_rows(rows: pl.DataFrame, indices: np.ndarray) -> Iterator[tuple[int, pl.DataFrame]]:
    parts = rows.with_columns(_target=indices).partition_by("_target", as_dict=True, include_key=False)
    return ((int(index), part) for (index,), part in parts.items())


def _route_to_parent(parent_count: int, index: int, rows: pl.DataFrame) -> list[tuple[int, pl.DataFrame]]:
    return [(index % parent_count, rows)]


def _scan_blocks(source: str, schema: pl.Schema, _: int, blocks: Blocks) -> pl.LazyFrame:
    return pl.scan_ipc(blocks[source]) if source in blocks else schema.to_frame(eager=False)


def _scan_users(
    scan: Scan, schema: pl.Schema, partition_count: int, buckets: range, index: int, blocks: Blocks
) -> pl.LazyFrame:
    partition_buckets = get_bucket_range(index, partition_count)
    if partition_buckets.stop <= buckets.start or partition_buckets.start >= buckets.stop:
        return schema.to_frame(eager=False)
    return scan(index, blocks).filter(is_in_buckets("user_id", buckets))


def _scan_piped(function: Callable[..., pl.LazyFrame], scans: list[Scan], index: int, blocks: Blocks) -> pl.LazyFrame:
    return function(*(scan(index, blocks) for scan in scans))


def _scan_mapped(
    function: Callable[..., pl.DataFrame], schema: pl.Schema, scans: list[Scan], index: int, blocks: Blocks
) -> pl.LazyFrame:
    frames = [_collect_rows(scan(index, blocks)) for scan in scans]
    if frames[0].is_empty():
        return schema.to_frame(eager=False)
    return function(*frames).select(schema.names()).cast(schema).lazy()
