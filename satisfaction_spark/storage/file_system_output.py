"""An `Output` in a directory, with crash-safe publishing that never replaces a file written by another program.

Everything is first written under `_satisfaction/staging`. `publish` commits by writing a journal of the pending
renames, and then applies them. The next run that acquires the directory replays any remaining journal.
"""

import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from uuid import uuid4

import polars as pl
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.hashing import get_bucket_range
from satisfaction_spark.core.tables import FORMAT_VERSION
from satisfaction_spark.spark.arrow import build_polars_schema, build_spark_schema, convert_to_arrow
from satisfaction_spark.spark.bucketed_files import list_bucketed_files, scan_buckets
from satisfaction_spark.spark.databricks import get_volume_path
from satisfaction_spark.spark.multi_output import MultiOutputTransform
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.session import PersistFunction
from satisfaction_spark.storage.file_systems import escape_glob, get_file_system, get_local_path, qualify_path
from satisfaction_spark.storage.lease import acquire_lease
from satisfaction_spark.storage.output import Output, ReplacedDates

_MARKER_FILE = "_satisfaction.json"  # In each table: its format version and schema.
_MANAGED_FILE = re.compile(
    r"part-\d+-[0-9a-f-]{36}[.-]c\d+.*\.parquet|_SUCCESS|_satisfaction\.json|\..*\.crc|\.DS_Store"
    r"|part-\d+-tid-\d+-[0-9a-f-]{36}.*\.parquet|_(started|committed)_(vacuum)?\d+"  # As Databricks writes them.
)


def _format_partition(day: date | None) -> str:
    return f"date={day or '__HIVE_DEFAULT_PARTITION__'}"


class FileSystemOutput(Output):
    def __init__(self, spark: SparkSession, path: str) -> None:
        self.spark, self._root = spark, qualify_path(spark, path)
        self._files = get_file_system(spark, self._root)
        # A volume is mounted, but does not support SQLite's random writes, and its tables must be written by Spark.
        self.local_directory = None if get_volume_path(path) else get_local_path(self._root)
        self.location = str(self.local_directory or self._root)
        self._state_directory = f"{self._root}/_satisfaction"
        # Executors of a killed run may still be writing, so no two runs share a staging directory.
        self._staging = f"_satisfaction/staging/{uuid4().hex}"
        self._tables: dict[str, tuple[StructType, ReplacedDates]] = {}
        self._documents: set[str] = set()
        self._removals: set[str] = set()
        self.publication_counts = Counter()

    @contextmanager
    def acquire(self) -> Iterator[None]:
        if self.local_directory and self.local_directory.is_file():
            raise UserError(f"--out {self.location} is a file. Specify a directory.")
        with acquire_lease(self._files, f"{self._state_directory}/leases", self.location):
            self._replay_journal()
            try:
                yield
            except BaseException:
                with suppress(Exception):  # The next run retries. This must not mask the original exception.
                    self._replay_journal()
                raise
            self._replay_journal()

    def get_address(self, name: str) -> str:
        return f"{self.location}/{name}"

    def exists(self, name: str) -> bool:
        return self._files.exists(self._get_path(name if "." in name else f"{name}/{_MARKER_FILE}"))

    def is_managed(self, name: str) -> bool:
        return self.exists(name) and ("." not in name or self._files.exists(self._get_claim_path(name)))

    def list_documents(self) -> list[str]:
        def list_claims(prefix: str) -> Iterator[str]:
            for entry in self._files.list_names(self._get_claim_path(prefix).rstrip("/")):
                yield from [prefix + entry] if "." in entry else list_claims(f"{prefix}{entry}/")

        return list(filter(self.exists, list_claims("")))

    def list_score_tables(self) -> list[str]:
        names = (f"scores/{entry}" for entry in self._list_entries("scores") if "." not in entry)
        return list(filter(self.exists, names))

    def read_bytes(self, name: str) -> bytes:
        return self._files.read(self._get_path(name))

    def _read_table(self, name: str) -> DataFrame:
        return self.spark.read.schema(self._read_schema(name)).parquet(escape_glob(self._get_path(name)))

    def read_local_table(self, name: str, command: str = "sessionize") -> pl.DataFrame:
        self.require_table(name, command)
        schema = build_polars_schema(self._read_schema(name))
        files = (entry for entry in self._list_entries(name) if entry.endswith(".parquet") and entry[0] != ".")
        parts = (pl.read_parquet(self.read_bytes(f"{name}/{file}")).cast(schema) for file in files)
        return pl.concat([schema.to_frame(), *parts])

    def read_partitions(
        self,
        name: str,
        dates: Collection[date],
        partition_count: int,
        persist: PersistFunction | None = None,
        key: str = "user_id",
    ) -> PartitionedFrame:
        """On a mounted file system, each task reads its buckets directly from the dates that have bucketed files."""
        if not self.local_directory or not self.exists(name):
            return super().read_partitions(name, dates, partition_count, persist, key)
        files, other_dates = list_bucketed_files(self.local_directory / name, dates)
        schema = build_polars_schema(self._read_schema(name))

        def scan(index: int, _: object) -> pl.LazyFrame:
            return scan_buckets(files, schema, key, get_bucket_range(index, partition_count))

        rows = PartitionedFrame(self.spark, partition_count, schema, scan)
        if not other_dates:
            return rows
        other_rows = super().read_partitions(name, other_dates, partition_count, persist, key)
        return rows.pipe(lambda *parts: pl.concat(parts, how="diagonal"), other_rows) if files else other_rows

    def _read_schema(self, name: str) -> StructType:
        marker = json.loads(self.read_bytes(f"{name}/{_MARKER_FILE}"))
        self.check_version(name, marker["format_version"])
        return StructType.fromJson(marker["schema"])

    def stage(self, name: str, frame: DataFrame, dates: ReplacedDates = None) -> None:
        self._register_table(name, frame.schema, dates)
        frame.write.partitionBy(*{"date"} & set(frame.columns)).parquet(self._get_staged_path(name))

    def stage_local_table(self, name: str, rows: pl.DataFrame) -> None:
        self._register_table(name, build_spark_schema(rows.schema), None)
        self._write_file(name, rows)

    def _write_file(self, name: str, rows: pl.DataFrame) -> None:
        """Stage `rows` as one Parquet file with PyArrow, because Spark's writer takes seconds to start."""
        pq.write_table(convert_to_arrow(rows), content := io.BytesIO())
        path = self._get_staged_path(f"{name}/part-00000-{uuid4()}.c000.snappy.parquet")
        self._files.write(path, content.getvalue())
        self._files.write(self._get_staged_path(f"{name}/_SUCCESS"), b"")

    def stage_transform(self, transform: MultiOutputTransform, dates: ReplacedDates) -> dict[str, DataFrame]:
        schemas = {name: build_spark_schema(schema) for name, schema in transform.schemas.items()}
        published_names = [name for name in schemas if name not in transform.temporary_tables]
        for name in ("_blocks", *schemas):  # An earlier transform may have staged the same tables.
            self._files.delete(self._get_staged_path(name))
        if not self.local_directory:
            tables = transform.build_tables(self._materialize_blocks)
            for name in published_names:
                self.stage(name, tables[name], dates)
            return tables | {name: self._read_staged(name, schemas[name]) for name in published_names}
        for name in published_names:
            self._register_table(name, schemas[name], dates)
        for name in schemas:
            self._files.write(self._get_staged_path(f"{name}/_SUCCESS"), b"")
        transform.write(self.local_directory / self._staging)
        return {name: self._read_staged(name, schema) for name, schema in schemas.items()}

    def _read_staged(self, name: str, schema: StructType) -> DataFrame:
        return self.spark.read.schema(schema).parquet(escape_glob(self._get_staged_path(name)))

    def _materialize_blocks(self, blocks: DataFrame) -> DataFrame:
        blocks.write.option("compression", "none").partitionBy("table").parquet(self._get_staged_path("_blocks"))
        return self._read_staged("_blocks", blocks.schema).select(*blocks.columns)

    def stage_bytes(self, name: str, content: bytes) -> None:
        if self._files.exists(self._get_path(name)) and not self._files.exists(self._get_claim_path(name)):
            raise self._build_conflict_error(name)
        self._files.write(self._get_staged_path(name), content)
        self._documents.add(name)

    def stage_removal(self, name: str) -> None:
        if "." not in name:
            self._require_managed_files(name, None)
        self._removals.add(name)

    def discard(self) -> None:
        self._tables, self._documents, self._removals = {}, set(), set()
        self._replay_journal()

    def publish(self) -> None:
        self.publication_counts.update([*self._tables, *self._removals])
        moves = [move for name in self._tables for move in self._plan_moves(name)]
        moves += [(f"{self._staging}/{name}", name) for name in sorted(self._documents)]
        removals = sorted(self._removals - {*self._tables, *self._documents})
        moves += [(name, f"{self._staging}/_old/{name}") for name in removals]
        for name in self._documents:
            self._files.write(self._get_claim_path(name), b"")
        self._files.write(self._get_staged_path("_journal"), json.dumps(moves).encode())
        self._files.move(self._get_staged_path("_journal"), f"{self._state_directory}/journal.json")
        self.discard()
        for name in removals:
            self._files.delete(self._get_claim_path(name))
            while (name := name.rpartition("/")[0]) and not self._list_entries(name):
                self._files.delete(self._get_path(name))

    def _get_path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _list_entries(self, name: str) -> list[str]:
        return self._files.list_names(self._get_path(name))

    def _get_staged_path(self, name: str) -> str:
        return self._get_path(f"{self._staging}/{name}")

    def _get_claim_path(self, document: str) -> str:
        """Return the path of the empty file that marks `document` as written by this package, and so replaceable."""
        return f"{self._state_directory}/written/{document}"

    def _build_conflict_error(self, name: str) -> UserError:
        return UserError(f"{self.get_address(name)} was not written by satisfaction. Move it, or choose another --out.")

    def _register_table(self, name: str, schema: StructType, dates: ReplacedDates) -> None:
        if self.exists(name):
            stored_schema = self._read_schema(name)
            if dates is not None:  # Other dates may have attributes that `schema` lacks.
                schema = StructType([*schema, *(field for field in stored_schema if field.name not in schema.names)])
            self._require_managed_files(name, dates)
        elif self._list_entries(name):
            raise self._build_conflict_error(name)
        self._tables[name] = schema, (dates if self.exists(name) else None)

    def _require_managed_files(self, name: str, dates: ReplacedDates) -> None:
        """Raise `UserError` if the `dates` to replace in table `name` contain a file of another program."""
        entries = self._list_entries(name)
        paths = [f"{name}/{entry}" for entry in entries if not entry.startswith("date=")]
        for entry in entries if dates is None else set(entries) & set(map(_format_partition, dates)):
            if entry.startswith("date="):
                paths += [f"{name}/{entry}/{file}" for file in self._list_entries(f"{name}/{entry}")]
        for path in paths:
            if not _MANAGED_FILE.fullmatch(path.rpartition("/")[2]):
                raise self._build_conflict_error(path)

    def _plan_moves(self, name: str) -> list[tuple[str, str]]:
        """Return the renames that publish the staged table `name` or its dates. Replaced data moves into staging."""
        schema, dates = self._tables[name]
        source, backup = f"{self._staging}/{name}", f"{self._staging}/_old/{name}"
        stored_partitions = {entry for entry in self._list_entries(name) if entry.startswith("date=")}
        replaced_partitions = set(map(_format_partition, dates or ()))
        is_full_replacement = dates is None or stored_partitions <= replaced_partitions
        if is_full_replacement and not any(file.startswith(("date=", "part-")) for file in self._list_entries(source)):
            # Write an empty file, so that other readers can infer the schema.
            self._write_file(name, build_polars_schema(schema).to_frame())
        marker = {"format_version": FORMAT_VERSION, "schema": schema.jsonValue()}
        self._files.write(self._get_path(f"{source}/{_MARKER_FILE}"), json.dumps(marker).encode())
        if is_full_replacement:
            return [(name, backup)] * self._files.exists(self._get_path(name)) + [(source, name)]
        staged_partitions = [entry for entry in self._list_entries(source) if entry.startswith("date=")]
        moves = []
        for entry in sorted(replaced_partitions.union(staged_partitions)):
            moves += [(f"{name}/{entry}", f"{backup}/{entry}")] * (entry in stored_partitions)
            moves += [(f"{source}/{entry}", f"{name}/{entry}")] * (entry in staged_partitions)
        return [*moves, (f"{source}/{_MARKER_FILE}", f"{name}/{_MARKER_FILE}")]

    def _is_pending(self, source: str, target: str) -> bool:
        """A rename into staging is pending until `target` exists; one out of staging, while `source` exists."""
        if "/_old/" in target:
            return not self._files.exists(self._get_path(target))
        return self._files.exists(self._get_path(source))

    def _replay_journal(self) -> None:
        """Apply the pending renames of a committed journal, and delete the staging directory. Idempotent."""
        journal = f"{self._state_directory}/journal.json"
        if self._files.exists(journal):
            pending_moves = [move for move in json.loads(self._files.read(journal)) if self._is_pending(*move)]
            for source, target in pending_moves:
                self._files.move(self._get_path(source), self._get_path(target))
            self._files.delete(journal)
        self._files.delete(f"{self._state_directory}/staging")
