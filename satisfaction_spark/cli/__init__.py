"""Defines the `satisfaction` command, which imports Spark and MLflow only after validating arguments and config."""

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from satisfaction_spark.cli import options
from satisfaction_spark.cli.terminal import strip_control_characters
from satisfaction_spark.core.documents.mining import MINING_DOCUMENT, Mining
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import load_settings
from satisfaction_spark.spark.databricks import is_on_databricks

if TYPE_CHECKING:
    from satisfaction_spark.stages.job import Job

app = typer.Typer(
    description="Find where search fails its users, how badly, and what to fix first.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_DEMO_TASKS = "search_failure,no_answer,query_satisfaction,good_abandonment,switch"


def _open_job(
    command: str, out: str, config: str | None, log_format: str | None = None, data: Sequence[str] | None = None
) -> AbstractContextManager["Job"]:
    """`data` lists the locations that determine the amount of work, or is None if they are unknown."""
    settings = load_settings(config)
    for name in (*settings.labels.thresholds, *settings.training.families):
        options.parse_tasks(name)
    try:
        from satisfaction_spark.cli.job import open_job
        from satisfaction_spark.spark.local_session import is_small_data
    except ModuleNotFoundError as error:
        if error.name not in ("pyspark", "py4j"):
            raise
        message = 'PySpark is not installed. Install this package with its extra: pip install ".[spark]".'
        raise UserError(message) from error
    settings = settings.override_input(format=log_format) if log_format else settings
    return open_job(out, settings, command, has_small_data=data is not None and is_small_data(data))


@app.command()
def run(
    inputs: options.Inputs,
    out: options.Out = "out",
    log_format: options.LogFormat = None,
    labels: options.Labels = None,
    tasks: options.Tasks = None,
    first_date: options.FirstDate = None,
    last_date: options.LastDate = None,
    replace: options.Replace = False,
    config: options.Config = None,
) -> None:
    """Run the main job: sessionize, train, score, measure, mine, rescue and report."""
    task_names, dates = options.parse_tasks(tasks), options.parse_date_bounds(first_date, last_date)
    with _open_job("run", out, config, log_format, data=[out, *inputs]) as job:
        from satisfaction_spark.cli import summary
        from satisfaction_spark.stages import run

        summary.show_findings(job, run.run(job, inputs, labels, task_names, dates, replace=replace))


@app.command()
def demo(out: options.Out = "out", tasks: options.Tasks = _DEMO_TASKS, config: options.Config = None) -> None:
    """Simulate a small log with injected faults, then run the main job on it."""
    task_names = options.parse_tasks(tasks)
    with _open_job("demo", out, config, data=[]) as job:
        from satisfaction_spark.cli import summary
        from satisfaction_spark.stages import demo

        summary.show_findings(job, demo.demo(job, task_names))


@app.command()
def sessionize(
    inputs: options.Inputs,
    out: options.Out = "out",
    log_format: options.LogFormat = None,
    first_date: options.FirstDate = None,
    last_date: options.LastDate = None,
    replace: options.Replace = False,
    config: options.Config = None,
) -> None:
    """Turn a log into searches, sessions, clicks, rejects and an audit."""
    dates = options.parse_date_bounds(first_date, last_date)
    with _open_job("sessionize", out, config, log_format) as job:
        from satisfaction_spark.stages import sessionize, summary

        summary.show_audit(job.progress, sessionize.sessionize(job, inputs, dates, replace))


@app.command()
def metrics(out: options.Out = "out", config: options.Config = None) -> None:
    """Measure the headline rates: overall, by day and by attribute."""
    with _open_job("metrics", out, config) as job:
        from satisfaction_spark.cli import summary
        from satisfaction_spark.stages import metrics

        summary.show_metrics(job.progress, metrics.metrics(job))


@app.command()
def mine(out: options.Out = "out", config: options.Config = None) -> None:
    """Find the groups of searches that fail more than they should."""
    with _open_job("mine", out, config) as job:
        from satisfaction_spark.cli import summary
        from satisfaction_spark.stages import mine

        groups = mine.mine(job)
        if mining := job.out.read_document(MINING_DOCUMENT, Mining):
            summary.show_groups(job.progress, groups, mining.outcome)


@app.command()
def rescue(out: options.Out = "out", config: options.Config = None) -> None:
    """Describe the searches with no results, and rank rewrites for each failing query."""
    with _open_job("rescue", out, config) as job:
        from satisfaction_spark.cli import summary
        from satisfaction_spark.stages import rescue

        summary.show_rescues(job.progress, rescue.rescue(job))
        job.progress.print_line(f"The table: {job.out.get_address('rescues')}")


@app.command()
def compare(
    out: options.Out = "out",
    before: options.DateRange = None,
    after: options.DateRange = None,
    by: Annotated[str | None, typer.Option(help="An attribute, such as an experiment's arm.")] = None,
    values: Annotated[str | None, typer.Option(metavar="A,B", help="Its two values, the control first.")] = None,
    split: Annotated[float, typer.Option(min=0.001, max=0.999, help="The second value's share of users.")] = 0.5,
    config: options.Config = None,
) -> None:
    """Compare two ranges of dates, or two arms, and explain the change. By default, the last two weeks."""
    date_ranges = options.parse_date_range(before), options.parse_date_range(after)
    value_pair = options.parse_value_pair(values)
    with _open_job("compare", out, config) as job:
        from satisfaction_spark.analysis.comparison.comparison import ComparisonSpec
        from satisfaction_spark.cli import summary
        from satisfaction_spark.stages import compare

        spec = ComparisonSpec(*date_ranges, by, value_pair, split)
        summary.show_comparison(job.progress, compare.compare(job, spec))
        job.progress.print_line("\nRun `satisfaction report` to add this to the report.")


@app.command()
def performance(out: options.Out = "out", config: options.Config = None) -> None:
    """Measure how hard each query is and how well it is served: from behaviour, documents and judgments."""
    with _open_job("performance", out, config) as job:
        from satisfaction_spark.cli import summary
        from satisfaction_spark.stages import performance

        summary.show_missing_inputs(job, performance.performance(job), "performance.json")


@app.command()
def rank(out: options.Out = "out", group: options.Group = None, config: options.Config = None) -> None:
    """Derive judgments from clicks, and test a ranker for one group of the fix list against a general one."""
    with _open_job("rank", out, config) as job:
        from satisfaction_spark.cli import summary
        from satisfaction_spark.stages import rank

        summary.show_missing_inputs(job, rank.rank(job, group), "rankers.json")


@app.command()
def export(
    to: Annotated[Literal["quepid", "workbench", "synonyms"], typer.Option(case_sensitive=False, help="The format.")],
    out: options.Out = "out",
    group: options.Group = None,
    config: options.Config = None,
) -> None:
    """Write queries and judgments for Quepid or the Search Relevance Workbench, or rescues as synonyms."""
    with _open_job("export", out, config) as job:
        from satisfaction_spark.stages import export

        for address in export.export(job, to, group):
            job.progress.print_line(address)


@app.command()
def switching(out: options.Out = "out", labels: options.Labels = None, config: options.Config = None) -> None:
    """Describe switching between engines and between devices."""
    with _open_job("switching", out, config) as job:
        from satisfaction_spark.stages import switching

        if switching.switching(job, labels):
            job.progress.print_line(f"See {job.out.get_address('switching.json')}, or run `satisfaction report`.")
        else:
            job.progress.print_line("The log has no switches or device pairs. Log `engine`, `device` and `account_id`.")


@app.command()
def train(
    out: options.Out = "out",
    labels: options.Labels = None,
    tasks: options.Tasks = None,
    ablation: Annotated[bool, typer.Option("--ablation", help="Also evaluate without each feature family.")] = False,
    config: options.Config = None,
) -> None:
    """Train, evaluate and register a model for each task."""
    task_names = options.parse_tasks(tasks)
    with _open_job("train", out, config) as job:
        from satisfaction_spark.stages import summary, train

        summary.show_models(job.progress, train.train(job, labels, task_names, ablation, must_train=True))
        summary.show_runs(job)


@app.command()
def score(out: options.Out = "out", tasks: options.Tasks = None, config: options.Config = None) -> None:
    """Score every search, click or session with each task's champion model."""
    task_names = options.parse_tasks(tasks)
    with _open_job("score", out, config) as job:
        from satisfaction_spark.stages import score

        for name in score.score(job, task_names, must_score=True):
            job.progress.print_line(job.out.get_address(f"scores/{name}"))


@app.command()
def report(out: options.Out = "out", config: options.Config = None) -> None:
    """Write one self-contained HTML page from the stored results."""
    with _open_job("report", out, config) as job:
        from satisfaction_spark.stages import report

        report.report(job)
        job.progress.print_line(f"Report: {job.out.get_address('report.html')}")


@app.command()
def sample(
    out: options.Out = "out",
    sessions: Annotated[int, typer.Option(min=1, max=50_000, help="How many sessions.")] = 200,
    tasks: options.Tasks = None,
    seed: options.Seed = 0,
    config: options.Config = None,
) -> None:
    """Write a sheet of sessions for a person to rate."""
    task_names = options.parse_tasks(tasks)
    with _open_job("sample", out, config) as job:
        from satisfaction_spark.stages import sample

        sheet_address = sample.sample(job, sessions, task_names, seed)
        job.progress.print_line(f"Fill in the column `label` of {sheet_address}, then pass the file to --labels.")


@app.command()
def forget(
    out: options.Out = "out",
    users: options.Users = None,
    accounts: options.Accounts = None,
    config: options.Config = None,
) -> None:
    """Remove a person from everything under --out, and keep them out of later runs."""
    with _open_job("forget", out, config) as job:
        from satisfaction_spark.cli import summary
        from satisfaction_spark.stages import forget

        summary.show_forgotten(job.progress, forget.forget(job, users or (), accounts or ()))


@app.command()
def simulate(
    out: options.Out = "out",
    users: Annotated[int, typer.Option(min=1, help="Each makes about 30 events in 28 days.")] = 3_000,
    days: Annotated[int, typer.Option(min=1, max=3_650)] = 28,
    seed: options.Seed = 0,
    raters: Annotated[int, typer.Option(min=0, help="How many users also give labels.")] = 250,
    faults: Annotated[bool, typer.Option(help="Whether to inject groups that fail.")] = True,
    habits: Annotated[bool, typer.Option(help="Whether users differ in how they switch engines.")] = True,
    regression: Annotated[bool, typer.Option(help="Whether one category starts to fail in the last week.")] = False,
    config: options.Config = None,
) -> None:
    """Write a simulated log, with labels and the hidden truth."""
    with _open_job("simulate", out, config) as job:
        from satisfaction_spark.simulation.population import SimulationConfig
        from satisfaction_spark.stages import simulate

        simulation = SimulationConfig(
            users, days, seed, has_faults=faults, has_habits=habits, rater_count=raters, has_regression=regression
        )
        simulate.simulate(job, simulation)
        events_address, labels_address = job.out.get_address("events"), job.out.get_address("labels")
        job.progress.print_line(f"Use them with: --input {events_address} --labels {labels_address}")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Return on success, because Databricks treats any exit from a wheel's entry point as a failure."""
    try:
        app(arguments, prog_name="satisfaction")
    except SystemExit as system_exit:
        if system_exit.code:
            raise
    except (UserError, OSError) as error:
        if os.environ.get("SATISFACTION_DEBUG") or is_on_databricks():
            raise
        sys.exit(f"Error: {strip_control_characters(error)}")
