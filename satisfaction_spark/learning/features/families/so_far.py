"""Cumulative features of a session up to and including the current search."""

import polars as pl

from satisfaction_spark.core import text
from satisfaction_spark.learning.features.family import Family, Feature, Moment, safe_divide, sum_to_row
from satisfaction_spark.learning.features.query_similarity import QUERY_RELATIONS, add_query_similarity
from satisfaction_spark.learning.features.timeline import get_duration_s

searches, clicks, query = pl.col("search_number"), pl.col("n_clicks"), pl.col("normalized_query")
occurrence_number = pl.int_range(1, pl.len() + 1).over("session_row", query)
max_occurrences = pl.col("occurrence_number").cum_max().over("session_row")
distinct_count = sum_to_row(pl.col("occurrence_number") == 1)
pages = clicks + pl.col("n_visit")
mean_position = safe_divide(sum_to_row(pl.col("total_position")), sum_to_row(pl.col("n_positions")))
scroll_depth_px = pl.col("cursor").struct["deepest_scroll_px"]


def _compute_mean(value: pl.Expr) -> pl.Expr:
    return sum_to_row(value) / searches


def _average_over_pairs(column: str) -> pl.Expr:
    return safe_divide(sum_to_row(pl.col(column)), searches - 1)


def _divide_sums(total: pl.Expr, count: pl.Expr) -> pl.Expr:
    return safe_divide(sum_to_row(total), sum_to_row(count))


FAMILY = Family(
    doc="The session up to and including this search (Feild 2009, table 5; Liu et al. 2014; Hassan et al. 2014).",
    available_at=Moment.SEARCH_END,
    prepare=lambda context: add_query_similarity(context).with_columns(occurrence_number=occurrence_number),
    features=[
        Feature("searches", searches, "Searches."),
        Feature("goals", sum_to_row(pl.col("row") == pl.col("goal_row")), "Goals."),
        Feature("distinct_queries", distinct_count, "Distinct queries."),
        Feature("distinct_share", distinct_count / searches, "Distinct queries per search."),
        Feature("most_repeats", max_occurrences, "The count of the most frequent query."),
        Feature("most_repeats_share", max_occurrences / searches, "The most frequent query's share of searches."),
        Feature("jaccard", _average_over_pairs("jaccard"), "The mean term overlap of adjacent queries."),
        Feature("added_terms", _average_over_pairs("added_terms"), "The mean number of terms added to a query."),
        *(
            Feature(f"{name}_share", _compute_mean(value), f"The share of searches whose query {relation}.")
            for name, (value, relation) in QUERY_RELATIONS.items()
        ),
        Feature("chars_per_query", _compute_mean(query.str.len_chars()), "The mean length of a query."),
        Feature("questions", sum_to_row(text.is_question(query)), "Queries that were questions."),
        Feature("operators", sum_to_row(text.has_operator(pl.col("query"))), "Queries with an operator."),
        Feature("page_turns", sum_to_row(pl.col("n_page")), "Turns to another page of results."),
        Feature("repeats", sum_to_row(pl.col("repeats")), "Further requests for a search's text."),
        Feature("result_pages_per_search", _compute_mean(pl.col("n_page") + 1), "Result pages seen per search."),
        Feature("clicks", sum_to_row(clicks), "Clicks."),
        Feature("clicks_per_search", _compute_mean(clicks), "Clicks per search."),
        Feature("pages", sum_to_row(pages), "Pages visited, from results or not."),
        Feature("pages_per_search", _compute_mean(pages), "Pages visited per search."),
        Feature("revisits_per_search", _compute_mean(pl.col("n_revisits")), "Repeat clicks on a result, per search."),
        Feature("abandoned", sum_to_row(clicks == 0), "Searches with no click."),
        Feature("abandoned_share", _compute_mean(clicks == 0), "The share of searches with no click."),
        Feature("long_click_share", _compute_mean(pl.col("n_long") > 0), "The share of searches with a long click."),
        Feature("quick_backs", sum_to_row(pl.col("n_quick")), "Quick backs."),
        Feature("mean_dwell_s", _divide_sums(pl.col("total_dwell"), pl.col("n_dwells")), "The mean dwell."),
        Feature("mean_position", mean_position, "The mean click position."),
        Feature("scroll_px", _divide_sums(scroll_depth_px, scroll_depth_px.is_not_null()), "The mean deepest scroll."),
        Feature("elapsed_s", get_duration_s("start", "end"), "Time since the session began."),
    ],
)
