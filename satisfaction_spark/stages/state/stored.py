"""Reads the inputs of the later stages: stored searches with their settings, labels and model evaluations."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.analysis.coverage import Coverage, select_covered_searches
from satisfaction_spark.core import privacy, tables
from satisfaction_spark.core.documents.models import Evaluation, ModelsDocument
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.ingest.casting import quote_column
from satisfaction_spark.ingest.forgotten import ForgottenIds
from satisfaction_spark.ingest.label_files import read_labels
from satisfaction_spark.rollups.query_history import QueryHistory
from satisfaction_spark.sessions import audit
from satisfaction_spark.sessions.outcomes import mask_unknown_outcomes, mask_untracked_failures
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.partitioning import (
    NARROW_ROWS_PER_PARTITION,
    WIDE_ROWS_PER_PARTITION,
    choose_partition_count,
)
from satisfaction_spark.spark.session import PersistFunction, set_shuffle_partitions
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state import OutputState
from satisfaction_spark.stages.state.migration import read_audit_and_manifest
from satisfaction_spark.stages.state.results import MODELS_DOCUMENT
from satisfaction_spark.stages.state.rewriting import restate_dates
from satisfaction_spark.storage.manifest import compute_digest

_ROLLUP_COMPRESSION = 30  # The rollups of this many searches take about the memory of one search with its features.


@dataclass(frozen=True)
class StoredSearches(OutputState):
    job: Job
    settings: Settings

    @property
    def is_simulated(self) -> bool:
        return self.audit.simulated

    @property
    def dates(self) -> list[date]:
        return audit.list_search_dates(self.audit)

    @property
    def window_dates(self) -> list[date]:
        return audit.list_window_dates(self.audit, self.settings.window)

    def count_searches(self, dates: Collection[date]) -> int:
        return sum(audit.get_daily_count(self.audit.days, day, "count", "searches") for day in dates)

    def digest_date(self, day: date) -> str:
        """Return a digest of the rows that `read_dates` returns for `day`."""
        lost_dates = self.audit.click_tracking_lost, self.audit.switch_tracking_lost
        masks = [self.audit.only_clicked_searches, *(str(day) in dates for dates in lost_dates)]
        return compute_digest([self.manifest.dates[day].fingerprint, masks, self.manifest.definitions])

    def read_table(self, name: str, dates: Sequence[date], partition_count: int) -> PartitionedFrame:
        """Return `dates` of a table that has `user_id`. A table that needs a shuffle is shuffled once per job."""
        read_rows = partial(self.job.out.read_partitions, name, dates, partition_count, self.job.cache.persist)
        return self.job.cache.get_or_compute(name, [dates, partition_count], read_rows)

    def read_dates(self, dates: Sequence[date], max_rows: int = NARROW_ROWS_PER_PARTITION) -> PartitionedFrame:
        """Return the searches of every engine. Click and switch columns are null where that signal was not tracked."""
        return self._read_partitions(
            dates, choose_partition_count(self.job.spark, self.count_searches(dates), max_rows)
        )

    def _read_partitions(self, dates: Sequence[date], partition_count: int) -> PartitionedFrame:
        rows = self.read_table("searches", dates, partition_count)
        nulls = [pl.lit(None, dtype).alias(name) for name, dtype in tables.SEARCHES.items() if name not in rows.schema]
        mask_outcomes = partial(mask_unknown_outcomes, audit=self.audit.model_copy(update={"days": {}}))
        return rows.with_columns(nulls).pipe(mask_outcomes)

    def select_covered(self, dates: Sequence[date] | None = None, all_engines: bool = False) -> Coverage:
        """Return the searches of `dates`, by default of the window. The stages of a job share the result."""
        dates, cache = self.window_dates if dates is None else dates, self.job.cache

        def build_coverage() -> Coverage:
            searches = self.read_dates(dates)
            if links := self._read_account_links(dates, searches.partition_count):
                searches = searches.pipe(privacy.add_linked_person, links)
            return select_covered_searches(searches, self.settings, cache.persist, all_engines)

        return cache.get_or_compute("searches", [dates, all_engines, self.settings], build_coverage)

    def read_history(self, dates: Sequence[date], reads_query_days: bool = False) -> QueryHistory:
        """Return the searches of the latest `dates` for training or scoring, with the history of their queries.

        With `reads_query_days`, that history starts with the rollup of all earlier dates, which must be current.
        """
        job, earlier_dates = self.job, [day for day in self.dates if day not in dates]

        def build_history() -> QueryHistory:
            # The rollups are streamed, but a task of Spark's reader receives its whole share of them, compressed.
            row_count = max(self.count_searches(dates), self.count_searches(earlier_dates) // _ROLLUP_COMPRESSION)
            searches = self._read_partitions(
                dates, choose_partition_count(job.spark, row_count, WIDE_ROWS_PER_PARTITION)
            )
            count, earlier_days = choose_partition_count(job.spark, row_count, NARROW_ROWS_PER_PARTITION), None
            if reads_query_days and earlier_dates:
                earlier_days = job.out.read_partitions(tables.QUERY_DAYS, earlier_dates, count, key=QUERY)
            searches = searches.pipe(mask_untracked_failures)
            links = self._read_account_links(dates, searches.partition_count)
            return QueryHistory(searches, self.settings, job.cache.persist, count, earlier_days, links)

        key = [dates, reads_query_days and earlier_dates, self.settings] if earlier_dates else [dates, self.settings]
        return job.cache.get_or_compute("searches", ["history", *key], build_history)

    def _read_account_links(self, dates: Sequence[date], partition_count: int) -> PartitionedFrame | None:
        """Return the pairs of `user_id` and `account_id` on the stored dates other than `dates`, if there are any."""
        counts = audit.get_search_counts(self.audit.days)
        other_dates = [day for day in set(self.dates) - set(dates) if counts[str(day)].get("account_searches", 1)]
        if not other_dates:
            return None
        sessions = self.job.out.read("sessions").where(F.col("date").isin(*other_dates))
        links = sessions.select("user_id", "account_id").dropna().distinct()
        return PartitionedFrame.from_spark(links, partition_count).persist(self.job.cache.persist)


def read_searches(job: Job) -> StoredSearches:
    job.out.require_table("searches")
    if (state := read_audit_and_manifest(job)) is None:
        raise UserError(f"{job.out.get_address('audit.json')} is missing. Run `satisfaction sessionize` again.")
    output_audit = restate_dates(job, state)  # Does nothing unless `sessionize` was interrupted.
    outcomes = sorted({*output_audit.outcome_attributes, *job.settings.input.outcomes})
    settings = job.settings.override(state.manifest.definitions).override_input(outcomes=outcomes)
    stored = StoredSearches(output_audit, state.manifest, job, settings)
    set_shuffle_partitions(job.spark, stored.count_searches(stored.window_dates))
    return stored


def load_labels(
    job: Job, labels: str | DataFrame | None, settings: Settings, persist: PersistFunction
) -> DataFrame | None:
    """Return `labels`, read from a file if it is an address, without the rows of forgotten users."""
    if isinstance(labels, str):
        labels = read_labels(job.spark, labels, settings, persist) if labels else None
    return None if labels is None else labels.where(~ForgottenIds.read(job.out).is_forgotten(labels))


def digest_rows(rows: DataFrame | None) -> str | None:
    """Return a digest of `rows` that is independent of their order, and of a label file's line numbers."""
    if rows is None:
        return None
    row_hash = F.xxhash64(F.to_json(F.struct(*map(quote_column, sorted(set(rows.columns) - {"line"})))))
    return compute_digest(str(rows.agg(F.sum(row_hash.cast("decimal(38,0)"))).collect()[0][0]))


def read_models_document(job: Job) -> ModelsDocument:
    return job.out.read_document(MODELS_DOCUMENT, ModelsDocument) or ModelsDocument(models={}, skipped={})


def read_evaluations(job: Job, is_simulated: bool) -> dict[str, Evaluation]:
    """Return the stored evaluation of each champion. Omit simulated models unless `is_simulated`."""
    evaluations = read_models_document(job).models
    return {name: evaluation for name, evaluation in evaluations.items() if is_simulated or not evaluation.simulated}
