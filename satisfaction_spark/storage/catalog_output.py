"""An `Output` that stores tables in a catalog schema, in the catalog's default table format.

Each table is written in full to a staging table and then copied over the target in a single statement, so the target
keeps its grants and history. That statement is atomic in transactional formats such as Delta and Iceberg.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date
from uuid import uuid4

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.tables import FORMAT_VERSION
from satisfaction_spark.spark.multi_output import MultiOutputTransform
from satisfaction_spark.storage.output import Output, ReplacedDates

_VERSION_PROPERTY = "satisfaction.format_version"
_OVERWRITE_MODE_KEY = "spark.sql.sources.partitionOverwriteMode"
_DOCUMENTS = "documents"  # A table with one row per document, such as `audit.json` or `report.html`.


class CatalogOutput(Output):
    def __init__(self, spark: SparkSession, schema: str) -> None:
        if not re.fullmatch(r"[\w-]+(\.[\w-]+)?", schema):
            raise UserError(f"table:{schema} is not a schema. Specify --out table:CATALOG.SCHEMA.")
        self.spark, self.location = spark, f"table:{schema}"
        self._schema = ".".join(f"`{part}`" for part in schema.split("."))
        self._tables: dict[str, tuple[DataFrame, ReplacedDates]] = {}
        self._documents: dict[str, bytes] = {}
        self._removals: set[str] = set()
        self._staging_tables: list[str] = []
        self.publication_counts = Counter()
        self._is_acquired = False
        self._document_cache: dict[str, bytes] | None = None

    @contextmanager
    def acquire(self) -> Iterator[None]:
        if not self.spark.catalog.databaseExists(self._schema):
            self.spark.sql(f"CREATE SCHEMA {self._schema}")
        self._is_acquired, self._document_cache = True, None
        try:
            yield
        finally:
            self._is_acquired = False
            self.discard()

    def get_address(self, name: str) -> str:
        if "." in name:
            return f"{self.location}.{_DOCUMENTS}, row {name}"
        return f"{self.location}.{name.replace('/', '_')}"

    def exists(self, name: str) -> bool:
        if "." in name:
            return name in self.list_documents()
        return self.spark.catalog.tableExists(self._qualify_name(name))

    def is_managed(self, name: str) -> bool:
        return self.exists(name) and ("." in name or self._get_format_version(name) is not None)

    def list_documents(self) -> list[str]:
        return list(self._read_documents())

    def list_score_tables(self) -> list[str]:
        rows = self.spark.sql(f"SHOW TABLES IN {self._schema} LIKE 'scores_*'").collect()
        return list(filter(self.is_managed, (row["tableName"].replace("_", "/", 1) for row in rows)))

    def read_bytes(self, name: str) -> bytes:
        return self._read_documents()[name]

    def _read_documents(self) -> dict[str, bytes]:
        """Each read is a Spark job, so a run keeps the documents until it next publishes."""
        if self._document_cache is None or not self._is_acquired:
            rows = self._read_table(_DOCUMENTS).collect() if self.exists(_DOCUMENTS) else []
            self._document_cache = {row["name"]: bytes(row["content"]) for row in rows}
        return self._document_cache

    def _read_table(self, name: str) -> DataFrame:
        self._require_managed(name)
        self.spark.catalog.refreshTable(self._qualify_name(name))
        return self.spark.table(self._qualify_name(name))

    def stage(self, name: str, frame: DataFrame, dates: ReplacedDates = None) -> None:
        self._require_managed(name)
        self._tables[name] = self._materialize(frame), dates

    def stage_transform(self, transform: MultiOutputTransform, dates: ReplacedDates) -> dict[str, DataFrame]:
        tables = transform.build_tables(self._materialize)
        self._tables |= {name: (tables[name], dates) for name in tables if name not in transform.temporary_tables}
        return tables

    def stage_bytes(self, name: str, content: bytes) -> None:
        self._documents[name] = content

    def stage_removal(self, name: str) -> None:
        self._removals.add(name)

    def publish(self) -> None:
        self.publication_counts.update([*self._tables, *self._removals])
        if changed_documents := [name for name in (*self._documents, *self._removals) if "." in name]:
            rows = self.spark.createDataFrame(list(self._documents.items()), "name string, content binary")
            if self.exists(_DOCUMENTS):
                rows = rows.union(self._read_table(_DOCUMENTS).where(~F.col("name").isin(changed_documents)))
            self.stage(_DOCUMENTS, rows.coalesce(1))
        for name in self._tables:
            self._require_managed(name)
        for name in self._removals - self._tables.keys():
            if "." not in name:
                self.spark.sql(f"DROP TABLE IF EXISTS {self._qualify_name(name)}")
        for name, (frame, dates) in self._tables.items():
            self._replace_table(name, frame, dates if self.exists(name) else None)
        self.discard()

    def discard(self) -> None:
        self._tables, self._documents, self._removals, self._document_cache = {}, {}, set(), None
        while self._staging_tables:
            self.spark.sql(f"DROP TABLE IF EXISTS {self._staging_tables.pop()}")

    def _replace_table(self, name: str, frame: DataFrame, dates: ReplacedDates) -> None:
        table, partition_columns = self._qualify_name(name), {"date"} & set(frame.columns)
        if dates is not None:
            is_rebuilt = F.coalesce(F.col("date").isin([day for day in dates if day]), F.lit(None in dates))
            try:
                frame.writeTo(table).option("mergeSchema", "true").overwrite(is_rebuilt)
                return
            except AnalysisException:  # The format cannot replace by condition.
                stored_rows = self._read_table(name)
            if dates and None not in dates and set(frame.columns) == set(stored_rows.columns):
                self._replace_partitions(table, frame.select(*stored_rows.columns), dates)
                return
            frame = self._materialize(frame.unionByName(stored_rows.where(~is_rebuilt), allowMissingColumns=True))
        writer = frame.write.mode("overwrite").option("overwriteSchema", "true")
        writer.partitionBy(*partition_columns).saveAsTable(table)
        self.spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES ('{_VERSION_PROPERTY}' = '{FORMAT_VERSION}')")

    def _replace_partitions(self, table: str, frame: DataFrame, dates: Collection[date | None]) -> None:
        """Overwrite the dates that have rows, each only once its new files are complete, and then drop the others."""
        original_mode = self.spark.conf.get(_OVERWRITE_MODE_KEY)
        self.spark.conf.set(_OVERWRITE_MODE_KEY, "dynamic")
        try:
            frame.write.insertInto(table, overwrite=True)
        finally:
            self.spark.conf.set(_OVERWRITE_MODE_KEY, str(original_mode))
        for day in set(dates) - {row["date"] for row in frame.select("date").distinct().collect()}:
            self.spark.sql(f"ALTER TABLE {table} DROP IF EXISTS PARTITION (date = '{day}')")

    def _qualify_name(self, name: str) -> str:
        return f"{self._schema}.`{name.replace('/', '_')}`"

    def _get_format_version(self, name: str) -> int | None:
        rows = self.spark.sql(f"SHOW TBLPROPERTIES {self._qualify_name(name)}").collect()
        properties = {row[0]: row[1] for row in rows}
        return int(properties[_VERSION_PROPERTY]) if _VERSION_PROPERTY in properties else None

    def _require_managed(self, name: str) -> None:
        if self.exists(name):
            if (version := self._get_format_version(name)) is None:
                raise UserError(f"{self.get_address(name)} was not written by satisfaction. Choose another --out.")
            self.check_version(name, version)

    def _materialize(self, frame: DataFrame) -> DataFrame:
        self._staging_tables.append(self._qualify_name(f"staging_{uuid4().hex}"))
        frame.write.saveAsTable(self._staging_tables[-1])
        return self.spark.table(self._staging_tables[-1])
