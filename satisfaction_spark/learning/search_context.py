"""Holds the searches and labels, and caches the cross-user aggregates that feature families need."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.core import privacy
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.tables import QUERY, THROUGH_IS_SHARED
from satisfaction_spark.ingest.label_files import build_click_grade_labels, read_labels, read_sensors
from satisfaction_spark.learning.features import joins
from satisfaction_spark.learning.switching.device_pairs import build_device_features
from satisfaction_spark.rollups.query_history import QueryHistory
from satisfaction_spark.rollups.query_totals import QueryTotals
from satisfaction_spark.sessions.outcomes import mask_untracked_failures
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame, partition_searches
from satisfaction_spark.spark.partitioning import WIDE_ROWS_PER_PARTITION
from satisfaction_spark.spark.session import PersistFunction

_MAX_HISTORY_ROWS = 500_000


@dataclass(frozen=True)
class LogExtent:
    search_count: int
    end_us: int  # The time of the last event, in epoch microseconds.
    has_accounts: bool


@dataclass(frozen=True)
class SearchContext:
    history: QueryHistory
    labels: DataFrame | None = None

    @staticmethod
    def from_dataframes(
        searches: DataFrame, labels: DataFrame | None, settings: Settings, persist: PersistFunction
    ) -> "SearchContext":
        rows = partition_searches(searches, WIDE_ROWS_PER_PARTITION, persist).pipe(mask_untracked_failures)
        parsed_labels = None if labels is None else read_labels(searches.sparkSession, labels, settings, persist)
        return SearchContext(QueryHistory(rows, settings, persist, rows.partition_count), parsed_labels)

    @property
    def searches(self) -> PartitionedFrame:
        return self.history.searches

    @property
    def settings(self) -> Settings:
        return self.history.settings

    @cached_property
    def extent(self) -> LogExtent:
        has_account = pl.col("account_id").is_not_null() if "account_id" in self.searches.columns else False
        rows = self.searches.select(
            count=pl.lit(1, pl.Int64), end=pl.col("session_end").dt.epoch("us"), any=has_account
        )
        totals = rows.reduce(lambda part: part.select(pl.sum("count"), pl.max("end").fill_null(0), pl.any("any")))
        return LogExtent(*totals.row(0))

    @cached_property
    def shared_history(self) -> pl.DataFrame:
        """The rows of the history with the most searches, of the queries that a packaged model may contain."""

        def select_top_rows(rows: pl.DataFrame) -> pl.DataFrame:
            return rows.sort(-pl.col("_through_searches"), QUERY, "date").head(_MAX_HISTORY_ROWS)

        totals = self.history.totals.filter(THROUGH_IS_SHARED).select(QUERY, "date", "^_through_.*$")
        rows = totals.reduce(select_top_rows, fan_in=4).filter(~privacy.is_personal(pl.col(QUERY)))
        if not self.extent.has_accounts:
            return rows
        # The history ignores later logins, and so may count one person several times.
        people = QueryTotals.from_searches(self.add_person(), True, self.settings, self.history.persist)
        shared_queries = people.look_up(rows[QUERY].unique()).filter("is_shared")
        return rows.join(shared_queries, on=QUERY, how="semi", maintain_order="left")

    @cached_property
    def labelled_tasks(self) -> list[str]:
        return list_labelled_tasks(self.labels)

    @cached_property
    def _device_features(self) -> PartitionedFrame:
        return build_device_features(self.searches, self.settings).persist(self.history.persist)

    def add_person(self) -> PartitionedFrame:
        return self.searches.with_columns(privacy.build_person(self.extent.has_accounts))

    def enrich_searches(self, families: Sequence[str]) -> PartitionedFrame:
        """Return the searches joined with the cross-user and external columns that `families` need."""
        searches, has_devices = self.searches, needs_devices(families)
        if "history" in families:
            searches = self.history.add_past_totals(searches)
        if has_devices:
            searches = searches.join(self._device_features.select("session_id", "^_before_.*$"), "session_id", "left")
        if "sensors" in families and (address := self.settings.labels.sensors):
            readings = read_sensors(searches.spark, address, self.settings, self.history.persist)
            searches = joins.add_sensor_statistics(searches, readings)
        if self.labels is not None and "switch_personal" in families and "switch" in self.labelled_tasks:
            searches = joins.add_external_labels(searches, self.labels.where(F.col("task") == "switch"))
        if self.labels is not None and has_devices and "click_satisfaction" in self.labelled_tasks:
            searches = joins.add_external_labels(searches, build_click_grade_labels(self.labels, self.settings))
        return searches


def list_labelled_tasks(labels: DataFrame | None) -> list[str]:
    rows = [] if labels is None else labels.select("task").distinct().limit(100).collect()
    return sorted(row["task"] for row in rows)


def needs_devices(families: Sequence[str]) -> bool:
    return any(family.startswith("device_") for family in families)
