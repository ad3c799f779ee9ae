"""Query normalization, tokenization and comparison for any script, vectorized over Polars columns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl
from rapidfuzz import process
from rapidfuzz.distance import OSA

STOP_WORDS = ["a", "an", "and", "at", "by", "do", "for", "how", "i", "in", "is", "my", "of", "on", "or", "the", "to"]
STOP_WORDS += ["what", "with"]

# Letters of scripts that are written without spaces.
_UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]&&\w]"
_DOUBLED_RUN = rf"{_UNSPACED}({_UNSPACED}{{2,}}){_UNSPACED}|({_UNSPACED}){_UNSPACED}"
_WORD = rf"[\w--{_UNSPACED}]+"
_SPACED_TERM = rf"{_WORD}(?:['.]{_WORD})*[+#]*"
_TERM = rf"{_UNSPACED}{{1,2}}|{_SPACED_TERM}|\p{{Emoji_Presentation}}"
_URL = r"^(?:https?://|www\.)\S+$|^[\w.-]+\.(?:com|org|net|edu|gov|io|co|info|de|fr|uk|cn|jp|ru|br|in)(?:/\S*)?$"
_QUESTION = (
    r"[?¿؟]|^(?:who|what|when|where|why|which|how|can i|do i|does|is|are|should)\b"
    r"|^(?:wie|warum|cómo|qué|comment|pourquoi|как|почему|что)\b|怎么|如何|什么|吗$|ですか$"
)
_OPERATOR = r'"[^"]+"|(?:^|\s)[-+]\p{L}|\b(?:site|filetype|intitle|inurl|title|author):\S|\S\s(?:AND|OR|NOT)\s\S|\w\*'


def normalize_query(query: pl.Expr) -> pl.Expr:
    """Return `query` in NFKC form and lower case, with single spaces."""
    is_clean = query.str.contains(r"^[!-@\[-~]+(?: [!-@\[-~]+)*$")  # Most queries are clean and skip the slow path.
    text = pl.when(~is_clean).then(query).str.normalize("NFKC").str.to_lowercase()
    text = text.str.replace_all(r"[\u200b\u200e\u200f\ufeff]", "").str.replace_all(r"[\s\p{Cc}]+", " ")
    return pl.coalesce(text.str.strip_chars(" "), query)


def extract_terms(text: pl.Expr) -> pl.Expr:
    """Return the terms of normalized `text`: words, and character bigrams for scripts without spaces."""
    is_alphanumeric = text.str.contains(r"^[a-z0-9 ]+$")
    # Doubling each letter and trimming both ends of the run turns ABC into ABBC, which splits into AB and BC.
    doubled_text = pl.when(~is_alphanumeric).then(text).str.replace_all(_UNSPACED, "${0}${0}")
    bigram_text = doubled_text.str.replace_all(_DOUBLED_RUN, "${1}${2}")
    return pl.when(is_alphanumeric).then(text.str.split(" ")).otherwise(bigram_text.str.extract_all(_TERM))


def extract_content_terms(text: pl.Expr) -> pl.Expr:
    """Return the distinct terms of `text` that are not stop words."""
    return extract_terms(text).list.set_difference(STOP_WORDS)


def split_tokens(text: pl.Expr) -> pl.Expr:
    """Split `text` into words and the single characters between them. Their concatenation equals `text`."""
    return text.str.extract_all(rf"{_SPACED_TERM}|(?s:.)")


def is_word(token: pl.Expr) -> pl.Expr:
    return token.str.contains(f"^{_WORD}")


def is_url(text: pl.Expr) -> pl.Expr:
    return text.str.contains(_URL)


def is_question(text: pl.Expr) -> pl.Expr:
    return text.str.contains(_QUESTION)


def has_operator(query: pl.Expr) -> pl.Expr:
    """Return whether the raw `query` has a quoted phrase, a sign, a field prefix, a wildcard or a Boolean operator."""
    return query.str.contains(_OPERATOR)


def score_pairs(scorer: Callable[..., Any], left: pl.Expr, right: pl.Expr, **options: Any) -> pl.Expr:
    """Apply the RapidFuzz `scorer` to each row. A row where `left` or `right` is null is skipped and scores null."""

    def score_batch(columns: Sequence[pl.Series]) -> pl.Series:
        is_valid = columns[0].is_not_null() & columns[1].is_not_null()
        scores = np.full(len(is_valid), np.nan)
        if is_valid.any():
            operands = (column.filter(is_valid).to_list() for column in columns)
            scores[is_valid.to_numpy()] = process.cpdist(*operands, scorer=scorer, **options)
        return pl.Series(scores, nan_to_null=True)

    return pl.map_batches([left, right], score_batch, return_dtype=pl.Float64)


def is_small_edit(left: pl.Expr, right: pl.Expr) -> pl.Expr:
    """Return whether `left` and `right` are at most one edit apart, or two if either has at least 6 characters."""
    lengths = left.str.len_chars().cast(pl.Int32), right.str.len_chars().cast(pl.Int32)
    has_similar_length = (lengths[0] - lengths[1]).abs() <= 2
    edits = score_pairs(OSA.distance, pl.when(has_similar_length).then(left), right, score_cutoff=2)
    return (edits <= pl.when(pl.max_horizontal(lengths) >= 6).then(2).otherwise(1)).fill_null(False)


def count_shared_terms(queries: pl.Series) -> pl.DataFrame:
    """Count each query's distinct `terms` other than stop words, and those `shared` with the previous query.

    `all_terms` and `stop_words` count every occurrence.
    """
    lists = queries.to_frame("text").select(term=extract_terms(pl.col("text"))).with_row_index("row")
    terms = lists.explode("term").drop_nulls("term")
    rows, is_stop_word = terms["row"].to_numpy(), terms["term"].is_in(STOP_WORDS).to_numpy()
    term_ids = terms["term"].cast(pl.Categorical(pl.Categories.random())).to_physical().cast(pl.Int64).to_numpy()
    # Sorting makes each term's rows adjacent, which is several times faster than intersecting lists.
    keys = np.sort((term_ids << 32 | rows)[~is_stop_word])
    key_rows, gaps = keys & (2**32 - 1), np.diff(keys, prepend=-2)
    row_indices = {
        "terms": key_rows[gaps > 0],
        "shared": key_rows[gaps == 1],
        "all_terms": rows,
        "stop_words": rows[is_stop_word],
    }
    return pl.DataFrame({name: np.bincount(indices, minlength=len(queries)) for name, indices in row_indices.items()})
