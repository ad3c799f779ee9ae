"""The `forget` command: removes users from everything under `--out`, and excludes them from later runs."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

from pydantic import JsonValue, TypeAdapter
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.analysis.comparison.comparison import ComparisonSpec
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.ingest.forgotten import FORGOTTEN_DOCUMENT, ForgottenIds
from satisfaction_spark.ingest.schema import FLOAT_ID_PATTERN
from satisfaction_spark.learning.labelling_sheet import remove_users
from satisfaction_spark.stages.compare import compare
from satisfaction_spark.stages.export import export
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.metrics import metrics
from satisfaction_spark.stages.mine import GROUPS_ARTIFACT, mine
from satisfaction_spark.stages.performance import performance
from satisfaction_spark.stages.rank import rank
from satisfaction_spark.stages.report import report
from satisfaction_spark.stages.rescue import rescue
from satisfaction_spark.stages.score import score
from satisfaction_spark.stages.sessionize import add_influential_users
from satisfaction_spark.stages.state.lineage import restore_settings
from satisfaction_spark.stages.state.results import REPORT_DOCUMENT, RESULT_OUTPUTS, SWITCH_LABELS, list_derived_outputs
from satisfaction_spark.stages.state.rewriting import RowFilter, stage_rewritten_dates
from satisfaction_spark.stages.state.stored import StoredSearches, read_evaluations, read_searches
from satisfaction_spark.stages.switching import switching
from satisfaction_spark.storage.manifest import CommandArguments, Lineage, compute_digest
from satisfaction_spark.storage.output import Output

_OTHER_USER_TABLES = (SWITCH_LABELS, "events", "labels", "truth")
_SHEET_NAME = re.compile(r"to_label(_\d+)?\.csv")
_MIN_DISTINCTIVE_ID_CHARS = 5  # A shorter id may equal another user's position or count in a raw row.


@dataclass(frozen=True)
class ForgetResult:
    search_count: int
    deleted_outputs: list[str]  # Derived outputs that could not be recomputed.
    model_versions: dict[str, list[str]]  # By registered model: the versions that may have been trained on the users.


def forget(job: Job, users: Sequence[str] = (), accounts: Sequence[str] = ()) -> ForgetResult:
    """Remove the rows of `users` and `accounts` and all derived results in one publication, then recompute those."""
    user_ids, account_ids = (
        {re.sub(FLOAT_ID_PATTERN, r"\1", text.strip()) for text in ids if text.strip()} for ids in (users, accounts)
    )
    if not (user_ids or account_ids):
        raise UserError("Specify at least one --user or --account.")
    stored = read_searches(job)
    derived_outputs = list_derived_outputs(job.out)
    with job.start_step("Removing rows"):
        search_count = _stage_row_removal(job, stored, user_ids, account_ids)
        for name in filter(job.out.is_managed, derived_outputs):
            job.out.stage_removal(name)
        job.out.publish()
        add_influential_users(job, read_searches(job).audit)
    tracker = job.parent.tracker
    model_versions = {}
    if tracker.has_store:
        tracker.delete_artifacts("mine", GROUPS_ARTIFACT, compute_digest(job.out.location))
        tasks = read_evaluations(job, is_simulated=True)
        model_versions = {job.registry.prefix + task: job.registry.list_versions(task) for task in tasks}
    _recompute_results(job, stored.manifest.results, derived_outputs)
    return ForgetResult(search_count, [name for name in derived_outputs if not job.out.exists(name)], model_versions)


def _stage_row_removal(job: Job, stored: StoredSearches, user_ids: set[str], account_ids: set[str]) -> int:
    """Stage every table and labelling sheet without these users, and return the number of removed searches."""
    output = job.out
    account_rows = output.read("sessions").where(F.col("account_id").isin(*account_ids)).select("user_id").distinct()
    account_users = {row["user_id"] for row in account_rows.collect()} if account_ids else set()
    forgotten_ids = ForgottenIds.read(output).add_ids(user_ids, account_ids, account_users)
    output.stage_json(FORGOTTEN_DOCUMENT, forgotten_ids.model_dump())
    remaining_count = stored.audit.searches
    if dates := _find_dates(output.read("sessions"), forgotten_ids.is_forgotten):
        remaining_count = stage_rewritten_dates(job, stored, dates, forgotten_ids.is_forgotten).searches
        stored.manifest.stage(output)
    for name in filter(output.is_managed, [*output.list_score_tables(), *_OTHER_USER_TABLES]):
        rows = output.read(name)
        if "date" not in rows.columns:
            output.stage(name, rows.where(~forgotten_ids.is_forgotten(rows)))
        elif dates := _find_dates(rows, forgotten_ids.is_forgotten):
            output.stage(name, rows.where(F.col("date").isin(*dates) & ~forgotten_ids.is_forgotten(rows)), dates)
    _stage_redacted_rejects(output, user_ids | account_users, account_ids)
    for name in filter(_SHEET_NAME.fullmatch, output.list_documents()):
        output.stage_bytes(name, remove_users(output.read_bytes(name), user_ids | account_users))
    return stored.audit.searches - remaining_count


def _find_dates(rows: DataFrame, condition: RowFilter) -> list[date]:
    return [row["date"] for row in rows.where(condition(rows)).select("date").distinct().collect()]


def _stage_redacted_rejects(output: Output, user_ids: Collection[str], account_ids: Collection[str]) -> None:
    """Erase `raw` and `user_id`. A row that could not be parsed has no `user_id`, so its raw text is searched."""
    rejects = output.read("rejects")
    if "user_id" not in rejects.columns:
        rejects = rejects.withColumn("user_id", F.lit(None).cast("string"))
    is_match = F.col("user_id").isin(*user_ids)
    for identifier in {*user_ids, *account_ids}:
        escaped_ids = {identifier, json.dumps(identifier)[1:-1], identifier.replace('"', '""')}
        id_pattern = "|".join(map(re.escape, escaped_ids))
        is_mentioned = F.col("raw").rlike(rf"(?<![\w.:-])(?:{id_pattern})(?:\.0+)?(?![\w.:-])|:(?:{id_pattern})[,}}]")
        is_distinctive = len(identifier) >= _MIN_DISTINCTIVE_ID_CHARS
        is_match |= is_mentioned if is_distinctive else is_mentioned & F.col("user_id").isNull()
    if dates := _find_dates(rejects, lambda _: is_match):
        is_kept = ~F.coalesce(is_match, F.lit(False))
        redacted = rejects.withColumns({name: F.when(is_kept, F.col(name)) for name in ("raw", "user_id")})
        is_rewritten = F.coalesce(F.col("date").isin(*filter(None, dates)), F.lit(False))
        is_rewritten |= F.col("date").isNull() & F.lit(None in dates)
        output.stage("rejects", redacted.where(is_rewritten), dates)


def _recompute_results(job: Job, results: dict[str, Lineage], deleted_outputs: Collection[str]) -> None:
    """Recompute each result that existed, with its recorded settings. One that raises `UserError` stays deleted."""

    def get_arguments(name: str) -> dict[str, JsonValue]:
        return results[name].arguments if name in results else {}

    stages: dict[str, Callable[[Job], object]] = {
        "metrics": metrics,
        "performance": performance,
        "mine": mine,
        "rescue": rescue,
        "rank": partial(rank, group=CommandArguments.model_validate(get_arguments("rank")).group),
        "switching": switching,
        "compare": partial(compare, spec=TypeAdapter(ComparisonSpec).validate_python(get_arguments("compare"))),
    }
    pending_stages = [
        (name, stages[name])
        for name, outputs in RESULT_OUTPUTS.items()
        if name in results or set(outputs) & set(deleted_outputs)
    ]
    if score_tables := job.out.list_score_tables():
        tasks = [name.removeprefix("scores/") for name in score_tables]
        pending_stages.insert(0, (score_tables[0], partial(score, tasks=tasks)))
    for name, lineage in results.items():
        if name.startswith("export/") and set(lineage.outputs) & set(deleted_outputs):
            arguments = CommandArguments.model_validate(lineage.arguments)
            pending_stages.append((name, partial(export, to=arguments.to, group=arguments.group)))
    if "report" in results or REPORT_DOCUMENT in deleted_outputs:
        pending_stages.append(("report", report))
    for name, stage in pending_stages:
        try:
            stage(restore_settings(job, results.get(name)))
        except UserError as error:
            job.progress.print_note(f"Cannot recompute {name}: {error}")
