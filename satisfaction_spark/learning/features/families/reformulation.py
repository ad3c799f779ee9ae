"""Features of a query relative to the previous query of its session."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment, get_previous
from satisfaction_spark.learning.features.query_similarity import QUERY_RELATIONS, add_query_similarity
from satisfaction_spark.sessions.goals import REFORMULATIONS

FAMILY = Family(
    doc="The query's index in its session, and how it differs from the previous query (Feild 2009).",
    available_at=Moment.BEFORE_SUBMISSION,
    prepare=add_query_similarity,
    features=[
        Feature("search_number", pl.col("search_number"), "Its 1-based index in the session."),
        Feature("goal_search_number", pl.col("row") - pl.col("goal_row") + 1, "Its 1-based index in the goal."),
        Feature("since_previous_s", get_previous(pl.col("duration_s")), "Time since the previous search."),
        Feature("jaccard", pl.col("jaccard"), "The share of terms that it has in common with the previous query."),
        Feature("edit_similarity", pl.col("edit_similarity"), "Its normalised edit similarity to the previous query."),
        Feature("added_terms", pl.col("added_terms"), "Terms that the previous query lacked."),
        Feature("dropped_terms", pl.col("dropped_terms"), "Terms of the previous query that it lacks."),
        *(Feature(name, value, f"Whether it {relation}.") for name, (value, relation) in QUERY_RELATIONS.items()),
        *(
            Feature(f"is_{kind}", pl.col("reformulation").eq_missing(kind), f"Whether its reformulation is `{kind}`.")
            for kind in REFORMULATIONS
        ),
    ],
)
