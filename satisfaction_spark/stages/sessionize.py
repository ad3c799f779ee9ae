"""The `sessionize` command: builds `searches`, `sessions`, `clicks`, `rejects`, the audit and the manifest."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.analysis.influential_users import find_influential_users
from satisfaction_spark.core.dates import list_dates
from satisfaction_spark.core.documents.audit import AUDIT_DOCUMENT, FATES, Audit
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.tables import DateRange
from satisfaction_spark.ingest import inference
from satisfaction_spark.ingest.events import EventLog
from satisfaction_spark.ingest.forgotten import ForgottenIds
from satisfaction_spark.ingest.inference import UNDATED, DailyCounts
from satisfaction_spark.sessions import audit
from satisfaction_spark.sessions.counts import MAX_USER_SEARCHES
from satisfaction_spark.sessions.definitions import get_definitions
from satisfaction_spark.sessions.shrink_check import build_history_error, find_shrinking_dates
from satisfaction_spark.spark.session import open_persist_scope
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state import OutputState, simulated, stored
from satisfaction_spark.stages.state.increment import DateBuilder, StagedDates
from satisfaction_spark.stages.state.migration import read_audit_and_manifest
from satisfaction_spark.stages.state.rewriting import restate_dates
from satisfaction_spark.storage.manifest import DateRecord, Manifest
from satisfaction_spark.tracking.runs import Run


def sessionize(
    job: Job, inputs: Sequence[str], dates: DateRange | None = None, replace: bool = False
) -> dict[str, Any]:
    """Rebuild the tables, or only the sessions that start on `dates`, both ends included.

    Return the audit of the whole output, with that of this run's dates under the key `run`. Without `replace`, raise
    `UserError` if a stored date would be removed or shrink by `limits.shrink_share`.
    """
    if isinstance(inputs, str):  # Each of its characters, such as `/`, would be read as a path.
        raise UserError(f"inputs is the string {inputs!r}; expected a list of addresses.")
    with job.start_stage("sessionize", "Sessionizing") as run, open_persist_scope() as persist:
        state, requested_dates = read_audit_and_manifest(job), list_dates(*dates) if dates else None
        builder = DateBuilder(job, inputs, persist, ForgottenIds.read(job.out))
        is_replaceable = state is not None and audit.is_mostly_simulated(state.audit.days)
        if (
            state
            and requested_dates
            and (not is_replaceable or simulated.is_simulated_log(builder.read_log(job.settings, requested_dates)))
        ):
            staged = builder.build_increment(requested_dates, state)
        else:
            staged = builder.build_output(requested_dates)
        if state and not is_replaceable:
            _require_no_data_loss(job, inputs, staged, state.audit, replace)
        run_audit = staged.result.audit_document
        becomes_real = state and state.audit.simulated and not (staged.replaced_dates or run_audit.simulated)
        if becomes_real:
            simulated.stage_removal(job)
        new_state = _stage_results(job, staged, None if becomes_real else state)
        job.out.publish()
        if becomes_real:
            simulated.delete_models(job)
        output_audit = add_influential_users(job, restate_dates(job, new_state))
        _log_audit(run, staged.log, run_audit, dates)
        for tagged_run in (run, job.parent):
            tagged_run.set_tags({"simulated": str(output_audit.simulated)})
    return output_audit.model_copy(update={"run": run_audit}).to_dict()


def _require_no_data_loss(
    job: Job, inputs: Sequence[str], staged: StagedDates, stored_audit: Audit, replace: bool
) -> None:
    run_audit = staged.result.audit_document
    if run_audit.simulated and not stored_audit.simulated and (staged.replaced_dates or not replace):
        raise simulated.build_overwrite_error(job)
    dates = set(staged.replaced_dates or audit.list_search_dates(stored_audit)) - set(staged.profile.wrong_clock_dates)
    shrinking_dates = find_shrinking_dates(stored_audit.days, run_audit.days, dates, job.settings.limits.shrink_share)
    if shrinking_dates and not replace:
        command = ["satisfaction", "sessionize" if job.command == "sessionize" else "run"]
        command += [*(part for address in inputs for part in ("--input", address)), "--out", job.out.location]
        raise build_history_error(stored_audit.days, run_audit.days, shrinking_dates, command)


def _stage_results(job: Job, staged: StagedDates, state: OutputState | None) -> OutputState:
    """Stage `rejects`, the audit and the manifest."""
    log, result, replaced_dates = staged.log, staged.result, staged.replaced_dates
    metadata, fingerprints = result.metadata, result.fingerprints
    records = {day: DateRecord(fingerprint=fingerprint, metadata=metadata) for day, fingerprint in fingerprints.items()}
    manifest = Manifest(definitions=get_definitions(log.settings), metadata=metadata, dates=records)
    output_audit, rejects = result.audit_document, result.rejects
    if state:
        stored_audit, stored_manifest = state.audit, state.manifest
        manifest.results, manifest.outcome = stored_manifest.results, stored_manifest.outcome
        manifest.training = stored_manifest.training
        if replaced_dates is not None:
            retained_dates = stored_manifest.dates.keys() - set(replaced_dates)
            manifest.dates |= {day: stored_manifest.dates[day] for day in retained_dates}
            days = inference.drop_dates(stored_audit.days, [*replaced_dates, None]) | output_audit.days
            if UNDATED in stored_audit.days:
                rejects, days = _keep_undated_rejects(job, rejects, days)
            renamed_columns = {*log.renamed_columns, *stored_audit.renamed_columns}
            outcomes = sorted({*stored_audit.outcome_attributes, *log.settings.input.outcomes})
            settings = log.settings.override_input(outcomes=outcomes)
            output_audit = audit.build_audit(days, metadata, renamed_columns, settings)
    job.out.stage("rejects", rejects, replaced_dates and [*replaced_dates, None])
    new_state = OutputState(output_audit, manifest)
    new_state.stage_documents(job.out)
    return new_state


def _keep_undated_rejects(job: Job, rejects: DataFrame, days: DailyCounts) -> tuple[DataFrame, DailyCounts]:
    """Add the stored rejects that have no date and are not in this input, which no dated run could restore."""
    stored_rows, input_rows = (rows.where(F.col("date").isNull()) for rows in (job.out.read("rejects"), rejects))
    is_same_row = (stored_rows["reason"] == input_rows["reason"]) & stored_rows["raw"].eqNullSafe(input_rows["raw"])
    retained_rows = stored_rows.join(input_rows, is_same_row, "left_anti")
    undated_counts = {fact: dict(days.get(UNDATED, {}).get(fact, {})) for fact in ("fate", "input")}
    for reason, row_count in retained_rows.groupBy("reason").count().collect():
        for fact, key in (("fate", f"rejected:{reason}"), ("input", "rows")):
            undated_counts[fact][key] = undated_counts[fact].get(key, 0) + row_count
    return rejects.unionByName(retained_rows, allowMissingColumns=True), days | {UNDATED: undated_counts}


def add_influential_users(job: Job, output_audit: Audit) -> Audit:
    """Publish the audit with `influential_users`. Read the window only if its largest user could shift the rate."""
    window_days = {
        str(day): output_audit.days[str(day)] for day in audit.list_window_dates(output_audit, job.settings.window)
    }
    counts, min_shift = inference.sum_fact(window_days, "count"), job.settings.audit.influential_user_shift
    users = []
    if counts["searches"] and counts[MAX_USER_SEARCHES] >= min_shift / 2 * counts["searches"]:
        users = find_influential_users(stored.read_searches(job).select_covered().searches, min_shift)
    if users:
        output_audit = output_audit.model_copy(update={"influential_users": users})
        job.out.stage_document(AUDIT_DOCUMENT, output_audit)
        job.out.publish()
    return output_audit


def _log_audit(run: Run, log: EventLog, run_audit: Audit, dates: DateRange | None) -> None:
    run.log_params({"format": log.settings.input.format, "dates": dates, **log.settings.sessions.model_dump()})
    run.log_metrics(run_audit.model_dump(include={"input_rows", *FATES, "sessions", "searches", "clicks"}))
    read_dates = [day for day in run_audit.days if day != UNDATED]
    run.log_dataset("events", {"dates": read_dates[:1] + read_dates[-1:], "num_rows": run_audit.input_rows}, "input")
