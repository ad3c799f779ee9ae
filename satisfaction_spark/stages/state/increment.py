"""Builds the dates of a run from the input, and decides which other stored dates a dated run must rebuild."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial

import polars as pl
from pyspark.sql import functions as F

from satisfaction_spark.core.dates import format_dates
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.ingest import inference
from satisfaction_spark.ingest.events import EventLog, is_logged, read_log, resolve_format
from satisfaction_spark.ingest.forgotten import ForgottenIds
from satisfaction_spark.ingest.inference import DailyCounts
from satisfaction_spark.ingest.log_profile import LogProfile, profile_log
from satisfaction_spark.ingest.rejects import require_usable_log
from satisfaction_spark.ingest.schema import EVENT_DATE, ROW_STATUS
from satisfaction_spark.sessions.audit import get_daily_count
from satisfaction_spark.sessions.counts import BOUNDARY_FACT, ROWS_FROM_EARLIER, ROWS_ON_LATER
from satisfaction_spark.sessions.definitions import apply_stored_definitions
from satisfaction_spark.sessions.margins import compute_read_margin
from satisfaction_spark.sessions.restatement import has_reinterpreted_rows
from satisfaction_spark.sessions.sessionizer import SessionizeResult, sessionize_log
from satisfaction_spark.spark.arrow import collect_frame
from satisfaction_spark.spark.errors import translate_spark_errors
from satisfaction_spark.spark.session import PersistFunction
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state import OutputState
from satisfaction_spark.storage.manifest import SESSIONIZER_VERSION, Manifest

_READ_ERROR = ("Cannot read the input", "Check that each file is complete and matches its extension.")
_ONE_DAY = timedelta(days=1)


@dataclass(frozen=True)
class StagedDates:
    """Tables that are staged and not yet published."""

    log: EventLog
    profile: LogProfile
    result: SessionizeResult
    replaced_dates: list[date] | None  # None if every stored date is replaced.


@dataclass(frozen=True)
class DateBuilder:
    job: Job
    inputs: Sequence[str]
    persist: PersistFunction
    forgotten_ids: ForgottenIds

    def read_log(self, settings: Settings, dates: Collection[date] | None, skip_other_rows: bool = False) -> EventLog:
        margin_before = compute_read_margin(settings)
        margin_after = max(margin_before, timedelta(days=1 + settings.input.late_days))
        date_range = (min(dates) - margin_before, max(dates) + margin_after) if dates else None
        with translate_spark_errors(*_READ_ERROR):
            log = read_log(self.job.spark, self.inputs, settings, self.persist, date_range, skip_other_rows)
        return replace(log, rows=self.forgotten_ids.reject_events(log.rows, self.persist))

    def build_output(self, dates: list[date] | None) -> StagedDates:
        """Build `dates`, or all dates if None, replacing everything that is stored."""
        log = self.read_log(self.job.settings, dates)
        profile = self._profile_log(log, {}, dates or ())
        result = sessionize_log(log, profile, partial(self.job.out.stage_transform, dates=None), dates)
        return StagedDates(log, profile, result, None)

    def build_increment(self, requested_dates: list[date], state: OutputState) -> StagedDates:
        """Build `requested_dates`, and any other stored date that the input shows to be out of date."""
        manifest, days, dates = state.manifest, state.audit.days, requested_dates
        settings = apply_stored_definitions(resolve_format(self.job.settings)[1], manifest)
        log, profile = self._read_and_profile(settings, dates, days)
        other_dates = map(date.fromisoformat, inference.drop_dates(days, [*dates, None]))
        old_metadata, new_metadata = manifest.metadata, profile.metadata
        affected_dates = [day for day in other_dates if has_reinterpreted_rows(day, days, old_metadata, new_metadata)]
        if affected_dates:
            extended_log, extended_profile = self._read_and_profile(settings, dates, days, affected_dates)
            if extra_dates := _select_available_dates(affected_dates, extended_profile, days):
                self.job.progress.print_note(f"The log metadata changed. Rebuilding {format_dates(extra_dates)} too.")
                log, profile, dates = extended_log, extended_profile, sorted([*dates, *extra_dates])
        while True:
            profile = self._exclude_stored_rows(profile, dates, days)
            kept_days = inference.drop_dates(days, [*dates, None])
            result = sessionize_log(log, profile, partial(self.job.out.stage_transform, dates=dates), dates, kept_days)
            changed_dates = _find_changed_neighbours(dates, result.boundary_counts, days, manifest)
            if not (neighbours := _select_available_dates(changed_dates, profile, days)):
                return StagedDates(log, profile, result, dates)
            self.job.progress.print_note(
                f"Sessions that cross midnight have changed. Rebuilding {format_dates(neighbours)} too."
            )
            dates = sorted([*dates, *neighbours])
            log, profile = self._read_and_profile(settings, dates, days)

    def _profile_log(self, log: EventLog, kept_days: DailyCounts, dates: Collection[date]) -> LogProfile:
        with translate_spark_errors(*_READ_ERROR):
            return profile_log(log, self.persist, kept_days, dates)

    def _read_and_profile(
        self, settings: Settings, dates: list[date], days: DailyCounts, extra_dates: Collection[date] = ()
    ) -> tuple[EventLog, LogProfile]:
        """Skip the rows of other dates, unless the remaining rows fail `require_usable_log`."""
        kept_days, read_dates = inference.drop_dates(days, [*dates, None]), [*dates, *extra_dates]
        with suppress(UserError):
            log = self.read_log(settings, read_dates, skip_other_rows=True)
            require_usable_log(log, profile := self._profile_log(log, kept_days, dates))
            return log, profile
        log = self.read_log(settings, read_dates)
        return log, self._profile_log(log, kept_days, dates)

    def _exclude_stored_rows(self, profile: LogProfile, dates: list[date], days: DailyCounts) -> LogProfile:
        """Exclude the rows that continue a stored session of an earlier date that is missing from the input.

        They would otherwise start new sessions and be counted twice.
        """
        earlier_dates = {day - _ONE_DAY for day in dates} - set(dates)
        continued_dates = [day for day in earlier_dates if get_daily_count(days, day, BOUNDARY_FACT, ROWS_ON_LATER)]
        if not (missing_dates := set(continued_dates) - set(_select_available_dates(continued_dates, profile, days))):
            return profile
        sessions = self.job.out.read("sessions").where(F.col("date").isin(*missing_dates))
        next_date = F.date_add("date", 1).alias(EVENT_DATE)
        session_ends = sessions.groupBy("user_id", next_date).agg(F.max("end").alias("_stored_end"))
        rows = profile.rows.join(session_ends, ["user_id", EVENT_DATE], "left")
        is_stored = F.col(ROW_STATUS).isNull() & (F.col("timestamp") <= F.col("_stored_end"))
        rows_by_date = rows.where(is_stored & is_logged(rows)).groupBy(F.col(EVENT_DATE).alias("date"))
        kept_counts = collect_frame(rows_by_date.agg(F.count("*").alias("rows")))
        kept_counts = kept_counts.with_columns(fact=pl.lit("fate"), key=pl.lit("kept"))
        fact_counts = pl.concat([profile.fact_counts, kept_counts], how="diagonal")
        rows = rows.withColumn(ROW_STATUS, F.when(is_stored, "kept").otherwise(F.col(ROW_STATUS))).drop("_stored_end")
        return replace(profile, rows=rows, fact_counts=fact_counts)


def _find_changed_neighbours(
    dates: list[date], counts: DailyCounts, days: DailyCounts, manifest: Manifest
) -> list[date]:
    """Return the adjacent stored dates whose boundary row counts changed. Earlier releases stored no such counts."""
    boundaries = ((-_ONE_DAY, ROWS_ON_LATER), (_ONE_DAY, ROWS_FROM_EARLIER))
    keys = {(day + offset, key) for day in dates for offset, key in boundaries}
    legacy_dates = {day for day, record in manifest.dates.items() if record.sessionizer_version != SESSIONIZER_VERSION}
    skipped_dates = {*dates, *legacy_dates}
    count_keys = [(day, BOUNDARY_FACT, key) for day, key in keys if str(day) in days and day not in skipped_dates]
    get_new_count, get_stored_count = partial(get_daily_count, counts), partial(get_daily_count, days)
    return sorted({day for day, *key in count_keys if get_new_count(day, *key) != get_stored_count(day, *key)})


def _select_available_dates(dates: Collection[date], profile: LogProfile, days: DailyCounts) -> list[date]:
    """Return those of `dates` for which the input has at least as many rows as they were built from."""
    input_counts = dict(profile.fact_counts.filter(fact="input").group_by("date").agg(pl.col("rows").sum()).rows())
    return [day for day in dates if input_counts.get(day, 0) >= days[str(day)].get("input", {}).get("rows", 1)]
