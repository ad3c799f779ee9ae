"""The `run` command: sessionizes, and then runs every later stage whose result is out of date."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

from pydantic import TypeAdapter
from pyspark.sql import DataFrame

from satisfaction_spark.analysis.comparison.comparison import ComparisonSpec
from satisfaction_spark.core.documents.audit import Audit
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.tables import DateRange
from satisfaction_spark.report.findings import Findings
from satisfaction_spark.stages.compare import compare
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.metrics import metrics
from satisfaction_spark.stages.mine import mine
from satisfaction_spark.stages.performance import performance
from satisfaction_spark.stages.rank import rank
from satisfaction_spark.stages.report import report
from satisfaction_spark.stages.rescue import rescue
from satisfaction_spark.stages.score import score
from satisfaction_spark.stages.sessionize import sessionize
from satisfaction_spark.stages.state.lineage import is_up_to_date
from satisfaction_spark.stages.state.stored import digest_rows, load_labels, read_searches
from satisfaction_spark.stages.state.training_schedule import list_due_tasks
from satisfaction_spark.stages.switching import switching
from satisfaction_spark.stages.train import train


def run(
    job: Job,
    inputs: Sequence[str],
    labels: str | None = None,
    tasks: Sequence[str] | None = None,
    dates: DateRange | None = None,
    spec: ComparisonSpec | None = None,
    replace: bool = False,
) -> Findings:
    """With `dates`, this is the nightly run, which trains only `tasks` or else the tasks that are due."""
    label_rows = load_labels(job, labels, job.settings, job.cache.persist)  # First, so that invalid labels fail early.
    run_audit = sessionize(job, inputs, dates, replace)
    if tasks or not dates:
        train(job, label_rows, tasks)
    elif due_tasks := list_due_tasks(read_searches(job), label_rows, dates[1]):
        train(job, label_rows, due_tasks)
    score(job)
    _update_analyses(job, label_rows)
    _update_comparison(job, spec)
    return dataclasses.replace(report(job), audit=Audit.model_validate(run_audit))


def _update_analyses(job: Job, labels: DataFrame | None) -> None:
    """Query measures precede mining, which uses them, and the fix list precedes the ranker for one of its groups."""
    stages: dict[str, Callable[[Job], object]] = {
        "metrics": metrics,
        "performance": performance,
        "mine": mine,
        "rescue": rescue,
        "rank": rank,
        "switching": partial(switching, labels=labels),
    }
    arguments = {"rank": {"group": None}, "switching": {"labels": None if labels is None else digest_rows(labels)}}
    current_names = []
    for name, stage in stages.items():
        if is_up_to_date(job, read_searches(job), name, arguments.get(name, {})):
            current_names.append(name)
        else:
            stage(job)
    if current_names:
        job.progress.print_line(f"Up to date: {', '.join(current_names)}.", "dim")


def _update_comparison(job: Job, spec: ComparisonSpec | None) -> None:
    """Compare by `spec`, or else repeat the stored comparison if it is out of date."""
    stored = read_searches(job)
    if spec:
        compare(job, spec)
    elif (lineage := stored.manifest.results.get("compare")) and not is_up_to_date(job, stored, "compare", {}):
        try:
            compare(job, TypeAdapter(ComparisonSpec).validate_python(lineage.arguments))
        except UserError as error:
            job.progress.print_note(f"Cannot repeat the stored comparison: {error}")
