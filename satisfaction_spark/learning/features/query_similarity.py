"""Similarity of a query to the session's previous query (Feild 2009, table 4); null for a session's first query."""

import polars as pl
from rapidfuzz.distance import Levenshtein

from satisfaction_spark.core import text
from satisfaction_spark.learning.features.context import FeatureContext, memoize
from satisfaction_spark.learning.features.family import get_previous, safe_divide

_query, _previous_query = pl.col("normalized_query"), pl.col("previous_query")

QUERY_RELATIONS = {
    "is_prefix": (_previous_query.str.starts_with(_query), "is a prefix of the previous query"),
    "prefixes": (_query.str.starts_with(_previous_query), "starts with the previous query"),
    "is_suffix": (_previous_query.str.ends_with(_query), "is a suffix of the previous query"),
    "suffixes": (_query.str.ends_with(_previous_query), "ends with the previous query"),
    "is_contained": (_previous_query.str.contains(_query, literal=True), "is a substring of the previous query"),
    "contains": (_query.str.contains(_previous_query, literal=True), "contains the previous query"),
}


@memoize
def count_query_terms(context: FeatureContext) -> pl.DataFrame:
    return text.count_shared_terms(context.searches["normalized_query"])


@memoize
def add_query_similarity(context: FeatureContext) -> pl.DataFrame:
    """Add `jaccard`, `edit_similarity`, `added_terms`, `dropped_terms` and, for `QUERY_RELATIONS`, `previous_query`."""
    term_count, shared_count = pl.col("terms").cast(pl.Int32), pl.col("shared")
    searches = context.searches.hstack(count_query_terms(context)).with_columns(previous_query=get_previous(_query))
    return searches.with_columns(
        jaccard=safe_divide(shared_count, term_count + get_previous(term_count) - shared_count),
        added_terms=pl.when(_previous_query.is_not_null()).then(term_count - shared_count),
        dropped_terms=get_previous(term_count) - shared_count,
        edit_similarity=text.score_pairs(Levenshtein.normalized_similarity, _previous_query, _query),
    )
