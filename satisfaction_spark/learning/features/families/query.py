"""Features of the query text."""

import polars as pl

from satisfaction_spark.core import text
from satisfaction_spark.learning.features.family import Family, Feature, Moment, safe_divide
from satisfaction_spark.learning.features.query_similarity import count_query_terms

query = pl.col("normalized_query")
chars = query.str.len_chars()

FAMILY = Family(
    doc="Properties of the query text.",
    available_at=Moment.BEFORE_SUBMISSION,
    prepare=lambda context: context.searches.with_columns(*count_query_terms(context)),
    features=[
        Feature("chars", chars, "Length in characters."),
        Feature("terms", pl.col("all_terms"), "Length in terms."),
        Feature("words", query.str.count_matches(" ", literal=True) + 1, "Space-separated tokens."),
        Feature("stop_words", pl.col("stop_words"), "English stop words."),
        Feature("digit_share", safe_divide(query.str.count_matches("[0-9]"), chars), "The share of digits."),
        Feature("bytes_per_char", safe_divide(query.str.len_bytes(), chars), "Mean UTF-8 bytes per character."),
        Feature("is_url", text.is_url(query), "Whether it is a web address."),
        Feature("is_question", text.is_question(query), "Whether it is a question."),
        Feature("has_operator", text.has_operator(pl.col("query")), "Whether it has a search operator."),
    ],
)
