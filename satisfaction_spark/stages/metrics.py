"""The `metrics` command: writes the table `metrics`, with each rate overall and by dimension."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from satisfaction_spark.analysis.coverage import Coverage, select_earlier_searches
from satisfaction_spark.analysis.metrics import rates
from satisfaction_spark.core.release import RELEASE
from satisfaction_spark.core.tables import METRIC_DAYS
from satisfaction_spark.report.formatting import describe_window
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state import predictions
from satisfaction_spark.stages.state.lineage import find_stale_dates, stage_lineage
from satisfaction_spark.stages.state.results import ENGINE_KEYS
from satisfaction_spark.stages.state.stored import StoredSearches, read_searches
from satisfaction_spark.storage.manifest import compute_digest


def metrics(job: Job) -> pl.DataFrame:
    """Rates by date cover every stored date, and the others cover the window."""
    stored = read_searches(job)
    with job.start_stage("metrics", "Measuring", stored.is_simulated) as run:
        coverage, tasks = stored.select_covered(), predictions.list_predicted_tasks(job, stored)
        searches = predictions.add_predictions(stored, coverage.searches, tasks, stored.window_dates)
        sums = rates.sum_all_slices(coverage.replace_searches(searches))
        date_sums = _update_date_sums(job, stored, coverage, tasks, sums.filter(dimension="date"))
        rows = rates.estimate_metrics(pl.concat([sums.filter(pl.col("dimension") != "date"), date_sums]))
        outcome = predictions.choose_outcome(job, stored, coverage).outcome
        headline_metric = "predicted_dissatisfaction" if outcome == "model" else "failure_rate"
        rows = rows.with_columns(is_headline=pl.col("metric") == headline_metric)
        job.out.stage_local_table("metrics", rows)
        arguments: dict[str, object] = {"other_engines": predictions.report_other_engines(job, stored, coverage)}
        if stored.window_dates != stored.dates:
            arguments["window_start"] = str(stored.window_dates[0])
            job.progress.print_note(describe_window(stored.window_dates[0]))
        upstream = [f"scores/{task}" for task in tasks]
        stage_lineage(job, stored, "metrics", upstream=upstream, outcome=outcome, arguments=arguments)
        job.out.publish()
        run.log_metrics(dict(rows.filter(dimension=rates.OVERALL).select("metric", "estimate").rows()))
    return rows


def _update_date_sums(
    job: Job, stored: StoredSearches, coverage: Coverage, tasks: Sequence[str], window_sums: pl.DataFrame
) -> pl.DataFrame:
    """Stage and return the sums of every date. A date before the window is read only if its inputs have changed."""
    score_lineages = [stored.manifest.results[f"scores/{task}"] for task in tasks]
    earlier_dates, parts = set(stored.dates) - set(stored.window_dates), [window_sums]
    engine_settings = stored.settings.select_values(ENGINE_KEYS) if "engine" in coverage.searches.columns else None

    def digest_inputs(day: date) -> str:
        engines = engine_settings and (engine_settings, coverage.own_engines, day in earlier_dates)
        scores = {task: lineage.date_digests.get(day) for task, lineage in zip(tasks, score_lineages, strict=True)}
        return compute_digest([RELEASE, stored.digest_date(day), engines, coverage.is_mostly_untracked, scores])

    date_digests = {day: digest_inputs(day) for day in stored.dates}
    if stale_dates := sorted(earlier_dates.intersection(find_stale_dates(job, stored, METRIC_DAYS, date_digests))):
        searches = select_earlier_searches(stored.read_dates(stale_dates), coverage)
        parts.append(rates.sum_date_slices(predictions.add_predictions(stored, searches, tasks, stale_dates)))
    if current_dates := earlier_dates - set(stale_dates):
        parts.append(job.out.read_local_table(METRIC_DAYS).filter(pl.col("value").is_in(list(map(str, current_dates)))))
    date_sums = pl.concat(parts).sort("value", "metric")
    job.out.stage_local_table(METRIC_DAYS, date_sums)
    stage_lineage(job, stored, METRIC_DAYS, [METRIC_DAYS], "metrics", date_digests=date_digests)
    return date_sums
