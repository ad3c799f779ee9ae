"""Builds the `rescues` table on Spark, collecting only the top failing queries, a vocabulary and their rewrites."""

from dataclasses import dataclass
from functools import partial

import polars as pl
from pyspark.sql import DataFrame

from satisfaction_spark.analysis.coverage import Coverage, cover_dataframe
from satisfaction_spark.analysis.rescues import evidence
from satisfaction_spark.analysis.rescues.disclosure import flag_showable_rescues
from satisfaction_spark.analysis.rescues.no_answer_summary import build_no_answer_summary, compute_no_answer_sums
from satisfaction_spark.analysis.shares import SHARE_SUMS_SCHEMA
from satisfaction_spark.core import tables, text
from satisfaction_spark.core.documents.no_answers import NoAnswers
from satisfaction_spark.core.settings import DEFAULT_SETTINGS, Settings
from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.rollups.query_totals import QueryTotals, collect_top_counts
from satisfaction_spark.spark.arrow import distribute_frame
from satisfaction_spark.spark.session import open_persist_scope

_INPUT_COLUMNS = ["user_id", "timestamp", "search_number", "reformulation", "normalized_query", "result_count"]
_INPUT_COLUMNS += ["suggestion", "suggestion_applied", "clicks", "failed", "switched"]
# A row has either the counts of a rewrite pair or, with a null `query`, the sums of a share.
_SUMS_SCHEMA = tables.build_schema(evidence.REWRITE_PAIRS_SCHEMA, SHARE_SUMS_SCHEMA)
_MERGED_SCHEMA = tables.build_schema(_SUMS_SCHEMA, {"retyping_users": pl.Int64, "is_top": pl.Boolean})
_PAIR_KEY = ["query", "rewrite"]
_PAIRS_PER_QUERY = 10


@dataclass(frozen=True)
class RescueResult:
    rescues: pl.DataFrame
    description: NoAnswers


def rescue(searches: DataFrame, settings: Settings = DEFAULT_SETTINGS) -> DataFrame:
    """Return the `rescues` table: ranked rewrites for each failing query, with the evidence for each."""
    tables.require_columns(searches.columns, _INPUT_COLUMNS, "The searches table")
    with open_persist_scope() as persist:
        rescues = find_rescues(cover_dataframe(searches, settings, persist)).rescues
    return distribute_frame(searches.sparkSession, rescues)


def find_rescues(coverage: Coverage) -> RescueResult:
    settings, few_results = coverage.settings, coverage.settings.no_answer.few_results
    if not coverage.has_click_outcomes:
        is_unanswered = pl.col("result_count") <= few_results
        coverage = coverage.replace_searches(coverage.searches.with_columns(failed=is_unanswered))
    failing_queries = _find_failing_queries(coverage.query_totals, settings.rescue.max_queries)
    vocabulary = _build_vocabulary(coverage.query_totals, settings.rescue.max_terms)
    derived_rewrites = evidence.derive_rewrites(failing_queries, vocabulary)

    transform = partial(_compute_sums, failing_queries=failing_queries, vocabulary=vocabulary, few_results=few_results)
    partial_sums = coverage.searches.select(_INPUT_COLUMNS).map(transform, _SUMS_SCHEMA)
    merge_sums = partial(_merge_sums, derived_pairs=derived_rewrites.select(_PAIR_KEY))
    sums = partial_sums.repartition("query").map(merge_sums, _MERGED_SCHEMA).collect()
    share_sums = sums.drop_nulls("name").select(SHARE_SUMS_SCHEMA.names())
    summary = build_no_answer_summary(share_sums, few_results, has_clicks=coverage.has_click_outcomes)

    candidates = evidence.build_rewrite_candidates(derived_rewrites, sums.filter("is_top"))
    pairs = sums.select(evidence.REWRITE_PAIRS_SCHEMA.names())
    candidates = candidates.join(pairs, on=_PAIR_KEY, how="left").fill_null(0)
    totals = coverage.query_totals.look_up(pl.concat([candidates["query"], candidates["rewrite"]]).unique())
    totals = totals.with_columns(pl.col(pl.UInt32).cast(pl.Int64))
    totals = totals.with_columns(pl.when(pl.col("result_counts") > 0).then("unanswered")).rename({QUERY: "query"})
    rescues = evidence.rank_candidates(candidates, totals, settings)
    is_showable = flag_showable_rescues(rescues, totals.filter("is_shared")["query"], coverage.searches, settings)
    return RescueResult(rescues.with_columns(is_showable), summary)


def _build_vocabulary(totals: QueryTotals, size: int) -> pl.DataFrame:
    """Return the `size` most frequent `term`s with their `searches`, of those that succeeded without a suggestion."""
    queries = totals.rows.filter(pl.col("exemplary") > 0)
    terms = queries.select(term=text.extract_terms(pl.col(QUERY)), searches="exemplary")
    return collect_top_counts(terms.pipe(lambda rows: rows.explode("term").drop_nulls()), "term", size)


def _find_failing_queries(totals: QueryTotals, limit: int) -> pl.Series:
    """Return the queries that fail at least half the time, in descending order of failures."""
    failures = pl.col("failures")
    return totals.select_top("failures", limit, (failures > 0) & (2 * failures >= pl.col("judged")))[QUERY]


def _compute_sums(
    searches: pl.DataFrame, failing_queries: pl.Series, vocabulary: pl.DataFrame, few_results: int
) -> pl.DataFrame:
    # Integer ids are faster than the stored text ids to read, sort and compare.
    starts_session = pl.col("search_number") == 1
    starts_goal = starts_session | pl.col("reformulation").eq_missing("new")
    rows = searches.with_columns(pl.col("user_id").hash(), goal_id=starts_goal).drop("reformulation")
    rows = rows.sort("user_id", "timestamp", "search_number")
    rows = rows.with_columns(pl.col("goal_id").cum_sum(), session_id=starts_session.cum_sum())
    parts = compute_no_answer_sums(rows, vocabulary, few_results), evidence.count_rewrite_pairs(rows, failing_queries)
    return pl.concat([_SUMS_SCHEMA.to_frame(), *parts], how="diagonal_relaxed")


def _merge_sums(sums: pl.DataFrame, derived_pairs: pl.DataFrame) -> pl.DataFrame:
    """Total the pairs. Keep each query's top supported pairs and those in `derived_pairs`, and the share sums."""
    counts = pl.col(evidence.REWRITE_PAIRS_SCHEMA.names()[len(_PAIR_KEY) :])
    pairs = sums.drop_nulls("query").group_by(_PAIR_KEY).agg(counts.sum())
    support = pl.col("succeeded") + pl.col("suggested")
    pairs = pairs.with_columns(retyping_users=pl.col("tried").sum().over("query"))
    supported_pairs = pairs.filter(support > 0).sort(support, "tried", "rewrite", descending=[True, True, False])
    supported_pairs = supported_pairs.with_columns(is_top=pl.int_range(pl.len()).over("query") < _PAIRS_PER_QUERY)
    other_pairs = pl.concat([supported_pairs.filter(is_top=False), pairs.filter(support == 0)], how="diagonal")
    other_pairs = other_pairs.join(derived_pairs, on=_PAIR_KEY, how="semi")
    return pl.concat([sums.drop_nulls("name"), supported_pairs.filter("is_top"), other_pairs], how="diagonal")
