"""Splits a session into goals and classifies each reformulation.

Gayo-Avello's (2009) geometric method: proximity in time and similarity of text, each from 0 to 1, are the coordinates
of a pair of searches. A pair outside the unit circle belongs to one goal.
"""

import polars as pl
from rapidfuzz import fuzz

from satisfaction_spark.core import text
from satisfaction_spark.core.settings import SessionSettings
from satisfaction_spark.sessions.boundaries import US_PER_S, get_next, get_previous, time_us

REFORMULATIONS = ("repeat", "specialise", "generalise", "substitute", "spelling", "new")

# Unrelated strings align by chance up to about this percentage.
_CHANCE_ALIGNMENT = 75


def add_reformulations(searches: pl.DataFrame, settings: SessionSettings) -> pl.DataFrame:
    """Add `reformulation`, the relation to the session's previous search (null for its first), and `reformulated`."""
    query, previous_query = pl.col("normalized_query"), pl.col("previous")
    shared_count, term_count, previous_count = pl.col("shared"), pl.col("terms"), pl.col("terms").shift()
    pairs = searches.select("window_id", "time_us", query, previous=get_previous(query, "window_id"))
    pairs = pairs.hstack(text.count_shared_terms(searches["normalized_query"]))
    unmatched_query = pl.when(shared_count == 0).then(previous_query)
    pairs = pairs.with_columns(
        is_typo=text.is_small_edit(pl.when(previous_query != query).then(previous_query), query),
        alignment=text.score_pairs(fuzz.partial_ratio, unmatched_query, query, score_cutoff=_CHANCE_ALIGNMENT) / 100,
    )
    overlap = shared_count / pl.min_horizontal(term_count, previous_count).clip(lower_bound=1)
    similarity = pl.max_horizontal(overlap, "alignment", pl.col("is_typo") * _CHANCE_ALIGNMENT / 100)
    proximity = (1 - time_us.diff() / (settings.goal_horizon_minutes * 60 * US_PER_S)).clip(lower_bound=0)
    typo_indices = pairs["is_typo"].arg_true()
    numbers = pairs.select(pl.col("normalized_query", "previous").gather(typo_indices).str.extract_all("[0-9]+"))
    has_same_numbers = numbers["normalized_query"] == numbers["previous"]
    is_spelling_fix = pl.lit(pairs["is_typo"].scatter(typo_indices, has_same_numbers))
    is_specialised = (shared_count == previous_count) & (term_count > previous_count) & (shared_count > 0)
    is_generalised = (shared_count == term_count) & (term_count < previous_count) & (shared_count > 0)
    kind = (
        pl.when(previous_query.is_null()).then(None)
        .when(query == previous_query).then(pl.lit("repeat"))
        .when((similarity == 0) | (similarity * similarity + proximity * proximity < 1)).then(pl.lit("new"))
        .when(is_specialised).then(pl.lit("specialise"))
        .when(is_generalised).then(pl.lit("generalise"))
        .when(is_spelling_fix).then(pl.lit("spelling"))
        .otherwise(pl.lit("substitute"))
    )  # fmt: skip
    is_rewrite = ~pl.col("reformulation").is_in(["repeat", "new"])
    searches = searches.with_columns(reformulation=pairs.select(kind).to_series().cast(pl.String))
    return searches.with_columns(reformulated=get_next(is_rewrite, "window_id").fill_null(False))
