"""Rewrites stored dates without the input log, to apply changed `LogMetadata` or to remove users."""

from collections.abc import Callable, Collection
from datetime import date
from functools import partial

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.core import tables
from satisfaction_spark.core.dates import format_dates
from satisfaction_spark.core.documents.audit import AUDIT_DOCUMENT, Audit
from satisfaction_spark.core.log_metadata import Signal
from satisfaction_spark.ingest import inference
from satisfaction_spark.ingest.inference import DailyCounts
from satisfaction_spark.sessions import audit
from satisfaction_spark.sessions.fact_counts import collect_fact_counts
from satisfaction_spark.sessions.restatement import needs_restatement, restate_searches
from satisfaction_spark.sessions.user_pass import build_pass_schemas
from satisfaction_spark.spark.arrow import build_spark_type
from satisfaction_spark.spark.multi_output import MultiOutputTransform
from satisfaction_spark.spark.partitioning import WIDE_ROWS_PER_PARTITION, partition_by_user
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state import OutputState
from satisfaction_spark.storage.output import Output

type RowFilter = Callable[[DataFrame], Column]


def read_stored_searches(output: Output) -> DataFrame:
    """Return `searches` with every column of this release: one that an earlier release did not store is null."""
    searches = output.read("searches")
    missing_types = {name: dtype for name, dtype in tables.SEARCHES.items() if name not in searches.columns}
    null_columns = [F.lit(None).cast(build_spark_type(dtype)).alias(name) for name, dtype in missing_types.items()]
    return searches.select("*", *null_columns)


def rebuild_audit(job: Job, state: OutputState, days: DailyCounts) -> Audit:
    """Return the audit for the counts in `days`, with the settings that `state.audit` was built with."""
    settings = job.settings.override(state.manifest.definitions).override_input(outcomes=state.audit.outcome_attributes)
    return audit.build_audit(days, state.manifest.metadata, state.audit.renamed_columns, settings)


def restate_dates(job: Job, state: OutputState) -> Audit:
    """Apply `manifest.metadata` to every date that was built with other metadata, and publish."""
    stored_audit, manifest = state.audit, state.manifest
    metadata, days = manifest.metadata, stored_audit.days
    stale_metadata = {day: record.metadata for day, record in manifest.dates.items() if record.metadata != metadata}
    if not stale_metadata:
        return stored_audit
    if dates := [day for day in stale_metadata if needs_restatement(day, days, stale_metadata[day], metadata)]:
        job.progress.print_note(f"The log metadata changed. Updating {format_dates(dates)}.")
        is_placeholder = (F.col("user_id") == "0") & F.lit(metadata.is_zero_user_placeholder)
        stored_audit = stage_rewritten_dates(job, state, dates, lambda _: is_placeholder)
    for record in manifest.dates.values():
        record.metadata = metadata
    manifest.stage(job.out)
    job.out.publish()
    return stored_audit


def stage_rewritten_dates(job: Job, state: OutputState, dates: Collection[date], is_removed: RowFilter) -> Audit:
    """Stage `searches`, `sessions`, `clicks` and the audit, and update the dates' records in `manifest`."""
    output, manifest, metadata, days = job.out, state.manifest, state.manifest.metadata, state.audit.days
    searches, sessions = (
        rows.where(F.col("date").isin(*dates) & ~is_removed(rows))
        for rows in (read_stored_searches(output), output.read("sessions"))
    )
    restate_batch = partial(restate_searches, old={day: manifest.dates[day].metadata for day in dates}, new=metadata)
    pass_schemas = build_pass_schemas(tables.list_attributes(searches.columns))
    row_count = sum(days[str(day)]["count"]["searches"] for day in dates)
    output_schemas = {name: pass_schemas[name] for name in ("searches", "clicks", "fact_counts")}
    batches = partition_by_user(searches, row_count, WIDE_ROWS_PER_PARTITION)
    transform = MultiOutputTransform(batches, restate_batch, output_schemas, ["fact_counts"])
    fact_counts, fingerprints = collect_fact_counts(output.stage_transform(transform, dates)["fact_counts"])
    defaults = {"clicks": (Signal.CLICKS, 0), "switched": (Signal.SWITCHES, False)}
    columns = {
        name: F.when(F.lit(signal in metadata.signals), F.coalesce(name, F.lit(default)))
        for name, (signal, default) in defaults.items()
    }
    output.stage("sessions", sessions.withColumns(columns), dates)
    new_counts, days = inference.build_daily_counts(fact_counts), dict(days)
    for day in dates:
        other_facts = {fact: counts for fact, counts in days[str(day)].items() if fact != "count"}
        days[str(day)] = other_facts | new_counts.get(str(day), {})
        if day in fingerprints:
            manifest.dates[day].fingerprint = fingerprints[day]
        else:
            del manifest.dates[day]
    new_audit = rebuild_audit(job, state, days)
    output.stage_document(AUDIT_DOCUMENT, new_audit)
    return new_audit
