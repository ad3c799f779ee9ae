"""Classifies why a query had no results, and the type of correction suggested (after Sarigil et al. 2017)."""

import polars as pl
from rapidfuzz.distance import OSA

from satisfaction_spark.analysis.rescues.rewrites import generate_respellings
from satisfaction_spark.core import text

CAUSES = ("url", "malformed_url", "gibberish", "typo", "unknown_term", "too_many_terms", "other")
CORRECTION_TYPES = ["split", "typo", "joined", "punctuation", "term"]
CORRECTION_TYPES += ["url_split", "url_typo", "url_term", "url_order", "url_punctuation", "url_domain"]
_TOO_MANY_TERMS = 4

_URL_LIKE = r"(?:^|\s)(?:ht+ps?[:;/]|w{2,4}[.,]|www\w)|\w[.,](?:com|org|net|con|cmo|ocm|co\.\w\w)\b"
_WELL_FORMED_URL = r"(?:^|\s)(?:https?://)?(?:[\w-]+\.)+[a-z]{2,6}(?::\d+)?(?:[/?#]\S*)?(?:\s|$)"
_MISTYPED_URL = r"(?:^|\s|/)(?:ww\.|wwww|www\w)|\.(?:con|cmo|ocm|cm|om|comm)(?:/|\s|$)|^(?:https?://)?www\.[\w-]+$"
_REPEATED_LETTER = "|".join(letter * 4 for letter in "abcdefghijklmnopqrstuvwxyz")
_GIBBERISH = rf"[b-df-hj-np-tv-xz]{{7}}|(?:^|\s)[b-df-hj-np-tv-xz]{{6}}(?:\s|$)|asdf|qwert|zxcv|hjkl|{_REPEATED_LETTER}"
_URL_AFFIXES = r"^(?:https?://)?(?:w{2,4}\.)?|(?:\.[a-z]{2,3})?\.[a-z]{2,6}/?$"
_MAX_TYPO_DISTANCE = 0.15  # The maximum normalized edit distance of a typo in a long query.
query = pl.col("query")


def _get_first_match(cases: dict[str, pl.Expr], default: str) -> pl.Expr:
    return pl.coalesce(*(pl.when(condition).then(pl.lit(name)) for name, condition in cases.items()), pl.lit(default))


def _is_url_like(original: pl.Expr) -> pl.Expr:
    return text.is_url(original) | original.str.contains(_URL_LIKE)


def classify_causes(queries: pl.Series, vocabulary: pl.DataFrame) -> pl.DataFrame:
    """Return each distinct normalized `query` with its `cause`, the first of `CAUSES` that matches."""
    rows = queries.unique().to_frame("query").with_columns(terms=text.extract_terms(query))
    terms = pl.col("terms").list
    rows = rows.with_columns(unknown=terms.eval(~pl.element().is_in(vocabulary["term"].implode())).list.sum())
    respelled_queries = generate_respellings(rows["query"], vocabulary, max_edits=1, max_repairs=1)["query"]
    cases = {
        "url": _is_url_like(query) & query.str.contains(_WELL_FORMED_URL) & ~query.str.contains(_MISTYPED_URL),
        "malformed_url": _is_url_like(query),
        "gibberish": (pl.col("unknown") == terms.len()) & (query.str.contains(_GIBBERISH) | (terms.len() == 0)),
        "typo": query.is_in(respelled_queries.implode()),
        "unknown_term": pl.col("unknown") > 0,
        "too_many_terms": terms.len() >= _TOO_MANY_TERMS,
    }
    return rows.select(query, cause=_get_first_match(cases, "other"))


def classify_correction(original: pl.Expr, suggestion: pl.Expr) -> pl.Expr:
    """Return which of `CORRECTION_TYPES` (Sarigil's M1 to M11) maps normalized `original` to `suggestion`."""

    def map_pair(transform: pl.Expr) -> pl.Expr:
        return pl.concat_list(original, suggestion).list.eval(transform)

    def is_equal_after(transform: pl.Expr) -> pl.Expr:
        return map_pair(transform).list.first() == map_pair(transform).list.last()

    element = pl.element()
    name, spaces = element.str.replace_all(_URL_AFFIXES, ""), map_pair(element.str.count_matches(" "))
    url_cases = {
        "url_split": ~_is_url_like(suggestion),
        "url_domain": is_equal_after(name),
        "url_punctuation": is_equal_after(name.str.replace_all(r"\W", "")),
        "url_order": is_equal_after(name.str.extract_all(r"\w+").list.sort().list.join(" ")),
        "url_typo": text.score_pairs(OSA.distance, map_pair(name).list.first(), map_pair(name).list.last()) == 1,
    }
    is_respaced = is_equal_after(element.str.replace_all(" ", ""))
    word_cases = {
        "split": is_respaced & (spaces.list.first() < spaces.list.last()),
        "joined": is_respaced & (spaces.list.first() > spaces.list.last()),
        "punctuation": ~is_respaced & is_equal_after(element.str.replace_all(r"\W", "")),
        "typo": text.is_small_edit(original, suggestion)
        | (text.score_pairs(OSA.normalized_distance, original, suggestion) <= _MAX_TYPO_DISTANCE),
    }
    url_type, word_type = _get_first_match(url_cases, "url_term"), _get_first_match(word_cases, "term")
    return pl.when(_is_url_like(original)).then(url_type).otherwise(word_type)
