"""Tests of the features, labels and model of the `no_answer` task."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from satisfaction_spark import Settings, train
from satisfaction_spark.core.settings import DEFAULT_SETTINGS
from satisfaction_spark.learning import datasets, encoders
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.extraction import compute_features
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.features.units import get_unit_keys
from satisfaction_spark.simulation.log import simulate_block
from satisfaction_spark.simulation.population import SimulationConfig
from satisfaction_spark.spark.arrow import distribute_frame
from tests.support import build_query, run_user_pass

DAY_S = 86_400


def compute_frequencies(events):
    context = FeatureContext(run_user_pass(events)["searches"], DEFAULT_SETTINGS)
    examples = datasets.build_log_dataset("no_answer", context, 2**62).examples
    state = encoders.get_encoder("frequencies").fit(examples)
    features = encoders.apply_encoder("frequencies", state, context, examples.task).rename(
        lambda name: name.partition(".")[2]
    )
    return get_unit_keys(context, Unit.SEARCH).select("user_id", "timestamp").hstack(features), state


def test_frequencies_match_a_worked_example():
    first_day_events = [build_query(0, "red sofa", user=user, result_count=9) for user in "abc"]
    first_day_events += [
        build_query(0, "sofa", user="d", result_count=9),
        *(build_query(0, "couch", user=user, result_count=0) for user in "efg"),
    ]
    features, state = compute_frequencies(
        [*first_day_events, build_query(DAY_S, "The Red sfoa", user="z", result_count=0)]
    )
    last_row = features.row(-1, named=True)
    assert last_row["original_total_word_frequency"] == 0
    assert (last_row["normalised_min_word_frequency"], last_row["normalised_total_word_frequency"]) == (0, 750_000)
    assert (last_row["corrected_query_frequency"], last_row["corrected_total_word_frequency"]) == (750_000, 1_750_000)
    assert (last_row["corrected_words"], last_row["corrected_chars"]) == (2, 8)
    assert features.head(7)["normalised_min_word_frequency"].is_null().all()
    assert state["normalised_queries"]["text"] == ["red sofa"]


def test_frequencies_do_not_depend_on_the_same_or_later_days(simulated_tables):
    events, day = simulated_tables["events"], pl.col("timestamp").dt.ordinal_day()
    altered_events = events.filter(day <= 15).with_columns(
        result_count=pl.when(day < 15).then("result_count").otherwise(0)
    )
    assert_frame_equal(*(compute_frequencies(variant)[0].filter(day <= 15) for variant in (events, altered_events)))


def test_query_form_features_match_a_worked_example():
    context = FeatureContext(run_user_pass([build_query(0, '"The TV" +4k-tv shop.com')])["searches"], DEFAULT_SETTINGS)
    features = (
        compute_features(context, Unit.SEARCH, ["query_form"])
        .rename(lambda name: name.partition(".")[2])
        .row(0, named=True)
    )
    names = ("words", "chars", "plus_signs", "minus_signs", "quotation_marks", "digits", "capitals", "url_share")
    assert [features[f"original_{name}"] for name in names] == [4, 24, 1, 1, 2, 1, 3, 0.25]
    assert [features[f"normalised_{name}"] for name in names[:2]] == [3, len("tv 4k shop.com")]


def test_the_few_results_setting_determines_the_label():
    searches = run_user_pass(
        [
            build_query(0, "a", result_count=0),
            build_query(60, "b", result_count=3),
            build_query(120, "c", result_count=4),
        ]
    )["searches"]
    context = FeatureContext(searches, Settings(no_answer={"few_results": 3}))
    assert datasets.build_log_dataset("no_answer", context, 2**62).examples.y.tolist() == [1, 1, 0]


def test_the_model_outperforms_baselines_on_later_days_and_is_calibrated(spark):
    searches = run_user_pass(simulate_block(0, SimulationConfig(user_count=2_000, rater_count=0))["events"])["searches"]
    training_result = train(
        distribute_frame(spark, searches), None, ["no_answer"], Settings(training={"max_trees": 8})
    )[0]["no_answer"]
    evaluation, feature_sets = training_result.evaluation, training_result.evaluation["feature_sets"]
    assert (evaluation["split"], evaluation["published"]) == ("time", "model")
    assert evaluation["value"] >= 0.95
    assert (
        feature_sets["without_the_query"]["value"] < feature_sets["without_frequencies"]["value"] < evaluation["value"]
    )
    assert training_result.held_out.scores.mean() == pytest.approx(evaluation["mean_label"], abs=0.01)
    assert len(evaluation["days"]) >= 5
    assert min(day["value"] for day in evaluation["days"]) > 0.9
