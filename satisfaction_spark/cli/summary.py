"""Prints the summary at the end of a command."""

import polars as pl

from satisfaction_spark.core.documents.comparison import Comparison
from satisfaction_spark.core.documents.mining import Outcome
from satisfaction_spark.core.documents.performance import PerformanceDocument
from satisfaction_spark.core.documents.rankers import RankersDocument
from satisfaction_spark.report.findings import Findings, format_differences, format_overall_metrics
from satisfaction_spark.report.formatting import NO_FAILURE_NOTICES, describe_evidence, format_change, format_percent
from satisfaction_spark.report.rows import GroupRow, RescueRow
from satisfaction_spark.stages.forget import ForgetResult
from satisfaction_spark.stages.job import Job, ProgressReporter
from satisfaction_spark.stages.summary import show_audit, show_models, show_runs

_MAX_ROWS = 5


def show_metrics(progress: ProgressReporter, metrics: pl.DataFrame) -> None:
    overall_metrics = format_overall_metrics(metrics)
    if rows := [[metric.title, metric.value, metric.interval] for metric in overall_metrics if metric.is_known]:
        progress.print_table("Headline rates", ["", "value", "95% interval"], rows)


def show_groups(progress: ProgressReporter, groups: pl.DataFrame, outcome: Outcome) -> None:
    if outcome in NO_FAILURE_NOTICES:
        progress.print_line(f"\n{NO_FAILURE_NOTICES[outcome]}")
    rows = []
    for group in GroupRow.parse_rows(groups.sort("rank").head(_MAX_ROWS)):
        name, rate = f"{group.rank}. {' & '.join(group.conditions)}", format_percent(group.failure_rate)
        rows.append([name, f"{group.searches:,}", rate, f"{group.excess_failures:,.0f}"])
    if rows:
        columns = ("no results", "excess") if outcome == "no_results" else ("failing", "excess failures")
        progress.print_table("Fix first", ["", "searches", *columns], rows)
    elif outcome == "no_results":
        progress.print_line("No group has clearly more searches with no results than the rest.")
    elif outcome != "unknown":
        progress.print_line("\nNo group of searches was found to fail clearly more than the rest.")


def show_rescues(progress: ProgressReporter, rescues: pl.DataFrame) -> None:
    top_rescues = RescueRow.parse_rows(rescues.filter("is_showable", rank=1).head(_MAX_ROWS))
    if rows := [[f"{row.query} → {row.rewrite}", f"{row.failures:,}", describe_evidence(row)] for row in top_rescues]:
        progress.print_table("Rescues", ["", "failures", "evidence"], rows)


def show_comparison(progress: ProgressReporter, comparison: Comparison) -> None:
    rows = [[row.title, row.first, row.second, row.change, row.interval] for row in format_differences(comparison)]
    title = " against ".join(reversed(comparison.sides))
    progress.print_table(title, ["", "first", "second", "change", "95% interval"], rows)
    for warning in comparison.warnings:
        progress.print_note(warning)
    rows = [
        [" & ".join(row.conditions) or "everything else", *map(format_change, (row.quality, row.mix))]
        for row in comparison.explanations
    ]
    if len(rows) > 1:
        total = ["in all", format_change(comparison.quality), format_change(comparison.mix)]
        progress.print_table("What moved the failure rate", ["", "quality", "traffic mix"], [*rows, total])
    elif rows:
        progress.print_line("\nNo group changed clearly more than the rest.")


def show_missing_inputs(job: Job, document: PerformanceDocument | RankersDocument, file_name: str) -> None:
    for advice in document.missing.values():
        job.progress.print_note(advice)
    job.progress.print_line(f"See {job.out.get_address(file_name)}, or run `satisfaction report`.")


def show_forgotten(progress: ProgressReporter, result: ForgetResult) -> None:
    progress.print_line(f"\nSearches removed: {result.search_count:,}. Later runs exclude the user's rows.")
    if not result.search_count:
        progress.print_note("No stored search has that id. If you expected some, check its spelling and case.")
    if result.deleted_outputs:
        progress.print_note(f"Deleted and not recomputed: {', '.join(result.deleted_outputs)}.")
    progress.print_line("\nNot reached by this command:", "bold")
    progress.print_line(" The input log, label files, and any copy of a table, sheet, export or report outside --out.")
    progress.print_line(" Backups, and earlier versions that a table format or an object store retains.")
    for name, versions in result.model_versions.items():
        progress.print_line(f" The model {name}, version {', '.join(versions) or 'unknown'}.")
    if result.model_versions:
        progress.print_line(" They may have been trained on the user. Run `train`, then delete them in MLflow.")


def show_findings(job: Job, findings: Findings) -> None:
    show_audit(job.progress, findings.audit)
    if findings.metrics is not None:
        show_metrics(job.progress, findings.metrics)
    if findings.groups is not None and findings.mining:
        show_groups(job.progress, findings.groups, findings.mining.outcome)
    if findings.rescues is not None:
        show_rescues(job.progress, findings.rescues)
    show_models(job.progress, findings.models)
    job.progress.print_line(f"\nReport: {job.out.get_address('report.html')}")
    show_runs(job)
