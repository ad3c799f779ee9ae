"""The `report` command: writes `report.html` from the stored results that are current."""

from itertools import pairwise

from satisfaction_spark.core.documents import Document
from satisfaction_spark.core.documents.audit import AUDIT_DOCUMENT
from satisfaction_spark.core.documents.comparison import Comparison
from satisfaction_spark.core.documents.mining import Mining
from satisfaction_spark.core.documents.models import Evaluation
from satisfaction_spark.core.documents.no_answers import NoAnswers
from satisfaction_spark.core.documents.performance import PerformanceDocument
from satisfaction_spark.core.documents.rankers import RankersDocument
from satisfaction_spark.core.documents.switching import SwitchingDocument
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.report.findings import Findings, OutOfDateResult
from satisfaction_spark.report.page import render_report
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state.lineage import explain_out_of_date, find_champion_if_reachable, stage_lineage
from satisfaction_spark.stages.state.results import REPORT_DOCUMENT, RESULT_OUTPUTS
from satisfaction_spark.stages.state.stored import StoredSearches, read_evaluations, read_models_document, read_searches
from satisfaction_spark.storage.manifest import CommandArguments


def report(job: Job) -> Findings:
    if not job.out.exists(AUDIT_DOCUMENT):
        raise UserError(f"{job.out.location} has no results. Run `satisfaction run` or `sessionize` with this --out.")
    with job.start_step("Writing the report"):
        stored = read_searches(job)
        current_names, stale_results = _partition_results(job, stored)
        findings = _read_findings(job, stored, current_names, stale_results)
        job.out.stage_bytes(REPORT_DOCUMENT, render_report(findings).encode())
        stage_lineage(job, stored, "report", [REPORT_DOCUMENT], upstream=current_names)
        job.out.publish()
    for result in findings.out_of_date:
        job.progress.print_note(
            f"Out of date, and excluded: {result.name} ({result.reason}). Run `satisfaction {result.command}`."
        )
    return findings


def _partition_results(job: Job, stored: StoredSearches) -> tuple[list[str], list[OutOfDateResult]]:
    """Return the current results that the report shows, and the stored results and exports that are out of date."""
    lineages = stored.manifest.results
    names = [name for name, outputs in RESULT_OUTPUTS.items() if any(map(job.out.exists, outputs))]
    current_names, stale_results = [], []
    for name in [*names, *(name for name in lineages if name.startswith("export/"))]:
        outputs = lineages[name].outputs if name in lineages else RESULT_OUTPUTS[name]
        if (reason := explain_out_of_date(job, stored, name)) is None:
            current_names += [name] * (name in names)
        elif any(map(job.out.exists, outputs)):
            command = lineages[name].command if name in lineages else name
            stale_results.append(OutOfDateResult(", ".join(outputs), reason, command))
    return current_names, stale_results


def _read_current_evaluations(job: Job, stored: StoredSearches) -> tuple[dict[str, Evaluation], list[OutOfDateResult]]:
    evaluations, stale_results = {}, []
    for task, evaluation in read_evaluations(job, stored.is_simulated).items():
        champion = find_champion_if_reachable(job, task, stored.is_simulated)
        if champion and champion.number != evaluation.version:
            reason = f"it is of version {evaluation.version}, and version {champion.number} is now the champion"
            stale_results.append(OutOfDateResult(f"the evaluation of {task}", reason, "score"))
        else:
            evaluations[task] = evaluation
    return evaluations, stale_results


def _read_findings(
    job: Job, stored: StoredSearches, current_names: list[str], stale_results: list[OutOfDateResult]
) -> Findings:
    output, manifest = job.out, stored.manifest

    def read_document[D: Document](result: str, model: type[D]) -> D | None:
        return output.read_document(RESULT_OUTPUTS[result][-1], model) if result in current_names else None

    metrics = output.read_local_table("metrics") if "metrics" in current_names else None
    groups = output.read_local_table("groups") if "mine" in current_names else None
    rescues = output.read_local_table("rescues").filter("is_showable", rank=1) if "rescue" in current_names else None
    evaluations, replaced_evaluations = _read_current_evaluations(job, stored)
    versions = [(day, record.sessionizer_version) for day, record in sorted(manifest.dates.items())]
    metrics_arguments = CommandArguments.model_validate(
        manifest.results["metrics"].arguments if "metrics" in current_names else {}
    )
    return Findings(
        audit=stored.audit,
        metrics=metrics,
        groups=groups,
        models=evaluations,
        skipped=read_models_document(job).skipped,
        switching=read_document("switching", SwitchingDocument) or SwitchingDocument(),
        rescues=None if rescues is None else rescues.sort("failures", "query", descending=[True, False]),
        mining=read_document("mine", Mining),
        no_answers=read_document("rescue", NoAnswers),
        comparison=read_document("compare", Comparison),
        performance=read_document("performance", PerformanceDocument),
        rankers=read_document("rank", RankersDocument),
        out_of_date=[*stale_results, *replaced_evaluations],
        other_engines=metrics_arguments.other_engines,
        window_start=metrics_arguments.window_start,
        version_change_dates=[day for (_, previous), (day, version) in pairwise(versions) if version != previous],
    )
