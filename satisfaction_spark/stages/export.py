"""The `export` command: writes files under `export/` for Quepid, the Search Relevance Workbench or synonyms."""

import polars as pl

from satisfaction_spark.analysis.coverage import Coverage
from satisfaction_spark.analysis.disclosure import find_showable_queries
from satisfaction_spark.analysis.queries.behaviour import filter_by_queries, get_top_queries
from satisfaction_spark.analysis.relevance.click_judgments import collect_showable_judgments
from satisfaction_spark.analysis.relevance.reference_data import JUDGMENTS_SCHEMA, read_judgments
from satisfaction_spark.core.errors import UserError, suggest_name
from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.exports.export_result import ExportResult
from satisfaction_spark.exports.quepid import build_quepid_export
from satisfaction_spark.exports.synonyms import build_synonym_export
from satisfaction_spark.exports.workbench import build_workbench_export
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.rank import CLICK_JUDGMENTS, rank
from satisfaction_spark.stages.rescue import rescue
from satisfaction_spark.stages.state.conditions import select_group_searches
from satisfaction_spark.stages.state.lineage import explain_out_of_date, is_current, restore_settings, stage_lineage
from satisfaction_spark.stages.state.results import RESULT_OUTPUTS
from satisfaction_spark.stages.state.stored import StoredSearches, read_searches

TARGETS = ("quepid", "workbench", "synonyms")


def export(job: Job, to: str, group: int | None = None) -> list[str]:
    """Export the queries of fix list group `group`, or of the window if None, and return the files' addresses."""
    if to not in TARGETS:
        raise UserError(f"Cannot export to '{to}'. {suggest_name(to, TARGETS)}")
    source = "rescue" if to == "synonyms" else "rank"
    stored = _refresh_source(job, source)
    with job.start_stage("export", f"Exporting to {to}", stored.is_simulated) as run:
        members = None if group is None else select_group_searches(job, stored, group)
        title = ("All queries" if group is None else f"Fix list group {group}") + " (simulated)" * stored.is_simulated
        if to == "synonyms":
            result = _export_synonyms(job, members, title)
        else:
            result = _export_ratings(job, stored.select_covered(), members, to, title)
        directory = "export" if group is None else f"export/group-{group}"
        files = {f"{directory}/{name}": content for name, content in result.files.items()}
        for path, content in files.items():
            job.out.stage_bytes(path, content.encode())
        command = f"export --to {to}" + f" --group {group}" * (group is not None)
        upstream = [source] * is_current(job, stored, source) + ["mine"] * (group is not None)
        arguments = {"to": to, "group": group}
        stage_lineage(job, stored, f"{directory}/{to}", list(files), command, upstream, arguments=arguments)
        job.out.publish()
        run.log_params(arguments)
        run.log_metrics({"files": len(files), "characters": sum(map(len, files.values()))})
    for note in result.notes:
        job.progress.print_note(note)
    return [job.out.get_address(path) for path in files]


def _refresh_source(job: Job, source: str) -> StoredSearches:
    """Recompute the result `source` if it is out of date, or from a release with another privacy rule."""
    stored = read_searches(job)
    if not job.out.exists(RESULT_OUTPUTS[source][0]):
        return stored
    lineage = stored.manifest.results.get(source)
    reason = explain_out_of_date(job, stored, source)
    if lineage and not lineage.settings and source == "rescue":
        reason = reason or "it is from an earlier release"
    if not reason:
        return stored
    job.progress.print_note(f"Recomputing {RESULT_OUTPUTS[source][0]}, because {reason}.")
    (rescue if source == "rescue" else rank)(restore_settings(job, lineage))
    return read_searches(job)


def _export_synonyms(job: Job, members: PartitionedFrame | None, title: str) -> ExportResult:
    rescues = job.out.read_local_table("rescues", "rescue").filter("is_showable", rank=1)
    if members is not None:
        queries = filter_by_queries(members, rescues["query"]).select(query=QUERY).reduce(pl.DataFrame.unique)
        rescues = rescues.join(queries, on="query", how="semi")
    rescues = rescues.sort("failures", "query", descending=[True, False]).head(job.settings.relevance.max_queries)
    header = f"{title}: rewrites of those that fail. Review them before use."
    return build_synonym_export(rescues, header)


def _export_ratings(
    job: Job, coverage: Coverage, members: PartitionedFrame | None, target: str, title: str
) -> ExportResult:
    min_users, limit = job.settings.privacy.min_users, job.settings.relevance.max_queries
    if members is None:
        top_queries = coverage.query_totals.select_top("searches", limit)[QUERY]
    else:
        top_queries = get_top_queries(members, limit)
    notes = [f"Only the {limit:,} most frequent queries were considered: see relevance.max_queries."]
    notes *= len(top_queries) == limit
    showable_queries = find_showable_queries(coverage, top_queries, members)
    queries = top_queries.filter(top_queries.is_in(showable_queries.implode())).to_frame()
    if queries.is_empty():
        raise UserError(
            f"There is nothing to export: no query was typed by {min_users} people and is free of personal data. "
            "Use a longer log, or lower privacy.min_users."
        )
    judgments, source_note = _load_judgments(job, queries[QUERY], coverage.searches)
    ratings = queries.join(judgments.sort("result_id"), on=QUERY, how="left", maintain_order="left_right")
    result = build_quepid_export(ratings) if target == "quepid" else build_workbench_export(ratings, title, source_note)
    return ExportResult(result.files, [source_note, *notes, *result.notes])


def _load_judgments(job: Job, queries: pl.Series, searches: PartitionedFrame) -> tuple[pl.DataFrame, str]:
    """Return the judgments and a note on their source. The two sources are never mixed, because their scales differ."""
    if address := job.settings.relevance.judgments:
        explicit_judgments = read_judgments(job.spark, address, queries, job.settings)
        if len(explicit_judgments):
            return explicit_judgments, "The ratings are those of relevance.judgments."
    if job.out.exists(CLICK_JUDGMENTS):
        click_judgments = collect_showable_judgments(job.out.read(CLICK_JUDGMENTS), queries, searches, job.settings)
        if len(click_judgments):
            source_note = "The ratings, from 0 to 3, are from clicks corrected for position."
            return click_judgments.select(JUDGMENTS_SCHEMA.names()).cast(JUDGMENTS_SCHEMA), source_note
    advice = "There are no ratings. For those, set relevance.judgments, or log result_ids and run `satisfaction rank`."
    return pl.DataFrame(schema=JUDGMENTS_SCHEMA), advice
