"""Computes language-model predictors of query difficulty, in bits, from small Polars frames.

A term's `share` is its probability in one text, and `background` is its probability in the whole collection.
"""

import math

import polars as pl

from satisfaction_spark.core.tables import QUERY

DOCUMENT_WEIGHT = 0.6  # Weight of a document's model against the collection's, as in Cronen-Townsend et al.

PRE_RETRIEVAL_COLUMNS = ("query_idf", "query_idf_spread", "query_simplified_clarity", "query_distance_to_collection")
POST_RETRIEVAL_COLUMNS = (
    "query_clarity",
    "query_improved_clarity",
    "query_distance_to_results",
    "query_distance_results_to_collection",
    "query_distance_among_results",
)

share, background = pl.col("share"), pl.col("background")


def _compute_kl(p: pl.Expr, q: pl.Expr) -> pl.Expr:
    """Return the Kullback-Leibler divergence of `p` from `q`, summed over the rows."""
    return (p * (p / q).log(2)).filter(p > 0).sum()


def _compute_jsd(p: pl.Expr, q: pl.Expr) -> pl.Expr:
    """Return the Jensen-Shannon divergence. The rows must cover all of `p`; the missing mass of `q` counts one bit."""
    mixture = (p + q) / 2
    return ((_compute_kl(p, mixture) + _compute_kl(q, mixture) + 1 - q.sum()) / 2).clip(0, 1)


def compute_pre_retrieval_scores(query_terms: pl.DataFrame, collection_size: int) -> pl.DataFrame:
    """Return He and Ounis's predictors. `query_terms` has only terms in the collection, with `documents` counts."""
    idf = ((collection_size + 0.5) / pl.col("documents")).log(2) / math.log2(collection_size + 1)
    return query_terms.group_by(QUERY).agg(
        query_idf=idf.mean(),
        query_idf_spread=idf.std(ddof=0),
        query_simplified_clarity=_compute_kl(share, background),
        query_distance_to_collection=_compute_jsd(share, background),
    )


def compute_post_retrieval_scores(postings: pl.DataFrame, query_terms: pl.DataFrame, depth: int) -> pl.DataFrame:
    """Score each query. `postings` has one row per query, document and term, with `rank` and `log_likelihood`."""
    query_terms = query_terms.select(QUERY, "term", query_share="share").join(postings, on=QUERY, how="semi")
    match_count = pl.col("query_share").count().over(QUERY, "rank")
    postings = postings.join(query_terms, on=[QUERY, "term"], how="left").with_columns(matched=match_count)
    best_matches = postings.filter(pl.col("matched") == pl.col("matched").max().over(QUERY))
    distances = _compute_distances(postings.filter(pl.col("rank") <= depth), query_terms)
    clarity = _compute_clarity(_build_relevance_model(postings))
    improved_clarity = _compute_improved_clarity(_build_relevance_model(best_matches))
    return pl.concat([clarity, improved_clarity, *distances], how="align")


def _build_relevance_model(postings: pl.DataFrame) -> pl.DataFrame:
    """Return each query's term distribution over its documents, weighting each document by query likelihood."""
    log_likelihood = pl.col("log_likelihood")
    weighted_terms = postings.with_columns(share=share * (log_likelihood - log_likelihood.max().over(QUERY)).exp())
    terms = weighted_terms.group_by(QUERY, "term").agg(share.sum(), background.first())
    return terms.with_columns(share / share.sum().over(QUERY))


def _compute_clarity(model: pl.DataFrame) -> pl.DataFrame:
    """Return the clarity score. Terms in no retrieved document share one discount, so their sum has a closed form."""
    collection_weight = 1 - DOCUMENT_WEIGHT
    unseen_divergence = (1 - background.sum()) * collection_weight * math.log2(collection_weight)
    smoothed_share = DOCUMENT_WEIGHT * share + collection_weight * background
    return model.group_by(QUERY).agg(query_clarity=_compute_kl(smoothed_share, background) + unseen_divergence)


def _compute_improved_clarity(model: pl.DataFrame) -> pl.DataFrame:
    """Return the clarity of the topic model that remains after the collection model is factored out.

    Expectation maximisation converges to `scale * share - odds * background`, clipped at zero. The scale that
    normalizes it is the minimum over all prefixes of the most distinctive terms, so no iteration is required.
    """
    odds = (1 - DOCUMENT_WEIGHT) / DOCUMENT_WEIGHT
    scale = ((1 + odds * background.cum_sum()) / share.cum_sum()).min().over(QUERY)
    topic = model.sort(share / background, descending=True).with_columns(share=scale * share - odds * background)
    return topic.group_by(QUERY).agg(query_improved_clarity=_compute_kl(share, background))


def _compute_distances(top_terms: pl.DataFrame, query_terms: pl.DataFrame) -> list[pl.DataFrame]:
    """Return Carmel's distances, with `top_terms`, those of the top results, instead of the relevant documents."""
    centroid, result_count = pl.col("centroid"), pl.col("results")
    top_terms = top_terms.with_columns(results=pl.col("rank").n_unique().over(QUERY))
    top_terms = top_terms.with_columns(centroid=share.sum().over(QUERY, "term") / result_count)
    terms = top_terms.unique([QUERY, "term"]).select(QUERY, "term", "centroid", "background")
    query_terms = query_terms.join(terms, on=[QUERY, "term"], how="left")
    query_distance = _compute_jsd(pl.col("query_share"), centroid.fill_null(0))
    result_spread = pl.when(result_count.first() > 1).then(_compute_kl(share, centroid) / result_count.first())
    return [
        query_terms.group_by(QUERY).agg(query_distance_to_results=query_distance),
        terms.group_by(QUERY).agg(query_distance_results_to_collection=_compute_jsd(centroid, background)),
        top_terms.group_by(QUERY).agg(query_distance_among_results=result_spread),
    ]
