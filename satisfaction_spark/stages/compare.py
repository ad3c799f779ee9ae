"""The `compare` command: writes `comparison.json`, the differences between two periods or arms, with explanations."""

from pydantic import TypeAdapter

from satisfaction_spark.analysis.comparison.comparison import (
    OUTCOME_COLUMN,
    ComparisonSpec,
    compute_comparison,
    resolve_periods,
)
from satisfaction_spark.core.documents.comparison import COMPARISON_DOCUMENT, Comparison, Explanation, MetricDifference
from satisfaction_spark.sessions.outcomes import mask_untracked_failures
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state import predictions
from satisfaction_spark.stages.state.lineage import stage_lineage
from satisfaction_spark.stages.state.stored import read_searches


def compare(job: Job, spec: ComparisonSpec) -> Comparison:
    stored = read_searches(job)
    with job.start_stage("compare", "Comparing", stored.is_simulated) as run:
        periods = resolve_periods(spec, lambda: {day: stored.count_searches([day]) for day in stored.dates})
        dates = periods.select_dates(stored.dates) if periods else stored.window_dates
        coverage = stored.select_covered(dates, spec.is_by_engine)
        choice = predictions.choose_outcome(job, stored, coverage, use_stored_outcome=True)
        tasks = predictions.list_predicted_tasks(job, stored)
        searches = predictions.add_predictions(stored, coverage.searches.pipe(mask_untracked_failures), tasks, dates)
        versions = {day: record.sessionizer_version for day, record in stored.manifest.dates.items()}
        searches = searches.with_columns(choice.build_failed_column().alias(OUTCOME_COLUMN))
        result = compute_comparison(searches, spec, periods, stored.settings, versions)
        comparison = Comparison(
            sides=result.sides,
            outcome=choice.outcome,
            warnings=result.warnings,
            mix=float(result.explanations["mix"].sum()),
            quality=float(result.explanations["quality"].sum()),
            differences=MetricDifference.parse_rows(result.differences),
            explanations=Explanation.parse_rows(result.explanations),
        )
        job.out.stage_document(COMPARISON_DOCUMENT, comparison)
        arguments = TypeAdapter(ComparisonSpec).dump_python(spec, mode="json")
        upstream = [f"scores/{task}" for task in tasks]
        stage_lineage(job, stored, "compare", upstream=upstream, outcome=choice.outcome, arguments=arguments)
        job.out.publish()
        run.log_params({"first": result.sides[0], "second": result.sides[1]})
        run.log_metrics({f"{row.metric}_difference": row.difference for row in comparison.differences})
    return comparison
