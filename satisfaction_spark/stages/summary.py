"""Prints the audit, model and MLflow summaries that the notebooks and the commands share."""

from collections.abc import Mapping
from typing import Any

from satisfaction_spark.core.dates import format_dates
from satisfaction_spark.core.documents.audit import Audit
from satisfaction_spark.core.documents.models import Evaluation
from satisfaction_spark.report import formatting
from satisfaction_spark.sessions.audit import list_search_dates
from satisfaction_spark.stages.job import Job, ProgressReporter

_NOTABLE_USER_SEARCHES = 100  # In a small log most users shift the rate. The audit has no such minimum.


def show_audit(progress: ProgressReporter, audit: Audit | Mapping[str, Any]) -> None:
    """Print the counts of the run that returned `audit`, and the notices about the whole output."""
    audit = Audit.model_validate(audit)
    run_audit = audit.run or audit
    counts, labels = run_audit.fate_counts, formatting.ROW_STATUS_LABELS
    breakdown = ", ".join(f"{count:,} {labels[status][0].lower()}" for status, count in counts.items() if count)
    progress.print_line(f"\nRows: {run_audit.input_rows:,}" + f" ({breakdown})" * bool(breakdown))
    progress.print_line(
        f"Sessions: {run_audit.sessions:,}, searches: {run_audit.searches:,}, clicks: {run_audit.clicks:,}"
    )
    built_dates, stored_dates = list_search_dates(run_audit), list_search_dates(audit)
    progress.print_line(f"Dates built: {format_dates(built_dates) or 'none'}")
    if stored_dates != built_dates:
        progress.print_line(f"Dates stored: {format_dates(stored_dates)}")
    for reason, row_count in run_audit.rejected_by_reason.items():
        percentage = formatting.format_percent(row_count / run_audit.input_rows)
        progress.print_note(f"Rejected {row_count:,} ({percentage} of the rows): {reason}.")
    for column, value_count in run_audit.unreadable_values.items():
        progress.print_note(
            f"Unreadable values of {column}: {value_count:,}. Their rows are kept, with {column} unknown."
        )
    for notice in formatting.list_log_notices(audit):
        progress.print_note(notice)
    for user in audit.influential_users:
        if user.searches >= _NOTABLE_USER_SEARCHES:
            progress.print_note(formatting.describe_influential_user(user))
    if audit.simulated:
        progress.print_note("The log is simulated, and so is every figure from it.")


def show_models(progress: ProgressReporter, models: Mapping[str, Evaluation | Mapping[str, Any]]) -> None:
    if models:
        progress.print_line("\nModels, on held-out data", "bold")
    for name in models:
        evaluation = Evaluation.model_validate(models[name])
        measure = formatting.MEASURE_LABELS[evaluation.measure]
        progress.print_line(f" {name}: {measure} {formatting.format_estimate(evaluation)}")
        for baseline, estimate in evaluation.baselines.items():
            baseline_label = formatting.humanize_name(baseline)
            progress.print_line(f"   {baseline_label}: {formatting.format_estimate(estimate)}", "dim")
        if evaluation.published != "model":
            published_label = formatting.humanize_name(evaluation.published)
            progress.print_note(f" The model is not better, so the {published_label} is published.")


def show_runs(job: Job) -> None:
    job.progress.print_line(f"Runs:   {job.parent.tracker.view_instructions}")
