"""The `performance` command: writes the table `queries` and `performance.json`."""

from satisfaction_spark.analysis.queries.performance import measure_queries
from satisfaction_spark.core.documents.performance import PerformanceDocument
from satisfaction_spark.spark.session import open_persist_scope
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state.lineage import stage_lineage
from satisfaction_spark.stages.state.stored import read_searches
from satisfaction_spark.tracking.runs import Run


def performance(job: Job) -> PerformanceDocument:
    """Return the document, whose `missing` field names the input or setting that each omitted section requires."""
    stored = read_searches(job)
    stage = job.start_stage("performance", "Measuring queries", stored.is_simulated)
    with stage as run, open_persist_scope() as persist:
        queries, document = measure_queries(stored.select_covered(), stored.window_dates, stored.audit, persist)
        job.out.stage_local_table("queries", queries)
        job.out.stage_document("performance.json", document)
        stage_lineage(job, stored, "performance")
        job.out.publish()
        _log_performance(run, document)
    return document


def _log_performance(run: Run, document: PerformanceDocument) -> None:
    metrics = {f"spearman_{name}": result.value for name, result in document.correlations.items()}
    if regression := document.regression:
        metrics |= {f"{name}_r2": getattr(regression, name).value for name in ("model", "baseline", "lead")}
        run.log_params({"target": regression.target, "observed_until": regression.observed_until})
    mean_ndcg = document.judged.mean_ndcg if document.judged else None
    run.log_metrics({**metrics, "queries": document.queries, "ndcg": mean_ndcg})
