"""Adds query measures to searches as minable attributes, and selects the searches of a stored group."""

import polars as pl

from satisfaction_spark.analysis.groups.categories import read_categories
from satisfaction_spark.analysis.groups.items import Itemizer, get_condition_names
from satisfaction_spark.analysis.groups.members import select_members
from satisfaction_spark.core import tables
from satisfaction_spark.core.attributes import AttributeProfile
from satisfaction_spark.core.documents.mining import MINING_DOCUMENT, Mining
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state.lineage import explain_out_of_date
from satisfaction_spark.stages.state.stored import StoredSearches


def add_query_measures(
    job: Job, stored: StoredSearches, searches: PartitionedFrame
) -> tuple[PartitionedFrame, list[str]]:
    """Return `searches` with each current measure in `queries` as an attribute, and the upstream results used.

    `predicted_performance` is null up to `observed_until`, because it would leak the outcomes of those searches.
    """
    if not job.out.exists("queries"):
        return searches, []
    if reason := explain_out_of_date(job, stored, "performance"):
        job.progress.print_note(f"The table queries is out of date: {reason}. Run `satisfaction performance`.")
        return searches, []
    queries = job.out.read_local_table("queries", "performance")
    names = [name for name in queries.columns if name.startswith("query_") and name != "query_length"]
    names += ["predicted_performance"] * job.settings.mining.predicted_performance
    if not (names := [name for name in names if queries[name].count() and name not in searches.columns]):
        return searches, []
    measures = queries.select("normalized_query", pl.col(names).cast(pl.String), _until="observed_until")
    rows = searches.pipe(lambda rows: rows.join(measures.lazy(), on="normalized_query", how="left"))
    if "predicted_performance" in names:
        rows = rows.with_columns(pl.when(pl.col("date") > pl.col("_until")).then("predicted_performance"))
    return rows.select(pl.exclude("_until")), ["performance"]


def select_group_searches(job: Job, stored: StoredSearches, rank: int) -> PartitionedFrame:
    """Return the window's covered searches that are in the group that has `rank` on the fix list."""
    conditions = dict(job.out.read_local_table("groups", "mine").select("rank", "conditions").rows())
    if reason := explain_out_of_date(job, stored, "mine"):
        raise UserError(f"The fix list is out of date: {reason}. Run `satisfaction mine`, and choose a group from it.")
    if rank not in conditions:
        raise UserError(
            f"There is no group {rank}: the fix list has {len(conditions)}. See the report, or `satisfaction mine`."
        )
    mining = job.out.read_document(MINING_DOCUMENT, Mining)
    coverage, edges = stored.select_covered(), mining.edges if mining else {}
    measured_searches, _ = add_query_measures(job, stored, coverage.searches)
    categorical_names = [name for name in tables.list_attributes(measured_searches.columns) if name not in edges]
    attributes = AttributeProfile(categorical_names, edges)
    itemizer = Itemizer(attributes, stored.settings.input.time_zone, read_categories(job.spark, stored.settings))
    if missing_names := get_condition_names([conditions[rank]]) - itemizer.names:
        names = ", ".join(sorted(missing_names))
        raise UserError(f"Group {rank} depends on {names}. Pass the --config that `mine` used, or rerun `mine`.")
    return select_members(coverage, measured_searches, tuple(conditions[rank]), itemizer)
