"""The `mine` command: writes the table `groups`, and `mining.json` with the statistics of the mining run."""

import polars as pl

from satisfaction_spark.analysis.groups.mining import find_groups
from satisfaction_spark.core.documents.mining import MINING_DOCUMENT, Mining
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state import predictions
from satisfaction_spark.stages.state.conditions import add_query_measures
from satisfaction_spark.stages.state.lineage import stage_lineage
from satisfaction_spark.stages.state.stored import read_searches
from satisfaction_spark.storage.manifest import compute_digest
from satisfaction_spark.tracking.runs import OUTPUT_TAG

GROUPS_ARTIFACT = "groups.json"


def mine(job: Job) -> pl.DataFrame:
    stored = read_searches(job)
    with job.start_stage("mine", "Mining", stored.is_simulated) as run:
        coverage = stored.select_covered()
        choice = predictions.choose_outcome(job, stored, coverage)
        predictions.report_other_engines(job, stored, coverage)
        searches = choice.set_failed_column(stored, coverage.select_minable_searches())
        searches, upstream = add_query_measures(job, stored, searches)
        result = find_groups(coverage, searches, has_custom_outcome=choice.outcome == "model")
        statistics = {
            "searches": result.search_count,
            "candidates": result.candidate_count,
            "miss_chance": result.miss_probability,
        }
        attributes = result.attributes
        provenance = {"later_from": result.validation_start, "left_out": attributes.excluded, "edges": attributes.edges}
        job.out.stage_local_table("groups", result.groups)
        document = Mining.model_validate({"outcome": choice.outcome, **statistics, **provenance})
        job.out.stage_document(MINING_DOCUMENT, document)
        stage_lineage(job, stored, "mine", upstream=[*upstream, *choice.upstream], outcome=choice.outcome)
        job.out.publish()
        for name, reason in attributes.excluded.items():
            job.progress.print_note(f"The attribute {name} is excluded: {reason}.")
        run.set_tags({OUTPUT_TAG: compute_digest(job.out.location)})
        run.log_params(job.settings.mining.model_dump(exclude={"categories"}) | {"outcome": choice.outcome})
        run.log_metrics(statistics | {"groups": len(result.groups)})
        flat_groups = result.groups.drop("trend").with_columns(
            pl.col("conditions", "refinement").list.join(" & "), pl.col("examples").list.head(5).list.join("; ")
        )
        run.log_table(GROUPS_ARTIFACT, flat_groups.to_dict(as_series=False))
    return result.groups
