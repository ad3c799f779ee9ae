"""The `switching` command: writes the tables `switches` and `device_pairs`, and `switching.json`."""

from functools import partial
from typing import Any

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.analysis.switching import device_summary, switch_summary
from satisfaction_spark.analysis.switching.switches import SWITCHES_SCHEMA, build_switching_pass
from satisfaction_spark.core.documents.switching import SwitchingDocument
from satisfaction_spark.core.release import RELEASE
from satisfaction_spark.ingest.label_files import build_click_grade_labels
from satisfaction_spark.learning.features.joins import add_external_labels
from satisfaction_spark.learning.switching.device_pairs import find_device_pairs
from satisfaction_spark.learning.switching.engine_comparison import find_main_engine
from satisfaction_spark.sessions.outcomes import mask_untracked_failures
from satisfaction_spark.spark.arrow import collect_frame, distribute_frame
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.partitioning import WIDE_ROWS_PER_PARTITION
from satisfaction_spark.spark.session import PersistFunction, open_persist_scope
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state.lineage import find_stale_dates, stage_lineage
from satisfaction_spark.stages.state.stored import StoredSearches, digest_rows, load_labels, read_searches
from satisfaction_spark.storage.manifest import compute_digest


def switching(job: Job, labels: str | DataFrame | None = None) -> dict[str, Any]:
    """Return the content of `switching.json`, which is empty if the log has no engine switches or device changes.

    The table `switches` covers every stored date. `device_pairs` and the document cover the window.
    """
    stored, document = read_searches(job), SwitchingDocument()
    label_rows = load_labels(job, labels, stored.settings, job.cache.persist)
    if not (has_switches := "switches" in stored.audit.signals):
        stored.manifest.results.pop("switches", None)
    if has_switches or "device" in stored.read_dates(stored.window_dates).columns:
        stage = job.start_stage("switching", "Describing switching", stored.is_simulated)
        with stage as run, open_persist_scope() as persist:
            document = _stage_tables(job, stored, label_rows, has_switches, persist)
            if document.switches:
                run.log_metrics({name: share.estimate for _, part in document.switches for name, share in part.items()})
    job.out.stage_document("switching.json", document)
    outputs = None if document.model_fields_set else ["switching.json"]
    stage_lineage(job, stored, "switching", outputs, arguments={"labels": digest_rows(label_rows)})
    job.out.publish()
    return document.to_dict()


def _stage_tables(
    job: Job, stored: StoredSearches, label_rows: DataFrame | None, has_switches: bool, persist: PersistFunction
) -> SwitchingDocument:
    """Stage `switches` and `device_pairs`, unless the log has no switches or device changes, and describe them."""
    settings, sections = stored.settings, dict[str, object]()
    searches = stored.select_covered().all_searches.pipe(mask_untracked_failures)
    rating_task = None if label_rows is None else device_summary.find_rating_task(label_rows)
    pairs = _find_pairs(stored, searches, label_rows, rating_task).persist(persist)
    sections["devices"] = device_summary.describe_devices(pairs, settings) if "device" in searches.columns else []
    if has_switches:
        main_engine = find_main_engine(searches)
        share_sums = _update_switches(job, stored, has_engines=main_engine is not None)
        sections["switches"] = switch_summary.describe_switches(share_sums)
        if main_engine:
            sections["engines"] = switch_summary.describe_engines(searches, main_engine, settings)
    elif sections["devices"] or device_summary.has_device_changes(searches):
        job.out.stage("switches", distribute_frame(job.spark, SWITCHES_SCHEMA.to_frame()))
    else:
        return SwitchingDocument()
    job.out.stage("device_pairs", device_summary.build_device_pair_table(pairs))
    return SwitchingDocument.model_validate(sections | {"satisfaction_from": rating_task})


def _find_pairs(
    stored: StoredSearches, searches: PartitionedFrame, labels: DataFrame | None, rating_task: str | None
) -> PartitionedFrame:
    # These rows lack `PERSON`, whose window function would keep a filter from being applied while they are read.
    context_rows = stored.read_dates(stored.window_dates).pipe(mask_untracked_failures)
    if labels is not None:
        ratings = labels.where(F.col("task") == F.lit(rating_task))
        grades = build_click_grade_labels(labels, stored.settings)
        context_rows = add_external_labels(context_rows, grades.unionByName(ratings))
    summarize = partial(device_summary.summarize_labeled_sessions, rating_task=rating_task)
    has_accounts = stored.select_covered().counts["accounts"] > 0
    return find_device_pairs(searches, stored.settings, context_rows, summarize, has_accounts)


def _update_switches(job: Job, stored: StoredSearches, has_engines: bool) -> pl.DataFrame:
    """Stage `switches`, and return the window's share sums. An earlier date is read only if its inputs have changed."""
    date_digests = {day: compute_digest([RELEASE, stored.digest_date(day)]) for day in stored.dates}
    replaced_dates = {*stored.window_dates, *find_stale_dates(job, stored, "switches", date_digests)}
    dates = sorted(replaced_dates.intersection(date_digests))
    searches = stored.read_dates(dates, WIDE_ROWS_PER_PARTITION).pipe(mask_untracked_failures)
    transform = build_switching_pass(searches, stored.window_dates, has_engines, stored.settings)
    tables = job.out.stage_transform(transform, None if dates == stored.dates else sorted(replaced_dates))
    stage_lineage(job, stored, "switches", ["switches"], "switching", date_digests=date_digests)
    return collect_frame(tables["share_sums"])
