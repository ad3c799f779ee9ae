"""Computes retrieval-based predictors by sending the query terms to each partition of the documents."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from pyspark.sql import DataFrame
from scipy import sparse

from satisfaction_spark.analysis.queries import language_models
from satisfaction_spark.analysis.queries.behaviour import count_terms
from satisfaction_spark.core import text
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.tables import QUERY, build_schema
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.partitioning import choose_partition_count
from satisfaction_spark.spark.session import PersistFunction

RETRIEVAL_DEPTH = 50  # Documents for each query.

_DOCUMENTS_PER_PARTITION = 30_000
_QUERY_BATCH_SIZE = 250  # With `_DOCUMENTS_PER_PARTITION`, bounds the matches in a worker's memory.
_TERMS_PER_PARTITION = 1_500_000
_POSTING_SCHEMA = pl.Schema({"result_id": pl.String, "term": pl.String, "count": pl.Int64, "share": pl.Float64})
_MATCH_SCHEMA = pl.Schema({QUERY: pl.String, "result_id": pl.String, "log_likelihood": pl.Float64, "matches": pl.Int64})
_SCORE_SCHEMA = build_schema(
    {QUERY: pl.String, "matches": pl.Int64}, dict.fromkeys(language_models.POST_RETRIEVAL_COLUMNS, pl.Float64)
)


def add_retrieval_predictors(
    queries: pl.DataFrame, documents: DataFrame, depth: int, persist: PersistFunction
) -> pl.DataFrame:
    """Add `query_scope` and the `language_models` predictors, which are null if no document has a term of the query."""
    document_count = persist(documents).count()
    partition_count = choose_partition_count(documents.sparkSession, document_count, _DOCUMENTS_PER_PARTITION)
    texts = PartitionedFrame.from_spark(documents, partition_count, "result_id")
    postings = texts.map(build_postings, _POSTING_SCHEMA).persist(persist)
    query_terms = count_terms(queries, QUERY, pl.col(QUERY))
    counts = _count_collection_terms(postings, query_terms["term"].unique())
    if not (token_count := int(counts["count"].sum())):
        raise UserError("The documents contain no words. Check that relevance.documents has a column of text.")
    term_statistics = counts.select("term", "documents", background=pl.col("count") / token_count)
    share = pl.col("count") / pl.col("count").sum().over(QUERY)
    query_terms = query_terms.join(term_statistics, on="term").with_columns(share=share).sort(QUERY, "term")

    hit_count = query_terms[QUERY].n_unique() * min(RETRIEVAL_DEPTH, document_count)
    hit_term_count = hit_count * int(counts["documents"].sum()) // document_count
    score_partition_count = max(partition_count, 1 + hit_term_count // _TERMS_PER_PARTITION)
    background = pl.col("count").sum().over("term") / token_count
    terms = postings.repartition("term").select("result_id", "term", "share", background=background)
    hits = _retrieve_hits(postings, query_terms).repartition("result_id", score_partition_count)
    terms = terms.repartition("result_id", score_partition_count)
    candidates = hits.pipe(lambda left, right: left.join(right, on="result_id"), terms).repartition(QUERY)
    scores = candidates.map(partial(_score_candidates, query_terms=query_terms, depth=depth), _SCORE_SCHEMA).collect()

    for part in (language_models.compute_pre_retrieval_scores(query_terms, document_count), scores):
        queries = queries.join(part, on=QUERY, how="left", maintain_order="left")
    return queries.with_columns(query_scope=pl.col("matches").fill_null(0) / document_count).drop("matches")


def build_postings(documents: pl.DataFrame) -> pl.DataFrame:
    return count_terms(documents, "result_id", text.normalize_query(pl.col("text")))


def _count_collection_terms(postings: PartitionedFrame, terms: pl.Series) -> pl.DataFrame:
    """Return the `count` and `documents` of each of `terms`, and under a null `term` their totals for all others."""
    term = pl.when(pl.col("term").is_in(terms.implode())).then("term")
    return postings.select(term, "count", documents=pl.lit(1, pl.Int64)).reduce(
        lambda rows: rows.group_by("term").sum()
    )


def _retrieve_hits(postings: PartitionedFrame, query_terms: pl.DataFrame) -> PartitionedFrame:
    """Return each query's top documents in the collection, with their `rank` and the query's total of `matches`."""

    def retrieve_matches(rows: pl.DataFrame) -> pl.DataFrame:
        return pl.concat([_MATCH_SCHEMA.to_frame(), *retrieve_top_documents(rows, query_terms)], how="vertical_relaxed")

    def rank_matches(matches: pl.LazyFrame) -> pl.LazyFrame:
        rows = matches.sort("log_likelihood", "result_id", descending=[True, False])
        rows = rows.with_columns(pl.col("matches").sum().over(QUERY), rank=pl.int_range(1, pl.len() + 1).over(QUERY))
        return rows.filter(pl.col("rank") <= RETRIEVAL_DEPTH)

    return postings.map(retrieve_matches, _MATCH_SCHEMA).repartition(QUERY).pipe(rank_matches)


def retrieve_top_documents(postings: pl.DataFrame, query_terms: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield each query's top documents. `matches`, on its first row, counts those that contain any of its terms.

    The likelihood is relative to that of a document with none of the terms, so only matching documents are scored.
    """
    vocabulary = query_terms.select("term", "background").unique("term").sort("term").with_row_index("column")
    postings = postings.join(vocabulary, on="term")
    if postings.is_empty():
        return
    odds = language_models.DOCUMENT_WEIGHT / (1 - language_models.DOCUMENT_WEIGHT)
    weight = (odds * pl.col("share") / pl.col("background")).log1p()
    result_ids, by_document = _build_term_matrix(postings, "result_id", weight, vocabulary)
    queries, by_query = _build_term_matrix(query_terms.join(vocabulary, on="term"), QUERY, pl.col("count"), vocabulary)
    by_term = by_document.T.tocsr()
    for start in range(0, len(queries), _QUERY_BATCH_SIZE):
        scores = by_query[start : start + _QUERY_BATCH_SIZE] @ by_term
        scores.data = scores.data.round(9)  # Makes equal documents tie, whatever the order of summation.
        top_cells = [_find_top_cells(scores, row) for row in range(scores.shape[0])]
        rows, cells = np.repeat(np.arange(len(top_cells)), list(map(len, top_cells))), np.concatenate(top_cells)
        columns = {
            QUERY: queries.gather(start + rows),
            "result_id": result_ids.gather(scores.indices[cells]),
            "log_likelihood": scores.data[cells],
            "matches": np.diff(scores.indptr)[rows] * (np.diff(rows, prepend=-1) > 0),
        }
        yield pl.DataFrame(columns)


def _build_term_matrix(
    rows: pl.DataFrame, key: str, value: pl.Expr, vocabulary: pl.DataFrame
) -> tuple[pl.Series, sparse.csr_array]:
    """Return the sorted values of `key`, and a sparse matrix of `value` with a row per key and a column per term."""
    keys = rows[key].unique().sort()
    values, row, column = rows.select(value.cast(pl.Float64), pl.col(key).rank("dense") - 1, "column")
    cells = (row.to_numpy(), column.to_numpy())
    return keys, sparse.csr_array((values.to_numpy(), cells), shape=(len(keys), len(vocabulary)))


def _find_top_cells(scores: sparse.csr_array, row: int) -> np.ndarray:
    """Return the `scores.data` indices of the top scores in `row`. Ties go to the lowest id, for any partitioning."""
    cells = np.arange(scores.indptr[row], scores.indptr[row + 1])
    if len(cells) > RETRIEVAL_DEPTH:
        values = scores.data[cells]
        cells = cells[values >= np.partition(values, -RETRIEVAL_DEPTH)[-RETRIEVAL_DEPTH]]
    return np.asarray(cells[np.lexsort((scores.indices[cells], -scores.data[cells]))[:RETRIEVAL_DEPTH]])


def _score_candidates(candidates: pl.DataFrame, query_terms: pl.DataFrame, depth: int) -> pl.DataFrame:
    postings = candidates.select(QUERY, "rank", "log_likelihood", "term", "share", "background")
    scores = language_models.compute_post_retrieval_scores(postings, query_terms, depth)
    return scores.join(candidates.group_by(QUERY).agg(pl.col("matches").first()), on=QUERY)
