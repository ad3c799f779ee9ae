"""Builds the table `queries` and its summary document."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from satisfaction_spark.analysis.coverage import Coverage
from satisfaction_spark.analysis.disclosure import find_showable_queries
from satisfaction_spark.analysis.periods import get_training_end
from satisfaction_spark.analysis.queries import regression
from satisfaction_spark.analysis.queries.behaviour import aggregate_query_behaviour, count_terms
from satisfaction_spark.analysis.queries.correlation import compute_correlation
from satisfaction_spark.analysis.queries.language_models import POST_RETRIEVAL_COLUMNS, PRE_RETRIEVAL_COLUMNS
from satisfaction_spark.analysis.queries.retrieval import add_retrieval_predictors
from satisfaction_spark.analysis.relevance import gains
from satisfaction_spark.analysis.relevance.impressions import has_result_lists
from satisfaction_spark.analysis.relevance.reference_data import read_documents, read_judgments
from satisfaction_spark.core import tables
from satisfaction_spark.core.documents.audit import Audit
from satisfaction_spark.core.documents.performance import JudgmentCoverage, PerformanceDocument, RankedQuery
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.session import PersistFunction

_MEASURES = ("query_length", "query_scope", *PRE_RETRIEVAL_COLUMNS, *POST_RETRIEVAL_COLUMNS, *gains.GAIN_COLUMNS)
_QUERIES_SCHEMA = tables.build_schema(
    {QUERY: pl.String, "searches": pl.Int64, "users": pl.Int64},
    dict.fromkeys([*_MEASURES, "success_rate", "predicted_performance"], pl.Float64),
    {"observed_until": pl.Date},
)

_MIN_SEARCHES = 5  # With fewer, a query's success rate is mostly noise.
_MAX_WORST_RANKED = 10


def measure_queries(
    coverage: Coverage, dates: Sequence[date], audit: Audit, persist: PersistFunction
) -> tuple[pl.DataFrame, PerformanceDocument]:
    """Return the `queries` table of the covered searches, which are of `dates`, and its summary."""
    spark, settings, relevance = coverage.searches.spark, coverage.settings, coverage.settings.relevance
    until = get_training_end(dates, settings.mining.later_share)
    queries = _add_query_length(aggregate_query_behaviour(coverage, until, relevance.max_queries))
    queries, judgment_coverage, missing = _add_gains(queries, coverage.searches, settings)
    if relevance.documents:
        documents = read_documents(spark, relevance.documents, settings)
        queries = add_retrieval_predictors(queries, documents, relevance.depth, persist)
    else:
        advice = "For IDF, scope, clarity and distances, set relevance.documents to a table of result_id and text."
        missing["documents"] = advice
    queries = queries.with_columns(pl.lit(None, pl.Float64).alias(name) for name in _MEASURES if name not in queries)
    predictions, evaluation = regression.predict_performance(spark, queries, until, settings.training) or (None, None)
    if predictions is not None:
        queries = queries.join(predictions, on=QUERY, how="left", maintain_order="left")
    elif "clicks" not in audit.signals or audit.only_clicked_searches:
        missing_signal = "the searches that get no click" if audit.only_clicked_searches else "clicks"
        missing["clicks"] = f"To compare queries by satisfaction and predict their performance, log {missing_signal}."
    else:
        missing["regression"] = (
            f"To predict performance from behaviour, log more days: it takes {regression.MIN_QUERIES} queries that "
            f"were each searched {regression.MIN_SEARCHES} times on the earlier days and on the later ones."
        )
    queries, search_count = queries.rename({"success": "success_rate"}), int(queries["searches"].sum())
    rows = queries.filter(pl.col("success_searches") >= _MIN_SEARCHES)
    correlations = {name: compute_correlation(rows[name], rows["success_rate"], use_ranks=True) for name in _MEASURES}
    document = PerformanceDocument(
        simulated=audit.simulated,
        queries=len(queries),
        searches=search_count,
        is_truncated=len(queries) == relevance.max_queries and search_count < coverage.search_count,
        depth=relevance.depth,
        judged=judgment_coverage,
        min_searches=_MIN_SEARCHES,
        correlations={name: result for name, result in correlations.items() if result},
        worst_ranked=_find_worst_ranked(queries, coverage),
        regression=evaluation,
        missing=missing,
    )
    table = pl.concat([_QUERIES_SCHEMA.to_frame(), queries], how="diagonal_relaxed")
    return table.select(_QUERIES_SCHEMA.names()).cast(_QUERIES_SCHEMA), document


def _add_query_length(queries: pl.DataFrame) -> pl.DataFrame:
    lengths = count_terms(queries, QUERY, pl.col(QUERY)).group_by(QUERY).agg(query_length=pl.col("count").sum())
    queries = queries.join(lengths, on=QUERY, how="left", maintain_order="left")
    return queries.with_columns(pl.col("query_length").fill_null(0))


def _add_gains(
    queries: pl.DataFrame, searches: PartitionedFrame, settings: Settings
) -> tuple[pl.DataFrame, JudgmentCoverage | None, dict[str, str]]:
    """Return `queries` with `gains.GAIN_COLUMNS`, the judgment coverage, and the advice for a missing input."""
    relevance = settings.relevance
    if not relevance.judgments:
        advice = "For CG, DCG and nDCG, set relevance.judgments to a table of query, result_id and grade."
        return queries, None, {"judgments": advice}
    judgments = read_judgments(searches.spark, relevance.judgments, queries[QUERY], settings)
    grade_counts = gains.count_shown_grades(searches, judgments, relevance.depth)
    if not grade_counts["grade"].count():
        if not has_result_lists(searches):
            advice = "For CG, DCG and nDCG, log result_ids on each query: the results shown, in order."
            return queries, None, {"result_ids": advice}
        advice = "For CG, DCG and nDCG, give relevance.judgments the queries and result ids that the log has"
        return queries, None, {"judgments": f"{advice}: no result that was shown has a judgment."}
    query_gains = gains.compute_gains(grade_counts, judgments, relevance.depth)
    judged_impressions = pl.col("impressions").filter(pl.col("grade").is_not_null()).sum()
    share = grade_counts.select(judged_impressions / pl.col("impressions").sum()).item()
    mean_ndcg = query_gains.sort(QUERY).select(pl.mean("query_ndcg")).item()
    coverage = JudgmentCoverage(queries=len(query_gains), share_of_results=share, mean_ndcg=mean_ndcg)
    return queries.join(query_gains, on=QUERY, how="left", maintain_order="left"), coverage, {}


def _find_worst_ranked(queries: pl.DataFrame, coverage: Coverage) -> list[RankedQuery]:
    """Return the queries with the lowest nDCG among those that pass the privacy rule."""
    rows = queries.filter(pl.col("searches") >= _MIN_SEARCHES).drop_nulls("query_ndcg")
    showable_queries = find_showable_queries(coverage, rows[QUERY])
    rows = rows.filter(pl.col(QUERY).is_in(showable_queries.implode())).sort("query_ndcg", QUERY)
    return [RankedQuery.model_validate(row) for row in rows.head(_MAX_WORST_RANKED).to_dicts()]
