"""Finds spelling correction candidates in a vocabulary, vectorized over Polars columns."""

import polars as pl
from rapidfuzz.distance import OSA

from satisfaction_spark.core import text

MIN_TERM_CHARS, MAX_TERM_CHARS = 3, 24  # A shorter term is one edit from too many others.
_MIN_CHARS_FOR_TWO_EDITS = 6
_WORD = rf"^[\p{{L}}\p{{M}}'.]{{{MIN_TERM_CHARS},{MAX_TERM_CHARS}}}$"  # Numbers are never corrected.


def find_similar_terms(terms: pl.Series, vocabulary: pl.Series, max_edits: int = 1) -> pl.DataFrame:
    """Return one row per `term` and `candidate` from `vocabulary` whose distance, `edits`, is 1 to `max_edits`.

    A transposition is one edit. Uses Garbe's symmetric delete algorithm: two terms can be similar only if deleting
    letters from each gives the same string.
    """
    term_deletes = _generate_deletes(terms.alias("term"), max_edits)
    if term_deletes.is_empty():
        return pl.DataFrame(schema={"term": pl.String, "candidate": pl.String, "edits": pl.Float64})
    vocabulary_deletes = _generate_deletes(vocabulary.alias("candidate"), max_edits)
    pairs = term_deletes.join(vocabulary_deletes, on="remainder").select("term", "candidate").unique()
    pairs = pairs.with_columns(edits=text.score_pairs(OSA.distance, pl.col("term"), pl.col("candidate")))
    edit_limit = pl.when(pl.col("term").str.len_chars() >= _MIN_CHARS_FOR_TWO_EDITS).then(max_edits).otherwise(1)
    return pairs.filter(pl.col("edits").is_between(1, edit_limit))


def _generate_deletes(terms: pl.Series, max_deletes: int) -> pl.DataFrame:
    remainder, offset = pl.col("remainder"), pl.col("offset")
    rows = terms.filter(terms.str.contains(_WORD)).unique().to_frame().with_columns(remainder=terms.name, offset=0)
    levels = [rows]
    for _ in range(max_deletes):
        # Each deletion starts at the previous offset, so that no pair of letters is deleted in both orders.
        rows = rows.with_columns(offset=pl.int_ranges(offset, remainder.str.len_chars())).explode("offset").drop_nulls()
        rows = rows.with_columns(remainder=remainder.str.head(offset) + remainder.str.slice(offset + 1))
        levels.append(rows)
    return pl.concat(level.select(terms.name, remainder.hash()) for level in levels)
