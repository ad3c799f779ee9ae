"""Length and character features of a query string (Sarigil et al. 2017, table 10)."""

import polars as pl

from satisfaction_spark.core import text
from satisfaction_spark.learning.features.context import FeatureContext, memoize
from satisfaction_spark.learning.features.family import safe_divide
from satisfaction_spark.learning.features.query_similarity import count_query_terms

_MAX_TERM_LENGTH = 20
_PATTERNS = {"plus_signs": r"\+", "minus_signs": "-", "quotation_marks": '"', "digits": r"\d", "capitals": r"\p{Lu}"}
_SHARE_FEATURES = ("digits", "capitals", "alphanumerics")


def _reduce_query(query: pl.Expr) -> pl.Expr:
    """Remove stop words, duplicate terms and terms of over 20 characters from the normalized `query`."""
    term = pl.element()
    is_retained = ~term.is_in(text.STOP_WORDS) & (term.str.len_chars() <= _MAX_TERM_LENGTH)
    return text.extract_terms(query).list.filter(is_retained).list.unique(maintain_order=True).list.join(" ")


@memoize
def build_query_versions(context: FeatureContext) -> pl.DataFrame:
    """Return one row per search, with its query as typed (`original`) and reduced to its terms (`normalised`)."""
    queries, counts = context.searches["normalized_query"], count_query_terms(context)
    term = f"[a-z0-9]{{1,{_MAX_TERM_LENGTH}}}"
    is_reduced = queries.str.contains(f"^{term}(?: {term})*$") & (counts["terms"] == counts["all_terms"])
    rows = (~is_reduced).arg_true()
    reduced_queries = queries.clone().scatter(rows, pl.select(_reduce_query(pl.lit(queries[rows]))).to_series())
    return pl.DataFrame({"original": context.searches["query"], "normalised": reduced_queries})


def count_characters(queries: pl.Series) -> pl.DataFrame:
    """Return, for each of `queries`, the counts that `build_form_features` reads."""
    query, space_count = pl.col("query"), pl.col("spaces")
    rows = queries.to_frame("query").with_columns(
        chars=query.str.len_chars(),
        spaces=query.str.count_matches(" ", literal=True),
        is_plain=query.str.contains("^[a-z]+(?: [a-z]+)*$"),
    )
    # The counts of a plain query follow from its spaces, so only the other queries are matched against `patterns`.
    patterns = {"words": r"\S+", "separators": r"[^\p{L}\p{N}]", "urls": r"\.[A-Za-z]{2,}\S*"} | _PATTERNS
    plain_counts = dict.fromkeys(patterns, 0 * space_count) | {"words": space_count + 1, "separators": space_count}
    indices = (~rows["is_plain"]).arg_true()
    other_queries = queries[indices]
    return rows.select("chars", "spaces").with_columns(
        counts.scatter(indices, other_queries.str.count_matches(patterns[counts.name]))
        for counts in rows.select(**plain_counts)
    )


def build_form_features(prefix: str = "") -> dict[str, tuple[pl.Expr, str]]:
    """Return each feature's expression and description, over the columns of `count_characters` with `prefix`."""
    char_count, word_count, space_count, separator_count, url_count = (
        pl.col(prefix + name) for name in ("chars", "words", "spaces", "separators", "urls")
    )
    features = {
        "words": (word_count, "Words"),
        "chars": (char_count, "Characters"),
        "word_length": (safe_divide(char_count - space_count, word_count), "The mean length of words"),
        "alphanumerics": (char_count - separator_count, "Letters and digits"),
        "url_share": (safe_divide(url_count, word_count), "The share of words that look like URLs"),
    }
    for name in _PATTERNS:
        features[name] = pl.col(prefix + name), name.replace("_", " ").capitalize()
    for name in _SHARE_FEATURES:
        features[f"{name}_share"] = safe_divide(features[name][0], char_count), f"The share of {name}"
    return features


def update_character_counts(counts: pl.DataFrame, old_queries: pl.Series, new_queries: pl.Series) -> pl.DataFrame:
    """Return `count_characters(new_queries)`, reusing the `counts` of `old_queries` where the two are equal."""
    rows = new_queries.ne_missing(old_queries).arg_true()
    return pl.DataFrame([counts[new.name].scatter(rows, new) for new in count_characters(new_queries[rows])])


@memoize
def count_version_characters(context: FeatureContext) -> dict[str, pl.DataFrame]:
    """Return `count_characters` of each column of `build_query_versions`."""
    original, normalised = build_query_versions(context)
    counts = count_characters(original)
    return {"original": counts, "normalised": update_character_counts(counts, original, normalised)}
