"""Tests that models and serving history exclude text entered by only one person."""

from dataclasses import replace

import polars as pl

from satisfaction_spark import Settings, score, train
from satisfaction_spark.learning import serving
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.search_context import SearchContext
from satisfaction_spark.spark.arrow import collect_frame, distribute_frame
from satisfaction_spark.spark.session import open_persist_scope
from tests.support import run_user_pass


def test_a_model_excludes_text_of_one_person_and_serving_matches_batch_scores(spark, simulated_tables):
    """One account has 40 user ids, each of which is logged in only until its last search."""
    settings = Settings(training={"max_trees": 2})
    searches = run_user_pass(simulated_tables["events"])["searches"]
    is_private = pl.col("user_id").rank("dense") <= 40
    is_last = pl.col("timestamp") == pl.col("timestamp").max().over("user_id")
    searches = searches.with_columns(
        *(
            pl.when(is_private).then(pl.lit("kowalczyk")).otherwise(name).alias(name)
            for name in ("query", "normalized_query", "market")
        ),
        account_id=pl.when(is_private & ~is_last).then(pl.lit("ann")),
    )
    stored_searches = distribute_frame(spark, searches)
    model = train(stored_searches, tasks=["search_failure"], settings=settings)[0]["search_failure"].model
    with open_persist_scope() as persist:
        columns = serving.get_history_columns()
        history = SearchContext.from_dataframes(stored_searches, None, settings, persist).shared_history
        history = history.select("normalized_query", "date", *columns).rename(columns).sort("normalized_query", "date")
    assert b"kowalczyk" not in model.to_json()
    assert len(history) > 0
    assert "kowalczyk" not in history["normalized_query"]

    def score_batch(model):
        return collect_frame(score(stored_searches, model, settings)).sort("search_id")["score"]

    context = FeatureContext(serving._add_query_history(searches, history), settings)
    serving_scores = context.searches.with_columns(score=model.predict(context)).sort("search_id")
    assert (score_batch(model) - serving_scores["score"]).abs().max() < 1e-6
    # A model of the previous release still uses the history of three user ids.
    is_different = (score_batch(replace(model, requires_shared_history=False)) - serving_scores["score"]).abs() > 1e-6
    assert set(serving_scores.filter(is_different)["normalized_query"]) == {"kowalczyk"}
