"""Hashes text identically in every release, and assigns it to the buckets by which tables are partitioned."""

from itertools import repeat

import numpy as np
import polars as pl
from xxhash import xxh64_intdigest

BUCKET_BITS = 16
BUCKET_COUNT = 2**BUCKET_BITS
_SPARK_SEED = 42


def hash_text(values: pl.Series) -> np.ndarray:
    """Return Spark's `xxhash64` of each value, with null read as empty. Polars' hash may change between versions."""
    is_run_start = values.ne_missing(values.shift()).scatter(0, True) if len(values) else values.is_null()
    texts = values.filter(is_run_start).fill_null("").cast(pl.Binary).to_list()
    hashes = np.fromiter(map(xxh64_intdigest, texts, repeat(_SPARK_SEED)), np.uint64, len(texts))
    return np.asarray(hashes.view(np.int64)[is_run_start.cum_sum().to_numpy().astype(np.intp) - 1])


def assign_buckets(values: pl.Series) -> np.ndarray:
    """Return the bucket of each value: the highest `BUCKET_BITS` bits of its hash."""
    return (hash_text(values).view(np.uint64) >> (64 - BUCKET_BITS)).astype(np.uint16)


def get_bucket_range(index: int, partition_count: int) -> range:
    """Return the buckets of partition `index`. `partition_count` is a power of two, so coarser partitions nest."""
    width = BUCKET_COUNT // partition_count
    return range(index * width, (index + 1) * width)


def is_in_buckets(key: str, buckets: range) -> pl.Expr:
    def test_values(values: pl.Series) -> pl.Series:
        return pl.Series(assign_buckets(values)).cast(pl.Int32).is_between(buckets.start, buckets.stop, closed="left")

    return pl.col(key).map_batches(test_values, pl.Boolean)


def assign_partitions(values: pl.Series, partition_count: int) -> np.ndarray:
    if partition_count == 1:
        return np.zeros(len(values), np.uint16)
    return np.asarray(assign_buckets(values) // np.uint16(BUCKET_COUNT // partition_count))


def is_sampled(key: pl.Expr, share: float, seed: int = 0) -> pl.Expr:
    """Select `share` of the rows by a hash of `key`, so that the sample is independent of partitioning."""
    return pl.lit(True) if share >= 1 else key.hash(seed) < int(share * 2**64)
