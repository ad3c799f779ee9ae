"""Runs the per-user pass on Spark: one shuffle by user, then `searches`, `sessions` and `clicks` from one result."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.core.documents.audit import Audit
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.log_metadata import LogMetadata
from satisfaction_spark.core.settings import DEFAULT_SETTINGS, Settings
from satisfaction_spark.ingest import inference, schema
from satisfaction_spark.ingest.cleaning import PACKED_ATTRIBUTES, pack_attributes
from satisfaction_spark.ingest.events import EventLog, build_event_log
from satisfaction_spark.ingest.inference import DailyCounts
from satisfaction_spark.ingest.log_profile import LogProfile, get_application, hash_name_column, profile_log
from satisfaction_spark.ingest.rejects import build_rejects, require_few_rejects, require_usable_log
from satisfaction_spark.ingest.schema import DROPPED_HASH, EVENT_DATE, IS_IMPLIED, ROW_STATUS, SEQUENCE
from satisfaction_spark.ingest.sources import build_frame_source
from satisfaction_spark.sessions import audit
from satisfaction_spark.sessions.counts import BOUNDARY_FACT
from satisfaction_spark.sessions.fact_counts import Fingerprints, apply_privacy_rule, collect_fact_counts
from satisfaction_spark.sessions.margins import select_dated_events
from satisfaction_spark.sessions.user_pass import build_pass_schemas, sessionize_partition
from satisfaction_spark.spark.multi_output import MultiOutputTransform
from satisfaction_spark.spark.partitioning import EVENTS_PER_PARTITION, partition_by_user
from satisfaction_spark.spark.session import open_persist_scope, restore_shuffle_partitions

type PassRunner = Callable[[MultiOutputTransform], dict[str, DataFrame]]


@dataclass(frozen=True)
class SessionizeResult:
    searches: DataFrame
    sessions: DataFrame
    clicks: DataFrame
    rejects: DataFrame
    audit_document: Audit
    metadata: LogMetadata
    fingerprints: Fingerprints
    boundary_counts: DailyCounts  # The fact `BOUNDARY_FACT` of every date that was read.

    @property
    def audit(self) -> dict[str, Any]:
        return self.audit_document.to_dict()


def sessionize(events: DataFrame, settings: Settings = DEFAULT_SETTINGS) -> SessionizeResult:
    """Build searches, sessions, clicks, rejects and the audit from `events`, native or mapped by `settings.input`."""
    with open_persist_scope() as persist, restore_shuffle_partitions(events.sparkSession):
        log = build_event_log([build_frame_source(events, "The DataFrame")], settings, persist)
        return sessionize_log(log, profile_log(log, persist), _run_checkpointed_pass)


def _run_checkpointed_pass(transform: MultiOutputTransform) -> dict[str, DataFrame]:
    return transform.build_tables(lambda blocks: blocks.localCheckpoint())


def sessionize_log(
    log: EventLog,
    profile: LogProfile,
    run_pass: PassRunner,
    dates: Collection[date] | None = None,
    retained_days: DailyCounts | None = None,
) -> SessionizeResult:
    """Sessionize `log`, or only its `dates`. `run_pass` executes a transform and returns its tables.

    `retained_days` has the counts of the other stored dates. Only the pass shows whether the whole log has only clicked
    searches, so it runs a second time if the prediction from those counts was incorrect.
    """
    require_usable_log(log, profile)
    retained_days = retained_days or {}

    def infer_metadata(days: DailyCounts) -> LogMetadata:
        is_clicked_only = inference.has_only_clicked_searches(days, log.settings.audit)
        return replace(profile.metadata, has_only_clicked_searches=is_clicked_only)

    result = _sessionize_once(log, profile, infer_metadata(retained_days), run_pass, dates)
    if (metadata := infer_metadata(retained_days | result.audit_document.days)) != result.metadata:
        return _sessionize_once(log, profile, metadata, run_pass, dates)
    return result


def _sessionize_once(
    log: EventLog, profile: LogProfile, metadata: LogMetadata, run_pass: PassRunner, dates: Collection[date] | None
) -> SessionizeResult:
    settings, rows = log.settings, profile.rows
    counts = read_counts = profile.fact_counts
    events = rows.where(F.col(ROW_STATUS).isNull()) if "fate" in counts["fact"] else rows
    if dates:
        events, read_range = select_dated_events(events, (min(dates), max(dates)), settings)
        read_counts = counts.filter(pl.col("date").is_between(*read_range))
        counts = counts.filter(pl.col("date").is_in(list(dates)).fill_null(True))
        logged_dates = counts["date"].drop_nulls().unique().to_list()
        rows = rows.where(F.col(EVENT_DATE).isNull() | F.col(EVENT_DATE).isin(logged_dates))
        require_few_rejects(log, rows, counts.drop_nulls("date"))
    attributes = schema.list_event_attributes(events.columns)
    input_count, dropped_count = (int(read_counts.filter(fact=fact)["rows"].sum()) for fact in ("input", "fate"))
    transform = partial(sessionize_partition, attributes=attributes, metadata=metadata, settings=settings, dates=dates)
    packed_events = _pack_events(events, attributes, metadata)
    packed_rows = partition_by_user(packed_events, input_count - dropped_count, EVENTS_PER_PARTITION)
    schemas, temporary_tables = build_pass_schemas(attributes), ["fact_counts", "name_sources"]
    outputs = run_pass(MultiOutputTransform(packed_rows, transform, schemas, temporary_tables=temporary_tables))
    pass_counts, fingerprints = collect_fact_counts(outputs.pop("fact_counts"))
    boundary_counts = inference.build_daily_counts(pass_counts.filter(fact=BOUNDARY_FACT))
    pass_counts = pass_counts.filter(pl.col("date").is_in(list(dates))) if dates else pass_counts
    counts = apply_privacy_rule(pl.concat([counts, pass_counts]), outputs.pop("name_sources"), settings)
    document = audit.build_audit(inference.build_daily_counts(counts), metadata, log.renamed_columns, settings)
    if document.input_rows != (classified_rows := sum(document.fate_counts.values())):
        raise UserError(
            f"Row count mismatch: input_rows={document.input_rows}, classified_rows={classified_rows}. The input "
            "may have changed while it was read; nothing was published. Run the command again."
        )
    rejects = build_rejects(rows, settings)
    rejects = rejects if document.rejected else rejects.limit(0)
    result_tables = outputs["searches"], outputs["sessions"], outputs["clicks"], rejects
    return SessionizeResult(*result_tables, document, metadata, fingerprints, boundary_counts)


def _pack_events(events: DataFrame, attributes: Sequence[str], metadata: LogMetadata) -> DataFrame:
    """Convert `events` to the form of `schema.PACKED_EVENTS`, with only the columns that the log has."""
    columns = {name: F.col(name) for name in ("user_id", "action", *schema.OPTIONAL_COLUMNS) if name in events.columns}
    columns["time_us"] = F.unix_micros("timestamp")
    if "position" in columns:
        if zero_based_keys := [key for key, base in metadata.position_bases.items() if base == 0]:
            columns["position"] += hash_name_column(get_application(events)).isin(zero_based_keys).cast("int")
        if "application" in events.columns:
            columns["application"] = F.when(F.col("position").isNotNull(), F.nullif(get_application(events), F.lit("")))
    if SEQUENCE in events.columns:
        columns["sequence"] = F.col(SEQUENCE)
    hash_inputs = [F.coalesce("user_agent", F.lit(""))] * ("user_agent" in events.columns)
    hash_inputs += [F.col(DROPPED_HASH)] * (DROPPED_HASH in events.columns)
    if attributes:
        is_query, empty_text = F.col("action") == "query", F.lit("")
        events, columns["attributes"] = pack_attributes(events, attributes), F.col(PACKED_ATTRIBUTES)
        # Replace nulls with empty strings: the hash skips nulls, so (a, null) and (null, a) would collide.
        hash_inputs.append(F.when(~is_query, F.xxhash64(*(F.coalesce(name, empty_text) for name in attributes))))
    if hash_inputs:
        columns["fingerprint"] = F.xxhash64(*hash_inputs)
    if IS_IMPLIED in events.columns:
        columns["implied"] = F.col(IS_IMPLIED)
    return events.select(*(value.alias(name) for name, value in columns.items()))
