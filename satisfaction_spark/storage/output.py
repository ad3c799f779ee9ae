"""The interface to `--out`, implemented for a directory and for a catalog schema."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection
from contextlib import AbstractContextManager
from datetime import date
from pathlib import Path
from typing import Any

import polars as pl
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from satisfaction_spark.core.documents import Document
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.tables import FORMAT_VERSION
from satisfaction_spark.spark.arrow import collect_frame, distribute_frame
from satisfaction_spark.spark.multi_output import MultiOutputTransform
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.session import PersistFunction

# The date partitions to replace, where a None element is the null partition. None replaces the whole table.
type ReplacedDates = Collection[date | None] | None


class Output(ABC):
    """Tables and small documents are staged, and become visible together on `publish`."""

    spark: SparkSession
    location: str
    local_directory: Path | None = None
    publication_counts: Counter[str]  # How often this object has replaced each table.

    @abstractmethod
    def acquire(self) -> AbstractContextManager[None]:
        """Recover from an interrupted run on entry, and discard unpublished changes on exit."""

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def _read_table(self, name: str) -> DataFrame: ...

    @abstractmethod
    def read_bytes(self, name: str) -> bytes: ...

    @abstractmethod
    def stage(self, name: str, frame: DataFrame, dates: ReplacedDates = None) -> None:
        """Stage a table, partitioned by `date` if it has that column. If `dates` is set, replace only those."""

    @abstractmethod
    def stage_transform(self, transform: MultiOutputTransform, dates: ReplacedDates) -> dict[str, DataFrame]:
        """Run `transform` once, stage its tables other than `temporary_tables`, and return all its tables."""

    @abstractmethod
    def stage_bytes(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def stage_removal(self, name: str) -> None:
        """Stage the removal of a table or document for which `is_managed` is true."""

    @abstractmethod
    def publish(self) -> None: ...

    @abstractmethod
    def discard(self) -> None:
        """Discard all staged, unpublished changes."""

    @abstractmethod
    def is_managed(self, name: str) -> bool:
        """Return whether the table or document exists and was written by this package."""

    @abstractmethod
    def list_documents(self) -> list[str]:
        """List the documents that this package wrote."""

    @abstractmethod
    def list_score_tables(self) -> list[str]:
        """List the tables named `scores/TASK`."""

    @abstractmethod
    def get_address(self, name: str) -> str:
        """Return the location of the table or document, for messages."""

    def require_table(self, name: str, command: str = "sessionize") -> None:
        if not self.exists(name):
            raise UserError(f"{self.location} has no table '{name}'. Run `satisfaction {command}` with this --out.")

    def read(self, name: str, command: str = "sessionize") -> DataFrame:
        self.require_table(name, command)
        return self._read_table(name)

    def read_local_table(self, name: str, command: str = "sessionize") -> pl.DataFrame:
        """Return a table that `stage_local_table` wrote."""
        return collect_frame(self.read(name, command))

    def read_partitions(
        self,
        name: str,
        dates: Collection[date],
        partition_count: int,
        persist: PersistFunction | None = None,
        key: str = "user_id",
    ) -> PartitionedFrame:
        """Return `dates` of a table, partitioned by the bucket of `key`. `persist` caches rows that need a shuffle."""
        rows = self.read(name).where(F.col("date").isin(*dates) if dates else F.lit(False))
        partitions = PartitionedFrame.from_spark(rows, partition_count, key)
        return partitions.persist(persist) if persist else partitions

    def stage_local_table(self, name: str, rows: pl.DataFrame) -> None:
        """Stage a table that is in driver memory and has no `date` column."""
        self.stage(name, distribute_frame(self.spark, rows).coalesce(1))

    def read_json(self, name: str) -> Any:
        """Return the parsed document, or None if it does not exist."""
        return json.loads(self.read_bytes(name)) if self.exists(name) else None

    def stage_json(self, name: str, document: Any) -> None:
        self.stage_bytes(name, json.dumps(document, indent=2, ensure_ascii=False, default=str).encode())

    def read_document[DocumentT: Document](self, name: str, model: type[DocumentT]) -> DocumentT | None:
        """Return the validated document, or None if the output has none of that name."""
        return None if (content := self.read_json(name)) is None else model.model_validate(content)

    def stage_document(self, name: str, document: Document) -> None:
        self.stage_json(name, document.to_dict())

    def check_version(self, name: str, version: int) -> None:
        if version > FORMAT_VERSION:
            raise UserError(
                f"{self.get_address(name)} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade satisfaction-spark."
            )
