"""Statistics of sessions with and without a switch over all users, shared by both switch encoders."""

from typing import TypedDict

import numpy as np
import polars as pl

from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.context import FeatureContext, memoize
from satisfaction_spark.learning.features.extraction import evaluate_expressions
from satisfaction_spark.learning.features.family import Moment, Unit, safe_divide, sum_session
from satisfaction_spark.learning.features.timeline import get_duration_s
from satisfaction_spark.learning.features.trails import build_transitions

_SHORT_PAUSE_S, _LONG_PAUSE_S = 10, 30

letter, gap_s, session = pl.col("letter"), pl.col("gap_s"), pl.col("session")
_is_query = letter.is_in(["Q", "R"])
_pause_letter = pl.when(gap_s < _SHORT_PAUSE_S).then(pl.lit("q")).when(gap_s < _LONG_PAUSE_S).then(pl.lit("K"))
_PLAIN_ALPHABET = pl.when(_is_query).then(pl.lit("Q")).otherwise(pl.lit("C"))
_TIMED_ALPHABET = pl.when(_is_query).then(_pause_letter.otherwise(pl.lit("Q"))).otherwise(letter)

# Savenkov's (2013) trail models: each has an alphabet and a context length.
NGRAM_MODELS = {
    "plain_markov": (_PLAIN_ALPHABET, 1),
    "timed_markov": (_TIMED_ALPHABET, 1),
    "timed_3gram": (_TIMED_ALPHABET, 2),
}

_PAUSES = ("max_dwell_s", "first_click_s", pl.when(pl.col("n_clicks") == 0).then("duration_s"))
MEASURES = {
    "searches": pl.col("search_number"),
    "clicks": sum_session(pl.col("n_clicks")),
    "abandoned": sum_session(pl.col("n_clicks") == 0),
    "duration_s": get_duration_s(pl.col("timestamp").gather(pl.col("session_row")), "session_end"),
    "mean_dwell_s": safe_divide(sum_session(pl.col("total_dwell")), sum_session(pl.col("n_dwells"))),
    "mean_position": safe_divide(sum_session(pl.col("total_position")), sum_session(pl.col("n_positions"))),
    "first_click_s": pl.col("first_click_s").gather(pl.col("session_row")),
    "longest_pause_s": pl.max_horizontal(*_PAUSES).max().over("session_row"),
    "ends_on_click": pl.col("n_clicks") > 0,
}
_PRIOR_ROWS = 5
_DEFAULT_PROBABILITY = 0.02  # The probability, under either label, of a transition that is absent from the statistics.


class SwitchStatistics(TypedDict):
    rate: float
    means: list[dict[str, float]]
    chances: dict[str, list[dict[str, float]]]


@memoize
def count_ngrams(context: FeatureContext, model: str) -> pl.DataFrame:
    """Return one row per `session` index and `gram`, with its `count` and its `context`: all but the last letter."""
    alphabet, context_length = NGRAM_MODELS[model]
    actions = build_transitions(context, Moment.SESSION_END).filter(letter.is_in(["Q", "R", "S", "M", "L"]))
    actions = actions.select(letter=alphabet, session=context.searches["session_row"].rle_id()[actions["row"]])

    def shift_letter(offset: int, padding: str) -> pl.Expr:
        return pl.when(session == session.shift(offset)).then(letter.shift(offset)).otherwise(pl.lit(padding))

    prefix = pl.concat_str(shift_letter(offset, "^") for offset in reversed(range(context_length)))
    ngrams = actions.select(session, context=prefix, gram=pl.concat_str(prefix, shift_letter(-1, "E")))
    return ngrams.group_by("session", "context", "gram").len("count").sort("session", "gram")


@memoize
def get_session_measures(context: FeatureContext) -> pl.DataFrame:
    return evaluate_expressions(context, Unit.SESSION, MEASURES).cast(pl.Float64)


def fit_switch_statistics(examples: Examples) -> SwitchStatistics:
    """Return the switch `rate`, the measures' `means` by label, and n-gram probabilities by model and label."""
    context, labels = examples.context, examples.y
    measures = get_session_measures(context)
    means = [measures.filter(labels == label).mean().fill_null(0).row(0, named=True) for label in (0, 1)]
    probabilities = {}
    for model in NGRAM_MODELS:
        ngrams = count_ngrams(context, model)
        label, count = pl.lit(pl.Series(labels[ngrams["session"].to_numpy()], nan_to_null=True)), pl.col("count")
        counts = ngrams.with_columns(negative=count * (1 - label), positive=count * label).drop_nulls()
        counts = counts.group_by("context", "gram").agg(pl.col("count", "negative", "positive").sum()).sort("gram")
        prior, class_counts = count / count.sum().over("context"), pl.col("negative", "positive")
        smoothed_shares = (class_counts + _PRIOR_ROWS * prior) / (class_counts.sum().over("context") + _PRIOR_ROWS)
        table = counts.select("gram", smoothed_shares)
        probabilities[model] = [dict(table.select("gram", column).rows()) for column in ("negative", "positive")]
    return {"rate": examples.smoothed_rate, "means": means, "chances": probabilities}


def add_probabilities(context: FeatureContext, model: str, statistics: SwitchStatistics) -> pl.DataFrame:
    """Return the n-grams of `model` with their probabilities under each label, `chance_0` and `chance_1`."""
    columns = {
        f"chance_{label}": pl.col("gram").replace_strict(table, default=_DEFAULT_PROBABILITY, return_dtype=pl.Float64)
        for label, table in enumerate(statistics["chances"][model])
    }
    return count_ngrams(context, model).with_columns(**columns)


def sum_log_ratios(ngrams: pl.DataFrame) -> np.ndarray:
    """Return each session's log-likelihood ratio of switch to no switch. Every session has at least one n-gram."""
    log_ratios = (ngrams["count"] * (ngrams["chance_1"] / ngrams["chance_0"]).log()).to_numpy()
    return np.bincount(ngrams["session"].to_numpy(), log_ratios)
