"""Tests of the tasks that predict engine switches, defection and cross-device performance."""

import itertools
import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from satisfaction_spark import train
from satisfaction_spark.cli import main
from satisfaction_spark.core.settings import DEFAULT_SETTINGS, Settings
from satisfaction_spark.learning import datasets, encoders
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.features.units import get_unit_keys
from satisfaction_spark.learning.tasks.task import get_task
from satisfaction_spark.simulation.log import simulate_block
from satisfaction_spark.simulation.population import SimulationConfig
from satisfaction_spark.spark.arrow import distribute_frame
from tests.support import build_click, build_event, build_query, read_table, run_user_pass

DAY_S = 86_400
TASKS = ["switch", "next_switch", "switch_reason", "cross_device_performance"]


@pytest.fixture(scope="module")
def switching_tables():
    tables = simulate_block(0, SimulationConfig(user_count=1_200, day_count=70, rater_count=400))
    return tables | run_user_pass(tables["events"])


@pytest.fixture(scope="module")
def evaluations(spark, switching_tables):
    searches, labels = (
        distribute_frame(spark, switching_tables["searches"]).localCheckpoint(),
        distribute_frame(spark, switching_tables["labels"]),
    )
    results, skipped = train(searches, labels, TASKS, Settings(training={"max_trees": 6, "folds": 3}))
    assert not skipped
    return {name: result.evaluation for name, result in results.items()}


@pytest.mark.parametrize("name", ["switch", "next_switch"])
def test_switch_models_outperform_every_baseline(evaluations, name):
    assert all(baseline["gain_interval"][0] > 0 for baseline in evaluations[name]["baselines"].values())
    assert evaluations[name]["value"] < 0.95


def test_defection_outperforms_every_baseline_with_enough_positive_labels(spark):
    searches = run_user_pass(
        simulate_block(0, SimulationConfig(user_count=6_000, day_count=70, rater_count=0))["events"]
    )["searches"]
    results, _ = train(distribute_frame(spark, searches), None, ["defection"], Settings(training={"max_trees": 6}))
    assert all(baseline["gain_interval"][0] > 0 for baseline in results["defection"].evaluation["baselines"].values())


def test_each_reason_has_a_one_vs_rest_model(evaluations):
    assert {name.removeprefix("switch_reason_reason_") for name in evaluations} >= {
        "dissatisfaction",
        "coverage",
        "other",
    }
    assert evaluations["switch_reason"]["interval"][0] > 0.6


def test_next_switch_precision_at_low_recall_exceeds_three_times_the_base_rate(evaluations):
    assert (
        evaluations["next_switch"]["measures"]["precision_at_recall_10"] > 3 * evaluations["next_switch"]["mean_label"]
    )


def test_the_better_engine_is_predicted_for_unseen_queries(spark):
    """The other engine is better for half the products. No test query is in its fold's training set."""
    rng, events = np.random.default_rng(0), []
    for day, (product, modifier, engine) in enumerate(
        itertools.product(range(12), "abcdefghij", ("ours", "ours", "theirs"))
    ):
        for user in map(str, range(6)):
            events.append(build_query(day * DAY_S, f"{modifier}{modifier} product{product}", user=user, engine=engine))
            events += [build_click(day * DAY_S + 5, user=user)] * int(
                rng.random() < (0.7 if (engine == "ours") == product % 2 else 0.4)
            )
    results, _ = train(
        distribute_frame(spark, run_user_pass(events)["searches"]),
        None,
        ["better_engine"],
        Settings(training={"max_trees": 4, "folds": 3}),
    )
    evaluation = results["better_engine"].evaluation
    assert (evaluation["split"], evaluation["baselines"]["query_length"]["gain_interval"][0] > 0.1) == ("query", True)


def test_every_combination_of_the_cross_device_groups_is_compared(evaluations):
    evaluation = evaluations["cross_device_performance"]
    assert len({tuple(row["added"]) for row in evaluation["combinations"]}) == 8
    assert all(0 < row[kind]["rmse"] < 0.6 for row in evaluation["combinations"] for kind in ("linear", "trees"))
    assert 0 < max(map(abs, evaluation["coefficients"].values())) < 1


def test_user_statistics_count_only_earlier_sessions():
    events = [build_query(day * DAY_S, "a") for day in range(4)] + [
        build_event(5, "switch"),
        build_event(DAY_S + 5, "switch"),
        build_query(9 * DAY_S, "a", user="v"),
    ]
    examples = datasets.build_log_dataset(
        "switch", FeatureContext(run_user_pass(events)["searches"], DEFAULT_SETTINGS), 2**62
    ).examples
    state = encoders.get_encoder("switch_personal").fit(examples) | {"rate": 0.2}
    features = encoders.apply_encoder("switch_personal", state, examples.context, examples.task)
    assert features["switch_personal.switches"].to_list() == [0, 1, 2, 2, 0]
    assert features["switch_personal.rate"].to_list() == pytest.approx([1 / 5, 2 / 6, 3 / 7, 3 / 8, 1 / 5])


def test_defection_is_two_weeks_without_the_primary_engine():
    weekly_engines = {"stays": "aaaa", "leaves": "aabb", "pauses": "a a ", "vanishes": "a   "}
    events = [
        build_query(7 * DAY_S * week_index, "q", user=user, engine=engine)
        for user, engines in weekly_engines.items()
        for week_index, engine in enumerate(engines)
        if engine != " "
    ]
    context = FeatureContext(run_user_pass(events)["searches"], DEFAULT_SETTINGS)
    labels = get_unit_keys(context, Unit.USER).with_columns(label=get_task("defection").label(context))
    assert dict(labels.group_by("user_id").agg(pl.col("label").head(2)).rows()) == {
        "stays": [False, False], "leaves": [False, True], "pauses": [False, None], "vanishes": [None],
    }  # fmt: skip
    single_engine_context = FeatureContext(
        run_user_pass([build_query(0, "q"), build_click(5), build_query(28 * DAY_S, "q")])["searches"], DEFAULT_SETTINGS
    )
    assert get_task("defection").label(single_engine_context)[0]


def test_unlogged_switches_are_predicted_from_labels_of_earlier_days(spark, switching_tables, tmp_path):
    events = switching_tables["events"].sort("user_id", "timestamp").drop("date")
    is_main_engine = pl.col("engine").forward_fill().over("user_id") == "ours"
    events.filter(is_main_engine, pl.col("action") != "switch", pl.col("query").ne_missing("rival")).drop(
        "engine"
    ).write_parquet(tmp_path / "a.parquet")
    session_ids = switching_tables["searches"].filter(search_number=1, engine="ours").select("session_id")
    switch_labels = (
        switching_tables["sessions"]
        .join(session_ids, on="session_id")
        .select("user_id", timestamp="start", task=pl.lit("switch"), label="switched")
    )
    is_early = pl.col("timestamp") < pl.col("timestamp").quantile(0.75)
    switch_labels.filter(is_early).write_csv(tmp_path / "labels.csv")
    (tmp_path / "config.yaml").write_text(json.dumps({"training": {"max_trees": 6, "folds": 3}}))
    cli_options = ["--out", str(tmp_path / "out"), "--config", str(tmp_path / "config.yaml")]
    main(["sessionize", "--input", str(tmp_path / "a.parquet"), *cli_options])
    main(["train", "--labels", str(tmp_path / "labels.csv"), "--tasks", "switch", *cli_options])
    main(["score", *cli_options])
    later_scores = switch_labels.filter(~is_early).join(
        read_table(tmp_path / "out", "scores/switch"), on=["user_id", "timestamp"]
    )
    assert len(later_scores) > 3_000
    user_rates = (
        switch_labels.filter(is_early).group_by("user_id").agg(rate=(pl.col("label").sum() + 0.5) / (pl.len() + 5))
    )
    predictions = later_scores.join(user_rates, on="user_id", how="left").join(
        read_table(tmp_path / "out", "sessions").select("user_id", "searches", timestamp="start"),
        on=["user_id", "timestamp"],
    )
    model_auc, *baseline_aucs = (
        roc_auc_score(predictions["label"], predictions[name].fill_null(0.1)) for name in ("score", "rate", "searches")
    )
    assert max(baseline_aucs) + 0.02 < model_auc < 0.9


def test_dissatisfied_switches_are_marked_weak_labels_for_satisfaction(spark, switching_tables, tmp_path):
    switching_tables["events"].write_parquet(tmp_path / "a.parquet")
    reason_labels = (
        switching_tables["labels"].filter(task="switch_reason").select("task", "user_id", "timestamp", label="reason")
    )
    reason_labels.filter(pl.col("label") != "other").write_csv(tmp_path / "labels.csv")
    (tmp_path / "config.yaml").write_text(json.dumps({"training": {"max_trees": 2, "folds": 3}}))
    cli_options = ["--out", str(tmp_path / "out"), "--config", str(tmp_path / "config.yaml")]
    main(["sessionize", "--input", str(tmp_path / "a.parquet"), *cli_options])
    main(
        [
            "train",
            "--labels",
            str(tmp_path / "labels.csv"),
            "--tasks",
            "switch_reason,session_satisfaction",
            *cli_options,
        ]
    )
    main(["score", "--tasks", "session_satisfaction", *cli_options])
    assert (
        json.loads((tmp_path / "out/models.json").read_text())["models"]["session_satisfaction"]["label_source"]
        == "weak"
    )
    scored_labels = (
        switching_tables["labels"]
        .filter(task="session_satisfaction")
        .join(read_table(tmp_path / "out", "scores/session_satisfaction"), on=["user_id", "timestamp"])
    )
    assert roc_auc_score(scored_labels["label"], scored_labels["score"]) > 0.7
