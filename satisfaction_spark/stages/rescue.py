"""The `rescue` command: writes the table `rescues`, and `no_answers.json` on searches with few or no results."""

import polars as pl

from satisfaction_spark.analysis.rescues.pipeline import find_rescues
from satisfaction_spark.core.documents.no_answers import NO_ANSWERS_DOCUMENT
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state import predictions
from satisfaction_spark.stages.state.lineage import stage_lineage
from satisfaction_spark.stages.state.stored import read_searches


def rescue(job: Job) -> pl.DataFrame:
    stored = read_searches(job)
    with job.start_stage("rescue", "Finding rescues", stored.is_simulated) as run:
        coverage = stored.select_covered()
        choice = predictions.choose_outcome(job, stored, coverage, use_stored_outcome=True)
        result = find_rescues(coverage.replace_searches(choice.set_failed_column(stored, coverage.searches)))
        job.out.stage_local_table("rescues", result.rescues)
        job.out.stage_document(NO_ANSWERS_DOCUMENT, result.description.model_copy(update={"outcome": choice.outcome}))
        stage_lineage(job, stored, "rescue", upstream=choice.upstream, outcome=choice.outcome)
        job.out.publish()
        evidence_counts = result.rescues.filter(rank=1)["evidence"].value_counts()
        run.log_params(job.settings.rescue.model_dump() | job.settings.no_answer.model_dump())
        run.log_metrics({f"queries_{evidence}": count for evidence, count in evidence_counts.rows()})
    return result.rescues
