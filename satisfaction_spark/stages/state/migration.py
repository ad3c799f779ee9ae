"""Opens the audit and the manifest, and builds the manifest of an output of release 0.3 or earlier, which has none.

The migration reads `searches` once. It writes only `manifest.json` and `audit.json`, in one publication.
"""

from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.core import privacy, tables
from satisfaction_spark.core.documents.audit import AUDIT_DOCUMENT, Audit
from satisfaction_spark.core.documents.comparison import COMPARISON_DOCUMENT, Comparison
from satisfaction_spark.core.documents.mining import MINING_DOCUMENT, Mining
from satisfaction_spark.core.documents.models import ModelsDocument
from satisfaction_spark.core.documents.no_answers import NO_ANSWERS_DOCUMENT, NoAnswers
from satisfaction_spark.core.log_metadata import LogMetadata, Signal
from satisfaction_spark.ingest import inference
from satisfaction_spark.ingest.inference import OTHER_NAMES, DailyCounts, hash_name
from satisfaction_spark.ingest.schema import ACTIONS
from satisfaction_spark.sessions.audit import get_search_counts
from satisfaction_spark.sessions.counts import count_searches
from satisfaction_spark.sessions.fact_counts import apply_privacy_rule, collect_fact_counts
from satisfaction_spark.sessions.restatement import build_application_key, extract_clicks
from satisfaction_spark.spark.arrow import collect_frame
from satisfaction_spark.spark.multi_output import MultiOutputTransform
from satisfaction_spark.spark.partitioning import WIDE_ROWS_PER_PARTITION, partition_by_user
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state import OutputState
from satisfaction_spark.stages.state.results import RESULT_OUTPUTS
from satisfaction_spark.stages.state.rewriting import read_stored_searches, rebuild_audit
from satisfaction_spark.storage.manifest import DateRecord, Manifest, ModelReference, TrainingAttempt

_LEGACY_RELEASE, _LEGACY_SESSIONIZER_VERSION = "0.3.0 or earlier", 1


def read_audit_and_manifest(job: Job) -> OutputState | None:
    """Return the audit and the manifest, or None if the output has no sessionized log."""
    if not job.out.exists("searches"):
        return None
    manifest = Manifest.read(job.out)  # First, because it rejects a newer format version.
    if (stored_audit := job.out.read_document(AUDIT_DOCUMENT, Audit)) is None:
        return None
    if manifest:
        return OutputState(stored_audit, manifest)
    job.progress.print_note("The output was written by an earlier release. Building its manifest.")
    return _migrate_output(job, stored_audit)


def _migrate_output(job: Job, old_audit: Audit) -> OutputState:
    searches = read_stored_searches(job.out)
    position_bases = {str(hash_name(name.strip(" "))): base for name, base in old_audit.position_base.items()}
    metadata = LogMetadata(frozenset(map(Signal, old_audit.signals)), position_bases)
    rows = partition_by_user(searches, old_audit.searches, WIDE_ROWS_PER_PARTITION)
    count_facts = partial(_count_stored_searches, metadata=metadata)
    transform = MultiOutputTransform(rows, count_facts, {"fact_counts": tables.FACT_COUNTS}, ["fact_counts"])
    fact_counts, fingerprints = collect_fact_counts(job.out.stage_transform(transform, None)["fact_counts"])
    if "application" in searches.columns:
        person = F.coalesce("account_id", "user_id").alias("person")
        kind, application = F.lit("application").alias("kind"), F.col("application").alias("name")
        name_sources = searches.select("date", kind, application, person)
        fact_counts = apply_privacy_rule(fact_counts, name_sources.dropna(), job.settings)
    definitions = {f"sessions.{key}": value for key, value in old_audit.session_settings.items()}
    definitions["input.time_zone"] = old_audit.time_zone
    if _has_unfolded_repeats(searches):
        definitions["input.repeats_are_pages"] = False
    build_record = partial(DateRecord, release=_LEGACY_RELEASE, sessionizer_version=_LEGACY_SESSIONIZER_VERSION)
    records = {day: build_record(fingerprint=digest, metadata=metadata) for day, digest in fingerprints.items()}
    manifest = Manifest(definitions=definitions, metadata=metadata, dates=records)
    new_facts = inference.build_daily_counts(fact_counts)
    signals = {"signal": dict.fromkeys(old_audit.signals, 1)}
    days = {
        day: _redact_rare_actions(facts, job.settings.privacy.min_users) | signals | new_facts.get(day, {})
        for day, facts in old_audit.days.items()
    }
    new_audit = rebuild_audit(job, OutputState(old_audit, manifest), days)
    if not new_audit.only_clicked_searches and new_audit.click_tracking_lost == old_audit.click_tracking_lost:
        _record_current_results(job, new_audit, manifest)
    _record_training_attempts(job, manifest)
    state = OutputState(new_audit, manifest)
    state.stage_documents(job.out)
    job.out.publish()
    return state


def _count_stored_searches(searches: pl.DataFrame, metadata: LogMetadata) -> dict[str, pl.DataFrame]:
    searches = searches.sort("user_id")
    keys = searches.with_columns(key=build_application_key(searches, metadata)).select("search_id", "key")
    clicks = extract_clicks(searches).drop_nulls("position").join(keys, on="search_id")
    logged_position = pl.col("position") - 1 + pl.col("key").replace_strict(dict(metadata.position_bases), default=1)
    positions = clicks.group_by("date", "key").agg(
        position_0=(logged_position == 0).sum(), position_1=(logged_position == 1).sum(), positions=pl.len()
    )
    positions = positions.unpivot(index=["date", "key"], variable_name="fact", value_name="rows")
    positions = positions.filter(pl.col("rows") > 0)
    return {"fact_counts": pl.concat([count_searches(searches), positions], how="diagonal_relaxed")}


def _has_unfolded_repeats(searches: DataFrame) -> bool:
    """Return whether the searches were built without `input.repeats_are_pages`, which those releases did not store.

    With it, a search can repeat the previous one only after keystrokes or on another engine.
    """
    is_repeat = (F.col("reformulation") == "repeat") & (F.col("folded_s") == 0)
    engine = F.col("engine") if "engine" in searches.columns else F.lit("")
    sessions = searches.groupBy("session_id").agg(
        F.max(is_repeat).alias("has_repeat"), F.min(engine).eqNullSafe(F.max(engine)).alias("has_one_engine")
    )
    return not sessions.where("has_repeat AND has_one_engine").isEmpty()


def _redact_rare_actions(facts: dict[str, dict[str, int]], min_users: int) -> dict[str, dict[str, int]]:
    """Count rare action names under `OTHER_NAMES`. User counts were not stored, so row counts are their upper bound."""
    action_counts: dict[str, int] = {}
    for name, row_count in facts.get("action", {}).items():
        is_showable = pl.select(privacy.is_showable(pl.lit(name), pl.lit(row_count), min_users)).item()
        key = name if name in ACTIONS or is_showable else OTHER_NAMES
        action_counts[key] = action_counts.get(key, 0) + row_count
    return facts | {"action": action_counts}


def _record_training_attempts(job: Job, manifest: Manifest) -> None:
    """Date each task's last attempt by its labels or, for a skipped task, by those of the trained ones."""
    document = job.out.read_document("models.json", ModelsDocument) or ModelsDocument(models={}, skipped={})
    last_dates = {name: date.fromisoformat(evaluation.dates[1]) for name, evaluation in document.models.items()}
    if skip_date := max(last_dates.values() or manifest.dates, default=None):
        last_dates |= dict.fromkeys(document.skipped, skip_date)
    manifest.training = {name: TrainingAttempt(last_date=day) for name, day in last_dates.items()}


def _record_current_results(job: Job, new_audit: Audit, manifest: Manifest) -> None:
    """Record as current each stored result whose counts match the stored searches. The others are out of date."""
    output = job.out
    evaluations = (output.read_json("models.json") or {}).get("models", {})
    if any(evaluation["simulated"] for evaluation in evaluations.values()) and not new_audit.simulated:
        return

    def record_result(name: str, outputs: list[str], command: str, **fields: Any) -> None:
        if stored_outputs := list(filter(output.exists, outputs)):
            fields |= {"simulated": new_audit.simulated, "release": _LEGACY_RELEASE}
            manifest.record_result(name, outputs=stored_outputs, command=command, **fields)

    for task, evaluation in evaluations.items():
        if _are_scores_current(job, name := f"scores/{task}", evaluation["version"]):
            model = ModelReference(version=evaluation["version"], threshold=evaluation["threshold"])
            record_result(name, [name], "score", model=model)
    metrics = collect_frame(output.read("metrics")) if output.exists("metrics") else None
    if metrics is None or not _are_metrics_current(metrics, new_audit.days):
        return
    overall_counts = dict(metrics.filter(dimension="overall").select("metric", "n").rows())
    mining = output.read_document(MINING_DOCUMENT, Mining)
    no_answers = output.read_document(NO_ANSWERS_DOCUMENT, NoAnswers)
    comparison = output.read_document(COMPARISON_DOCUMENT, Comparison)
    no_result_count = no_answers.at_most["0"].n if no_answers and "0" in no_answers.at_most else 0
    has_count_mismatch = {
        "mine": (mining.searches if mining else None) != overall_counts.get("failure_rate"),
        "rescue": no_result_count != overall_counts.get("no_result_rate"),
        "compare": not (comparison and _is_comparison_current(comparison, metrics)),
    }
    for name, outputs in RESULT_OUTPUTS.items():
        if not has_count_mismatch.get(name):
            record_result(name, list(outputs), name)


def _are_scores_current(job: Job, name: str, version: str) -> bool:
    if not job.out.exists(name) or "search_id" not in (scores := job.out.read(name)).columns:
        return False
    checksum = F.bit_xor(F.xxhash64("search_id"))
    current_scores = scores.where(F.col("model_version") == version)
    return current_scores.agg(checksum).first() == job.out.read("searches").agg(checksum).first()


def _are_metrics_current(metrics: pl.DataFrame, days: DailyCounts) -> bool:
    counts, daily_metrics = get_search_counts(days), metrics.filter(dimension="date")
    search_counts = dict(daily_metrics.filter(metric="reformulation_rate").select("value", "n").rows())
    click_rates = daily_metrics.filter(metric="click_through_rate").drop_nulls("estimate")
    return search_counts == {day: count["searches"] for day, count in counts.items()} and all(
        round(rate * count) == counts[day]["clicked_searches"]
        for day, rate, count in click_rates.select("value", "estimate", "n").iter_rows()
    )


def _is_comparison_current(comparison: Comparison, metrics: pl.DataFrame) -> bool:
    counts = metrics.filter(metric="reformulation_rate")

    def count_side_searches(side: str) -> int:
        with suppress(ValueError):
            first_date, last_date = (str(date.fromisoformat(text)) for text in (side.split(" to ") * 2)[:2])
            is_in_period = pl.col("value").is_between(pl.lit(first_date), pl.lit(last_date))
            return int(counts.filter(is_in_period, dimension="date")["n"].sum())
        dimension, _, value = side.partition("=")
        return int(counts.filter(dimension=dimension, value=value)["n"].sum())

    return any(
        [row.first_n, row.second_n] == list(map(count_side_searches, comparison.sides))
        for row in comparison.differences
        if row.metric == "reformulation_rate"
    )
