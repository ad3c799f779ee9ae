"""Encodes Parquet files ordered by the bucket of a key, and reads any range of buckets from them without a shuffle.

A file's name has its lowest and highest bucket, and its footer has those of each segment of its rows. To any other
reader it is an ordinary Parquet file.
"""

import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from satisfaction_spark.core.hashing import assign_buckets, is_in_buckets

BUCKET = "_bucket"

_FOOTER_KEY = "satisfaction.segments"  # Lists the lowest bucket, highest bucket and row count of each segment.
_NAME_PATTERN = re.compile(r"\.buckets-([0-9a-f]{4})-([0-9a-f]{4})\.")
_MIN_SEGMENT_ROWS = 500  # On average.
_ROW_GROUP_ROWS = 16_000  # A reader decodes whole row groups, and smaller ones compress poorly.


@dataclass(frozen=True)
class BucketedFile:
    path: str
    day: date
    low: int
    high: int  # Inclusive.


def list_bucketed_files(table: Path, dates: Collection[date]) -> tuple[list[BucketedFile], list[date]]:
    """Return the files of `dates` under `table`, except for the dates that have other files, which are also returned.

    A file that Spark or an earlier release wrote may hold any bucket.
    """
    files, other_dates = [], []
    for day in sorted(dates):
        paths = sorted(path for path in (table / f"date={day}").glob("*") if not path.name.startswith(("_", ".")))
        matches = {path: match for path in paths if (match := _NAME_PATTERN.search(path.name))}
        if len(matches) < len(paths):
            other_dates.append(day)
        else:
            files += [BucketedFile(str(path), day, int(m[1], 16), int(m[2], 16)) for path, m in matches.items()]
    return files, other_dates


def split_by_date(rows: pl.DataFrame, key: str) -> Iterator[tuple[date, pl.DataFrame]]:
    """Yield each `date` with its rows, which have the bucket of `key` as `BUCKET` and are sorted by it."""
    buckets, days = assign_buckets(rows[key]), rows["date"].to_physical().to_numpy()
    order, bucketed_rows = np.lexsort((buckets, days)), rows.drop("date").with_columns(pl.Series(BUCKET, buckets))
    for start, end in pairwise([*np.flatnonzero(np.diff(days[order], prepend=-(2**30))), len(rows)]):
        yield rows["date"][int(order[start])], bucketed_rows[order[start:end]]


def encode_file(rows: pl.DataFrame) -> tuple[str, bytes]:
    """Return the part of the file's name that holds its buckets, and its content. `rows` are sorted by `BUCKET`.

    Segments start at multiples of a power of two, so that a partition holds only whole segments.
    """
    buckets = rows[BUCKET].to_numpy().astype(int)
    segment_bits = max(1, len(rows) // _MIN_SEGMENT_ROWS).bit_length() - 1
    shift = max(0, int(buckets[0] ^ buckets[-1]).bit_length() - segment_bits)
    bounds = pairwise([*np.flatnonzero(np.diff(buckets >> shift, prepend=-1)), len(rows)])
    segments = [(int(buckets[start]), int(buckets[end - 1]), int(end - start)) for start, end in bounds]
    content = encode_parquet(rows.drop(BUCKET), {_FOOTER_KEY: json.dumps(segments)})
    return f"buckets-{buckets[0]:04x}-{buckets[-1]:04x}", content


def encode_parquet(rows: pl.DataFrame, metadata: dict[str, str] | None = None) -> bytes:
    content = io.BytesIO()
    rows.write_parquet(
        content, compression_level=1, statistics=False, row_group_size=_ROW_GROUP_ROWS, metadata=metadata
    )
    return content.getvalue()


def scan_buckets(files: Sequence[BucketedFile], schema: pl.Schema, key: str, buckets: range) -> pl.LazyFrame:
    """Return the rows of `files` whose `key` is in `buckets`. A column of `schema` that a file lacks is null."""
    file_schema = {name: dtype for name, dtype in schema.items() if name != "date"}

    parts = []
    for file in files:
        if file.high < buckets.start or file.low >= buckets.stop:
            continue
        rows = pl.scan_parquet(
            file.path, schema=file_schema, glob=False, missing_columns="insert", extra_columns="ignore"
        )
        if file.low not in buckets or file.high not in buckets:
            offset, length, has_other_buckets = _find_row_range(file, buckets)
            rows = rows.slice(offset, length)
            if has_other_buckets:
                rows = rows.filter(is_in_buckets(key, buckets))
        parts.append(rows.with_columns(date=pl.lit(file.day)))
    return pl.concat(parts).select(map(pl.col, schema)) if parts else schema.to_frame(eager=False)


def _find_row_range(file: BucketedFile, buckets: range) -> tuple[int, int, bool]:
    """Return the offset and length of the segments that overlap `buckets`, and whether they hold other buckets."""
    lows, highs, row_counts = np.array(json.loads(pl.read_parquet_metadata(file.path)[_FOOTER_KEY])).T
    overlaps = (highs >= buckets.start) & (lows < buckets.stop)
    has_other_buckets = (overlaps & ((lows < buckets.start) | (highs >= buckets.stop))).any()
    return int(row_counts[highs < buckets.start].sum()), int(row_counts[overlaps].sum()), bool(has_other_buckets)
