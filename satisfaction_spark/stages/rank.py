"""The `rank` command: writes the table `click_judgments` and `rankers.json`."""

from functools import partial

import polars as pl

from satisfaction_spark.analysis.queries.behaviour import filter_by_queries, get_top_queries
from satisfaction_spark.analysis.relevance import click_judgments, rankers
from satisfaction_spark.analysis.relevance.position_bias import PositionBias, estimate_position_bias
from satisfaction_spark.core.documents.rankers import RankerComparison, RankersDocument
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.session import PersistFunction, open_persist_scope
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state import predictions
from satisfaction_spark.stages.state.conditions import select_group_searches
from satisfaction_spark.stages.state.lineage import is_current, stage_lineage
from satisfaction_spark.stages.state.stored import StoredSearches, read_searches
from satisfaction_spark.tracking.runs import Run

CLICK_JUDGMENTS = "click_judgments"


def rank(job: Job, group: int | None = None) -> RankersDocument:
    """Return the document, whose `missing` field names the input or setting that each omitted section requires.

    If `group` is None, fit the ranker for the first group of the fix list that has enough clicks.
    """
    stored = read_searches(job)
    is_simulated = stored.is_simulated
    group_searches = {} if group is None else {group: select_group_searches(job, stored, group)}
    if advice := click_judgments.find_missing_signals(stored.read_dates(stored.window_dates), stored.audit):
        document = RankersDocument(simulated=is_simulated, click_judgments=None, comparison=None, missing=advice)
    else:
        with job.start_stage("rank", "Learning to rank", is_simulated) as run, open_persist_scope() as persist:
            document = _build_rankers_document(job, stored, group_searches, persist)
            _log_rankers(run, document)
    outputs = [CLICK_JUDGMENTS] * (document.click_judgments is not None) + ["rankers.json"]
    sources = ("mine", f"scores/{predictions.GOOD_ABANDONMENT}") if document.comparison else ()
    upstream = [name for name in sources if is_current(job, stored, name)]
    stage_lineage(job, stored, "rank", outputs, upstream=upstream, arguments={"group": group})
    job.out.stage_document("rankers.json", document)
    job.out.publish()
    return document


def _build_rankers_document(
    job: Job, stored: StoredSearches, group_searches: dict[int, PartitionedFrame], persist: PersistFunction
) -> RankersDocument:
    settings = stored.settings.relevance
    searches = click_judgments.select_listed_searches(stored.select_covered().searches)
    queries = get_top_queries(searches, settings.max_queries)
    cells = click_judgments.count_judgment_cells(filter_by_queries(searches, queries), settings.depth).persist(persist)
    summary, comparison, advice = None, None, click_judgments.MISSING_RESULT_CLICKS
    if bias := estimate_position_bias(cells):
        judgments = click_judgments.compute_click_judgments(cells, bias)
        job.out.stage(CLICK_JUDGMENTS, judgments.to_spark())
        summary = click_judgments.summarize_judgments(judgments, bias)
        comparison, advice = _compare_rankers(job, stored, queries, bias, group_searches)
    return RankersDocument(
        simulated=stored.is_simulated, click_judgments=summary, comparison=comparison, missing=advice
    )


def _compare_rankers(
    job: Job,
    stored: StoredSearches,
    queries: pl.Series,
    bias: PositionBias,
    group_searches: dict[int, PartitionedFrame],
) -> tuple[RankerComparison | None, dict[str, str]]:
    if (periods := rankers.RankerPeriods.from_dates(stored.window_dates)) is None:
        return None, rankers.MISSING_DAYS
    is_mined = is_current(job, stored, "mine")
    if not (groups := job.out.read_local_table("groups").to_dicts() if is_mined else []):
        return None, rankers.MISSING_GROUPS
    coverage = stored.select_covered()
    searches = coverage.searches
    if predictions.has_current_scores(job, stored, predictions.GOOD_ABANDONMENT):
        searches = predictions.add_scores(stored, searches, predictions.GOOD_ABANDONMENT, stored.window_dates)
    sampler = rankers.RankerSampler(searches, coverage.search_count, queries, periods, bias, stored.settings)
    read_group = partial(select_group_searches, job, stored)
    return rankers.compare_first_eligible_group(sampler, groups, group_searches, read_group)


def _log_rankers(run: Run, document: RankersDocument) -> None:
    grades = document.click_judgments.grades if document.click_judgments else {}
    metrics: dict[str, float] = {"click_judgments": sum(grades.values())}
    if comparison := document.comparison:
        run.log_params(comparison.model_dump(include={"group", "features_until", "fitted_until"}))
        for test in comparison.tests:
            for order, result in test.ndcg.items():
                metrics[f"{order}_ndcg_at_{test.depth}_by_{test.by}"] = result.value
    run.log_metrics(metrics)
