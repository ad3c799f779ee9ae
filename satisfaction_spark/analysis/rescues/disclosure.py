"""Applies the privacy rule to rewrites."""

import polars as pl

from satisfaction_spark.analysis.disclosure import find_showable_terms, flag_sensitive_texts
from satisfaction_spark.core import privacy, text
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame


def flag_showable_rescues(
    rescues: pl.DataFrame, shared_queries: pl.Series, searches: PartitionedFrame, settings: Settings
) -> pl.Series:
    """Return whether the `query` and `rewrite` of each row of `rescues` pass the privacy rule.

    A rewrite that anyone typed, or that the engine suggested, is a logged query. Any other was derived from the query,
    so only the terms that it adds are checked. `shared_queries` has those of the texts that `privacy.min_users` typed.
    """
    query, rewrite = pl.col("query"), pl.col("rewrite")
    public_texts = shared_queries.filter(~flag_sensitive_texts(searches, shared_queries, settings)).implode()
    rows = rescues.with_row_index("row")
    is_derived = (pl.col("rewrite_searches") == 0) & (pl.col("kind") != "suggested")
    derived_rows = rows.filter(query.is_in(public_texts), is_derived)
    derived_rows = derived_rows.filter(~flag_sensitive_texts(searches, derived_rows["rewrite"], settings))
    added_terms = text.extract_terms(rewrite).list.set_difference(text.extract_terms(query))
    new_terms = derived_rows.select("row", term=added_terms).explode("term", empty_as_null=False)
    # A term of a shared query is shared too, so only the other terms need a pass over the searches.
    shared_rows = shared_queries.to_frame("query").filter(~privacy.is_personal(query))
    shared_terms = shared_rows.select(term=text.extract_terms(query)).explode("term")
    new_terms = new_terms.join(shared_terms, on="term", how="anti")
    showable_terms = find_showable_terms(searches, new_terms["term"].unique(), settings).implode()
    derived_rows = derived_rows.join(new_terms.filter(~pl.col("term").is_in(showable_terms)), on="row", how="anti")
    is_logged = query.is_in(public_texts) & rewrite.is_in(public_texts)
    is_showable = is_logged | pl.col("row").is_in(derived_rows["row"].implode())
    return rows.select(is_showable=is_showable).to_series()
