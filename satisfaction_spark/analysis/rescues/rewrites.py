"""Generates rewrites from the vocabulary alone: respelling, splitting and joining words, and dropping the rarest."""

import math

import polars as pl

from satisfaction_spark.core import spelling, text

_EDIT_COST = math.log(30)  # A repair must make the query this many times likelier for each edit.
_UNKNOWN_LETTER_COST = math.log(5)  # An unknown word's probability decreases with its length.
_MAX_REPAIRS, _BEAM_WIDTH = 3, 3
query, rewrite, word, fit = pl.col("query"), pl.col("rewrite"), pl.col("word"), pl.col("fit")


def generate_respellings(
    queries: pl.Series, vocabulary: pl.DataFrame, max_edits: int, max_repairs: int = _MAX_REPAIRS
) -> pl.DataFrame:
    """Return up to three `rewrite` rows per `query`, with the `kind` of the first repair and the score `fit`.

    This is a unigram noisy channel model: `fit` is the log likelihood ratio of rewrite to query, minus the edit costs.
    """
    beam = pl.DataFrame({"query": queries}).with_columns(rewrite=query, kind=pl.lit(None, pl.String), fit=0.0)
    replacements = _find_replacements(_extract_words(queries)["word"].unique(), vocabulary, max_edits)
    beams = []
    for _ in range(max_repairs):
        repairs = _generate_repairs(beam["rewrite"].unique(), replacements, vocabulary)
        beam = beam.join(repairs, on="rewrite", suffix="_more").select(
            query, rewrite="repaired", kind=pl.coalesce("kind", "kind_more"), fit=fit + pl.col("fit_more")
        )
        beams.append(beam := _prune_beam(beam))
        if beam.is_empty():
            break
    return _prune_beam(pl.concat(beams))


def _prune_beam(rewrites: pl.DataFrame) -> pl.DataFrame:
    rows = rewrites.filter(rewrite != query).sort(-fit.round(9), "rewrite", "kind")
    return rows.unique(["query", "rewrite"], keep="first", maintain_order=True).group_by("query").head(_BEAM_WIDTH)


def _extract_words(texts: pl.Series) -> pl.DataFrame:
    """Return one row per text and `word`, with its `start` offset and the `following` word if one space follows it."""
    length = word.str.len_chars().cast(pl.Int64)
    rows = pl.DataFrame({"rewrite": texts}).with_columns(word=text.split_tokens(rewrite)).explode("word").drop_nulls()
    is_spaced = (word.shift(-1) == " ") & (rewrite == rewrite.shift(-2)) & text.is_word(word.shift(-2))
    start = (length.cum_sum() - length).over("rewrite")
    return rows.with_columns(start=start, following=pl.when(is_spaced).then(word.shift(-2))).filter(text.is_word(word))


def _get_frequency(term: pl.Expr, vocabulary: pl.DataFrame) -> pl.Expr:
    return term.replace_strict(vocabulary["term"], vocabulary["searches"], default=None, return_dtype=pl.Float64)


def _score_term(term: pl.Expr, vocabulary: pl.DataFrame) -> pl.Expr:
    """Return the log probability of `term`."""
    unknown_score = -_UNKNOWN_LETTER_COST * term.str.len_chars()
    log_total = math.log(max(vocabulary["searches"].sum(), 1))
    return _get_frequency(term, vocabulary).log().fill_null(unknown_score) - log_total


def _find_replacements(words: pl.Series, vocabulary: pl.DataFrame, max_edits: int) -> pl.DataFrame:
    """Return likelier replacements per `word`. Only an unknown word with no term one edit away is searched further."""
    matches = spelling.find_similar_terms(words, vocabulary["term"])
    if max_edits > 1:
        unmatched_words = words.filter(~words.is_in(pl.concat([vocabulary["term"], matches["term"]]).implode()))
        matches = pl.concat([matches, spelling.find_similar_terms(unmatched_words, vocabulary["term"], max_edits)])
    gain = _score_term(pl.col("candidate"), vocabulary) - _score_term(pl.col("term"), vocabulary)
    return matches.select(word="term", replacement="candidate", fit=gain - _EDIT_COST * pl.col("edits")).filter(fit > 0)


def _generate_repairs(texts: pl.Series, replacements: pl.DataFrame, vocabulary: pl.DataFrame) -> pl.DataFrame:
    """Return every single repair that increases the likelihood of one of `texts`."""
    word_score = _score_term(word, vocabulary)
    words = _extract_words(texts).with_columns(old_score=word_score, length=word.str.len_chars())
    following, is_unknown = pl.col("following"), _get_frequency(word, vocabulary).is_null()
    pairs = words.drop_nulls("following").with_columns(
        word=word + following,
        old_score=pl.col("old_score") + _score_term(following, vocabulary),
        length=pl.col("length") + 1 + following.str.len_chars(),
        has_unknown=is_unknown | _get_frequency(following, vocabulary).is_null(),
    )
    joins = pairs.filter(~is_unknown, ~word.str.contains(r"^\d+$"))
    resplits = _generate_splits(pairs.filter("has_unknown"), vocabulary)
    repairs = {
        "spelling": pl.concat([words.join(replacements, on="word"), resplits], how="diagonal_relaxed"),
        "split": _generate_splits(words, vocabulary),
        "joined": joins.with_columns(replacement=word, fit=word_score - pl.col("old_score") - _EDIT_COST),
    }
    start = pl.col("start")
    new_text = rewrite.str.head(start) + pl.col("replacement") + rewrite.str.slice(start + pl.col("length"))
    return pl.concat(
        rows.filter(fit > 0).select(rewrite, fit, repaired=new_text, kind=pl.lit(kind))
        for kind, rows in repairs.items()
    )


def _generate_splits(words: pl.DataFrame, vocabulary: pl.DataFrame) -> pl.DataFrame:
    """Return each split of a `word` into two vocabulary terms. Numbers are not split."""
    left, right, length = pl.col("left"), pl.col("right"), word.str.len_chars()
    splits = words.select(word.unique()).filter(length <= 2 * spelling.MAX_TERM_CHARS, ~word.str.contains(r"^\d+$"))
    splits = splits.with_columns(offset=pl.int_ranges(1, length)).explode("offset")
    splits = splits.select(word, left=word.str.head(pl.col("offset")), right=word.str.slice(pl.col("offset")))
    splits = splits.filter(left.is_in(vocabulary["term"].implode())).filter(right.is_in(vocabulary["term"].implode()))
    new_score = _score_term(left, vocabulary) + _score_term(right, vocabulary)
    splits = splits.select(word, replacement=left + " " + right, new_score=new_score)
    return words.join(splits, on="word").with_columns(fit=pl.col("new_score") - pl.col("old_score") - _EDIT_COST)


def drop_rarest_terms(queries: pl.Series, vocabulary: pl.DataFrame) -> pl.DataFrame:
    """Return a `rewrite` without the rarest word for each `query` that has two or more non-stop words."""
    words = pl.DataFrame({"query": queries}).with_columns(word=query.str.replace_all('"', "").str.split(" "))
    words = words.explode("word").with_row_index("row")
    terms = words.select("row", query, term=text.extract_terms(word)).explode("term")
    terms = terms.filter(~pl.col("term").is_in(text.STOP_WORDS))
    frequency = _get_frequency(pl.col("term"), vocabulary).fill_null(0)
    content = terms.group_by("row", "query").agg(searches=frequency.min()).filter(pl.len().over("query") > 1)
    rarest_words = content.sort("searches", "row", descending=[False, True]).unique("query", keep="first")
    other_words = words.join(rarest_words, on="query", how="semi").join(rarest_words, on="row", how="anti").sort("row")
    trailing_stop_words = rf"(?: (?:{'|'.join(text.STOP_WORDS)}))+$"
    rewrites = other_words.group_by("query").agg(rewrite=word.str.join(" "))
    return rewrites.with_columns(rewrite.str.replace(trailing_stop_words, ""))
