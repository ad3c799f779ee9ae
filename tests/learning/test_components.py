"""Unit tests of tree export, quality measures, calibration, encoders, label matching and splits."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score

from satisfaction_spark import UserError
from satisfaction_spark.core.settings import DEFAULT_SETTINGS
from satisfaction_spark.learning import datasets, encoders, gamma, measures, splits
from satisfaction_spark.learning.boosting import parse_trees
from satisfaction_spark.learning.calibration import fit_calibration
from satisfaction_spark.learning.encoders.markov import fit_chain
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.leaf_refitting import refit_leaves
from satisfaction_spark.learning.model import BoostedTrees
from satisfaction_spark.learning.tasks import label_matching
from satisfaction_spark.learning.tasks.task import get_task
from tests.support import build_click, build_event, build_query, get_timestamp, run_user_pass


@pytest.fixture(scope="module")
def context(simulated_tables):
    return FeatureContext(run_user_pass(simulated_tables["events"])["searches"], DEFAULT_SETTINGS)


def test_exported_trees_match_mllib_scores(spark):
    from pyspark.ml.classification import GBTClassifier
    from pyspark.ml.linalg import Vectors

    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 4)).astype(np.float32) * [1, 1e-5, 1, 1e9]
    rows = spark.createDataFrame(
        [(Vectors.dense(row), float(row[0] + 1e5 * row[1] + rng.normal() > 0)) for row in features],
        ["features", "label"],
    )
    mllib_model = GBTClassifier(maxIter=4, maxDepth=3, seed=0).fit(rows)
    margins = BoostedTrees(list(parse_trees(mllib_model.toDebugString, 2)), 0, []).predict_staged(features, [4])[4]
    assert expit(margins) == pytest.approx(
        [row["probability"][1] for row in mllib_model.transform(rows).collect()], abs=1e-6
    )


def test_weighted_quality_matches_scikit_learn():
    rng = np.random.default_rng(0)
    labels, scores, weights = (
        rng.integers(0, 2, 200).astype(float),
        rng.integers(0, 9, 200) / 9,
        rng.integers(0, 4, 200).astype(float),
    )
    assert measures.build_scorer(labels, scores, False)(weights) == pytest.approx(
        roc_auc_score(labels, scores, sample_weight=weights)
    )
    assert measures.build_scorer(labels, scores, True)(weights) == pytest.approx(
        r2_score(labels, scores, sample_weight=weights)
    )


def test_micro_and_macro_measures_match_a_worked_example():
    labels, scores, user_indices = (
        np.array([1.0, 0, 0, 1, 1, 0]),
        np.array([0.9, 0.8, 0.1, 0.3, 0.2, 0.4]),
        np.array([0, 0, 0, 0, 1, 1]),
    )
    metrics = measures.compute_binary_metrics(labels, scores, scores > 0.5, user_indices)
    expected = {"f1": 0.4, "f0_5": 5 / 11, "accuracy": 0.5, "macro_auc": (0.75 + 0) / 2, "macro_f1": (0.5 + 0) / 2}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_the_permutation_test_is_significant_only_for_a_better_model():
    rng = np.random.default_rng(0)
    labels, user_indices = rng.integers(0, 2, 600).astype(float), np.repeat(range(60), 10)
    better_scores, baseline_scores, equivalent_scores = (
        labels * strength + rng.normal(size=600) for strength in (1.5, 0.5, 0.5)
    )
    assert (
        measures.run_permutation_test(labels, better_scores, 100 * baseline_scores, user_indices, False)
        < 0.01
        < 0.1
        < measures.run_permutation_test(labels, equivalent_scores, baseline_scores, user_indices, False)
    )


def build_scored_users(graded):
    """Return labels, two score arrays with ties, and the user index of each of 60 rows."""
    rng = np.random.default_rng(1)
    labels = rng.integers(0, 5 if graded else 2, 60).astype(float)
    first_scores, second_scores = ((0.4 * labels + rng.normal(size=60)).round(decimals) for decimals in (1, 0))
    return labels, first_scores, second_scores, rng.permutation(np.arange(60) % 7)


@pytest.mark.parametrize(("graded", "metric"), [(False, roc_auc_score), (True, r2_score)])
def test_the_bootstrap_matches_scikit_learn_on_each_resample_of_users(graded, metric):
    labels, *systems, users = build_scored_users(graded)
    qualities = measures.bootstrap_quality(labels, systems, users, graded)
    assert qualities.shape == (1_000, 2)
    for row, counts in zip(qualities, measures.draw_resample_weights(7, 20), strict=False):
        assert row == pytest.approx([metric(labels, scores, sample_weight=counts[users]) for scores in systems])


@pytest.mark.parametrize(("graded", "metric"), [(False, roc_auc_score), (True, r2_score)])
def test_the_permutation_test_approximates_the_enumeration_of_all_swaps(graded, metric):
    labels, *systems, users = build_scored_users(graded)
    first, second = systems if graded else map(stats.rankdata, systems)
    masks = (np.array(swaps)[users] for swaps in product([True, False], repeat=7))
    differences = np.abs(
        [
            metric(labels, np.where(mask, first, second)) - metric(labels, np.where(mask, second, first))
            for mask in masks
        ]
    )
    expected = np.mean(differences >= differences[0] - 1e-12)
    assert measures.run_permutation_test(labels, *systems, users, graded) == pytest.approx(expected, abs=0.04)


def test_calibration_recovers_slope_and_intercept_for_a_rare_class():
    rng = np.random.default_rng(0)
    margins = rng.normal(size=20_000)
    calibration = fit_calibration(margins, 1.0 * (rng.random(20_000) < expit(2 * margins - 4)), graded=False)
    assert (calibration.slope, calibration.intercept) == pytest.approx((2, -4), abs=0.15)


def test_gamma_evidence_is_the_log_likelihood_ratio():
    rng = np.random.default_rng(0)
    durations, positive_shares = (
        np.concatenate([rng.gamma(2, 10, 20_000), rng.gamma(3, 20, 20_000)]),
        np.repeat([0.0, 1.0], 20_000),
    )
    distributions, test_durations = (
        gamma.fit_gammas(durations, np.zeros(40_000, int), 1, positive_shares, np.ones(40_000), pooled=False),
        np.array([15.0, 30, 60]),
    )
    expected = stats.gamma.logpdf(test_durations, 3, scale=20) - stats.gamma.logpdf(test_durations, 2, scale=10)
    assert gamma.compute_log_ratios(distributions, test_durations, np.zeros(3, int)) == pytest.approx(
        expected, abs=0.15
    )


def test_a_markov_chain_gives_log_ratios_of_transition_probabilities():
    transitions, positive_shares = np.repeat([1, 2, 1, 2], [9_000, 1_000, 3_000, 7_000]), np.repeat([1.0, 0.0], 10_000)
    assert fit_chain(transitions, positive_shares, np.ones(20_000))[1:3] == pytest.approx(
        np.log([0.9 / 0.3, 0.1 / 0.7]), abs=0.05
    )


def test_em_learns_from_unlabelled_trails():
    """The two classes tend to cycle through three actions in opposite directions."""
    rng, events, labels = np.random.default_rng(0), [], np.arange(600) % 2
    for user, label in enumerate(labels):
        offsets = np.where(rng.random(10) < 0.5, 2 * label - 1, rng.integers(3, size=10))
        actions = np.array(["visit", "convert", "switch"])[np.cumsum(offsets) % 3].tolist()
        events += [
            build_query(0, "a", user=f"{user:03}"),
            *(build_event(index + 1, action, f"{user:03}") for index, action in enumerate(actions)),
        ]
    context = FeatureContext(run_user_pass(events)["searches"], DEFAULT_SETTINGS)
    examples = Examples(context, get_task("query_satisfaction"), np.where(np.arange(600) < 4, labels, np.nan))
    features = encoders.apply_encoder("markov", encoders.get_encoder("markov").fit(examples), context, examples.task)
    supervised_auc, semi_supervised_auc = (
        roc_auc_score(labels[4:], features[f"markov.{name}"][4:]) for name in ("actions", "semi_supervised")
    )
    assert semi_supervised_auc > supervised_auc + 0.01 > 0.7


@pytest.mark.parametrize(
    ("unit", "timed_labels", "expected", "unmatched_count"),
    [
        (Unit.SEARCH, [(0.4, 1), (20, 0), (100, 1), (100, 0), (70, 1)], [0, 0, np.nan], 1),
        (Unit.SEARCH, [(0, 1), (9_000, 0)], [1, np.nan, 0], 0),
        (Unit.CLICK, [(30, 1), (100, 1)], [1], 1),
        (Unit.SESSION, [(55, 1), (5_000, 0)], [1, np.nan], 1),
    ],
)
def test_labels_are_matched_to_units(unit, timed_labels, expected, unmatched_count):
    events = [
        build_query(0.4, "sofa"),
        build_query(20, "sofa", page=2),
        build_click(30.5),
        build_query(100, "lamp"),
        build_query(9_000, "rug"),
    ]
    rows = pl.DataFrame(
        [("u", get_timestamp(seconds), float(label), None) for seconds, label in timed_labels],
        {"user_id": pl.String, "timestamp": pl.Datetime("us", "UTC"), "label": pl.Float64, "reason": pl.String},
        orient="row",
    )
    matched_labels = label_matching.match_labels(
        rows, FeatureContext(run_user_pass(events)["searches"], DEFAULT_SETTINGS), unit
    )
    np.testing.assert_array_equal(matched_labels.y, expected)
    assert matched_labels.unmatched_count == unmatched_count


def test_ratings_on_a_scale_need_a_threshold_unless_the_task_is_graded():
    ratings = np.array([1, 4, np.nan, 5])
    np.testing.assert_array_equal(
        label_matching.apply_label_scale(ratings, "it", get_task("struggling"), 4), [0, 1, np.nan, 1]
    )
    np.testing.assert_array_equal(
        label_matching.apply_label_scale(ratings, "it", get_task("frustration"), None), ratings
    )
    with pytest.raises(UserError, match=r"from 1 to 5.*thresholds"):
        label_matching.apply_label_scale(ratings, "it", get_task("struggling"), None)


def test_splits_are_disjoint_by_user_or_ordered_by_time(context, simulated_tables):
    file_dataset = datasets.build_file_datasets("query_satisfaction", context, simulated_tables["labels"])[0]
    user_indices = file_dataset.examples.user_indices
    assert (
        sum(fold.test_mask for fold in file_dataset.build_split().folds).tolist()
        == file_dataset.examples.has_label.tolist()
    )
    assert all(
        not set(user_indices[fold.test_mask]) & set(user_indices[fold.train_mask | fold.validation_mask])
        for fold in file_dataset.build_split().folds
    )
    end_us = context.searches["session_end"].dt.epoch("us").max()
    log_examples = datasets.build_log_dataset("search_failure", context, end_us).examples
    (fold,) = splits.split_by_time(log_examples).folds
    periods = [log_examples.keys.filter(mask) for mask in (fold.train_mask, fold.validation_mask, fold.test_mask)]
    assert (
        periods[0]["session_end"].max()
        < periods[1]["start"].min()
        < periods[1]["session_end"].max()
        < periods[2]["start"].min()
    )
    assert np.isnan(log_examples.y[context.searches["session_end"].arg_max()])


def test_refitted_leaves_give_log_odds_relative_to_the_base_rate():
    """Refit a single-leaf tree and two stumps on independent binary features with true coefficients 1 and -2."""
    rng = np.random.default_rng(0)
    features = np.asfortranarray(rng.integers(2, size=(200_000, 2)).astype(np.float32))
    log_odds = -1 + features @ [1, -2]
    labels = 1.0 * (rng.random(len(features)) < 1 / (1 + np.exp(-log_odds)))
    initial_trees = BoostedTrees([[0, 0.5, 9.0, -9.0], [1, 0.5, 0.0, 0.0], 3.0] * 4, 0.0, [0.5, 0.5])
    refitted = refit_leaves(initial_trees, features, labels)
    assert [tree[:2] for tree in refitted.trees[:2]] == [[0, 0.5], [1, 0.5]]
    assert refitted.predict_staged(features, [12])[12] == pytest.approx(
        log_odds - np.log(labels.mean() / (1 - labels.mean())), abs=0.05
    )


def test_refitted_leaves_do_not_overshoot_where_a_rare_label_is_concentrated():
    features = np.repeat([[0.0], [1.0]], [200, 9_800], axis=0)
    labels = np.concatenate([np.arange(200) < 120, np.arange(9_800) < 49]).astype(float)
    refitted = refit_leaves(BoostedTrees([[0, 0.5, 0.0, 0.0]], 0.0, [1.0]), features, labels)
    probabilities = expit(np.array(refitted.trees[0][2:]) + np.log(169 / 9_831))
    assert probabilities == pytest.approx([120 / 200, 49 / 9_800], rel=0.02)
