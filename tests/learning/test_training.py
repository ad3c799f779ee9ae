"""Tests of training, evaluation, scoring and promotion on a simulated log."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

from satisfaction_spark import score, train
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.learning import datasets, trainer
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.units import get_unit_keys
from satisfaction_spark.learning.model import BASELINE_ONLY, EnsembleConfig, Model, assign_leaves, build_features
from satisfaction_spark.learning.promotion import should_promote_model
from satisfaction_spark.learning.search_context import SearchContext
from satisfaction_spark.learning.tasks.task import get_task, list_tasks
from satisfaction_spark.learning.training_plan import plan_training
from satisfaction_spark.spark.arrow import collect_frame, distribute_frame
from tests.support import run_user_pass

SWITCHING_TASKS = ("switch", "next_switch", "switch_reason", "defection", "better_engine", "cross_device_performance")
# `SWITCHING_TASKS` need a longer log and are tested in test_switching.py.
TASKS = [name for name in list_tasks() if name not in SWITCHING_TASKS]
FAST_SETTINGS = Settings(training={"max_trees": 4, "folds": 3})


@pytest.fixture(scope="module")
def searches(simulated_tables):
    markets = "m" + (pl.col("user_id").str.extract(r"(\d+)").cast(pl.Int64) % 200).cast(pl.String)
    return run_user_pass(simulated_tables["events"].with_columns(market=markets))["searches"]


@pytest.fixture(scope="module")
def training_output(spark, searches, simulated_tables):
    return train(
        distribute_frame(spark, searches).localCheckpoint(),
        distribute_frame(spark, simulated_tables["labels"]),
        TASKS,
        FAST_SETTINGS,
    )


def train_task(spark, searches, labels, task, settings=FAST_SETTINGS):
    return train(
        distribute_frame(spark, searches),
        labels if labels is None else distribute_frame(spark, labels),
        [task],
        settings,
    )


def test_every_task_trains_and_is_evaluated_against_its_baselines(training_output):
    results, skipped = training_output
    assert not skipped
    assert set(results) == {
        *TASKS,
        *(f"good_abandonment_reason_{name}" for name in ("answer", "snippet", "poor_results")),
    }
    for name in TASKS:
        evaluation = results[name].evaluation
        assert evaluation["interval"][0] < evaluation["value"] < evaluation["interval"][1] < 0.98
        assert list(evaluation["baselines"]) == [baseline.name for baseline in get_task(name).baselines]
        outperforms_baselines = all(
            evaluation["value"] > baseline["value"] for baseline in evaluation["baselines"].values()
        )
        assert (evaluation["published"] == "model") == outperforms_baselines
    assert set(results["difficulty"].evaluation["stages"]) == {"first_search", "mid_session", "last_search"}
    assert results["query_satisfaction"].evaluation["baselines"]["thirty_second_rule"]["gain_interval"][0] > 0
    assert results["query_satisfaction"].evaluation["measures"]["calibration_error"] < 0.07


def test_every_unit_is_scored_even_with_new_values_and_missing_columns(training_output, searches):
    unseen_searches = searches.with_columns(market=pl.lit("new")).drop("device")
    for result in training_output[0].values():
        model = Model.from_json(result.model.to_json())
        for rows in (unseen_searches, unseen_searches.filter(search_number=1, clicks=0).head(1)):
            context = FeatureContext(rows, FAST_SETTINGS)
            scores, (low, high) = model.predict(context), model.calibration.limits or (0, 1)
            assert len(scores) == len(get_unit_keys(context, get_task(model.task).unit))
            assert ((scores >= low) & (scores <= high)).all()


def test_spark_scores_match_local_predictions(spark, training_output, searches):
    model, context = training_output[0]["click_satisfaction"].model, FeatureContext(searches, FAST_SETTINGS)
    scores = collect_frame(score(distribute_frame(spark, searches), model, FAST_SETTINGS)).sort("user_id", "timestamp")
    assert scores["score"].to_numpy() == pytest.approx(model.predict(context))


def test_a_model_worse_than_its_baseline_is_not_published(spark, searches):
    rule_labels = searches.select("user_id", "timestamp", task=pl.lit("query_satisfaction"), label=~pl.col("failed"))
    result = train_task(spark, searches, rule_labels.head(600), "query_satisfaction")[0]["query_satisfaction"]
    assert (result.model.size, result.evaluation["published"]) == (BASELINE_ONLY, "baseline thirty_second_rule")
    assert (
        (result.model.predict(FeatureContext(searches, FAST_SETTINGS)) > 0.5) == ~searches["failed"].to_numpy()
    ).all()


def test_a_model_of_shuffled_labels_scores_at_chance_and_is_not_promoted(
    spark, searches, simulated_tables, training_output
):
    labels = simulated_tables["labels"].with_columns(pl.col("label").shuffle(0).over("task"))
    noise_result = train_task(spark, searches, labels, "query_satisfaction")[0]["query_satisfaction"]
    assert noise_result.evaluation["interval"][0] < 0.5
    valid_result, tags = training_output[0]["query_satisfaction"], {"label_source": "file", "held_out": "0.8"}
    assert should_promote_model(valid_result, noise_result.model, tags | {"held_out": "0.5"})
    degraded_result = type(valid_result)(
        valid_result.dataset,
        valid_result.model,
        type(valid_result.held_out)(**vars(valid_result.held_out) | {"raw_scores": noise_result.held_out.raw_scores}),
        {},
    )
    assert not should_promote_model(degraded_result, valid_result.model, tags)


def test_weak_labels_are_used_only_on_request_and_marked(spark, searches):
    assert (
        train_task(spark, searches, None, "click_satisfaction")[0]["click_satisfaction"].evaluation["label_source"]
        == "weak"
    )
    plan = plan_training(
        SearchContext.from_dataframes(distribute_frame(spark, searches), None, FAST_SETTINGS, lambda frame: frame), None
    )
    assert "click_satisfaction" not in [*(dataset.name for dataset, _ in plan.datasets), *plan.skipped]


def test_frustration_accepts_graded_labels_and_ablation_finds_the_informative_family(spark, searches):
    noise = np.random.default_rng(0).normal(0, 0.5, len(searches))
    labels = searches.select(
        "user_id", "timestamp", task=pl.lit("frustration"), label=(pl.col("clicks") + noise).round()
    )
    settings = Settings(training={"max_trees": 4, "folds": 3, "families": {"frustration": ["behaviour", "calendar"]}})
    results, _ = train(
        distribute_frame(spark, searches), distribute_frame(spark, labels), ["frustration"], settings, ablation=True
    )
    evaluation = results["frustration"].evaluation
    assert evaluation["measure"] == "r2"
    assert (
        evaluation["ablation"]["behaviour"]["loss_interval"][0]
        > 0.3
        > evaluation["ablation"]["calendar"]["loss_interval"][1]
    )


def test_an_untrainable_task_is_skipped_with_a_reason(spark, searches, simulated_tables):
    shifted_labels = simulated_tables["labels"].with_columns(pl.col("timestamp") + pl.duration(hours=5))
    results, skipped = train(
        distribute_frame(spark, searches.with_columns(failed=pl.lit(None, pl.Boolean))),
        distribute_frame(spark, shifted_labels.filter(task="frustration")),
        ["search_failure", "frustration", "struggling"],
        FAST_SETTINGS,
    )
    assert not results
    assert "does not record" in skipped["search_failure"]
    assert "matched nothing" in skipped["frustration"]
    assert "needs a label file" in skipped["struggling"]


def test_trees_trained_on_a_sample_have_leaves_refitted_on_all_rows(spark, searches):
    """Leaf values fitted on only 300 rows would differ from these rates by several percentage points."""
    settings = Settings(training={"max_trees": 16, "max_fit_rows": 300})
    examples = datasets.build_log_dataset("search_failure", FeatureContext(searches, settings), 2**62).examples
    model, _ = trainer.fit_model(spark, "search_failure", examples, ["results", "reformulation"], graded=False)
    row_indices = np.flatnonzero(examples.has_label)
    labels, margins = (
        examples.y[row_indices],
        model.predict_margins(examples.context, [EnsembleConfig(16, (1, 0, 0))], row_indices)[0],
    )
    probabilities = expit(margins + logit(labels.mean()))
    features = build_features(examples.context, examples.task, model.families, model.states)[row_indices]
    matrix = model.linear.design.transform(features)
    assignments = [assign_leaves(tree, matrix)[0] for tree in model.trees.trees]
    leaf_masks = [leaves == leaf for leaves in assignments for leaf in np.flatnonzero(np.bincount(leaves) >= 200)]
    assert len(leaf_masks) > len(assignments)
    for mask in leaf_masks:
        assert probabilities[mask].mean() == pytest.approx(labels[mask].mean(), abs=0.01)
    assert np.ptp(probabilities) > 0.2
