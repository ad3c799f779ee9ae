"""Tests of the comparison of two periods or experiment arms."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from scipy import stats

from satisfaction_spark import UserError, compare
from satisfaction_spark.analysis.comparison.differences import (
    compute_cross_products,
    compute_differences,
    find_assignment_warnings,
)
from satisfaction_spark.analysis.comparison.explanations import decompose_change
from satisfaction_spark.analysis.metrics.rates import METRICS
from satisfaction_spark.simulation import shop
from satisfaction_spark.simulation.log import simulate_block
from satisfaction_spark.simulation.population import SimulationConfig
from satisfaction_spark.spark.arrow import collect_frame, distribute_frame
from tests.analysis.groups.test_mining import build_failure_rate, generate_searches, is_mobile, market, query
from tests.support import run_user_pass

FAILURE_METRICS = METRICS[:1]
is_treated = pl.col("user_id").cast(int) % 2 == 1


def compute_failure_difference(searches):
    return compute_differences(compute_cross_products(searches, FAILURE_METRICS), FAILURE_METRICS).row(0, named=True)


def test_shared_users_match_the_paired_t_test():
    failed = np.random.default_rng(0).random((2, 30, 8)) < np.linspace(0.1, 0.9, 30)[:, None]
    side_indices, user_indices, _ = np.indices(failed.shape).reshape(3, -1)
    difference = compute_failure_difference(
        pl.DataFrame({"user_id": user_indices, "_is_second": side_indices == 1, "failed": failed.ravel()})
    )
    expected = stats.ttest_rel(*failed.mean(axis=2)[::-1])
    assert (difference["p_value"], difference["ci_low"], difference["ci_high"]) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )
    assert difference["shared_users"] == 30


def test_few_of_200_aa_comparisons_are_significant(simulated_tables):
    searches = run_user_pass(simulated_tables["events"])["searches"].select("user_id", "failed")
    user_indices, rng = searches["user_id"].rank("dense").to_numpy(), np.random.default_rng(0)
    p_values = [
        compute_failure_difference(
            searches.with_columns(_is_second=(rng.random(user_indices.max() + 1) < 0.5)[user_indices])
        )["p_value"]
        for _ in range(200)
    ]
    assert 3 <= sum(np.array(p_values) < 0.05) <= 16


@pytest.mark.parametrize(
    ("user_counts", "split", "expected_prefixes"),
    [
        ((5_050, 4_950, 0), 0.5, []),
        ((5_300, 4_700, 0), 0.5, ["Assignment is unequal"]),
        ((9_000, 1_000, 0), 0.1, []),
        ((5_000, 5_000, 400), 0.5, ["400 users are on both"]),
    ],
)
def test_unequal_assignment_produces_a_warning(user_counts, split, expected_prefixes):
    assert [warning[:21] for warning in find_assignment_warnings(*user_counts, split)] == expected_prefixes


def test_decomposition_matches_a_worked_example():
    """Mobile's share rises from 20% to 50% at a 60% failure rate; the other failure rate rises from 20% to 30%."""
    cells = pl.DataFrame(
        {
            "conditions": [["device=mobile"], []],
            "first_n": [20, 80],
            "second_n": [50, 50],
            "first": [0.6, 0.2],
            "second": [0.6, 0.3],
        }
    )
    decomposition = decompose_change(
        cells.with_columns(difference=pl.col("second") - pl.col("first"), ci_low=0, ci_high=0)
    )
    assert decomposition["quality"].to_list() == pytest.approx([0, 0.65 * 0.1])
    assert decomposition["mix"].sum() == pytest.approx(0.3 * (0.6 - 0.25))
    assert decomposition["contribution"].sum() == pytest.approx(0.45 - 0.28)


def compare_arms(spark, searches, **options):
    searches = searches.with_columns(arm=pl.when(is_treated).then(pl.lit("b")).otherwise(pl.lit("control")))
    comparison = compare(distribute_frame(spark, searches.with_columns(ranker="arm")), by="arm", **options)
    return comparison, collect_frame(comparison.explanations), collect_frame(comparison.differences).row(0, named=True)


def test_a_regression_in_one_arm_and_group_is_the_only_explanation(spark):
    searches = generate_searches(
        build_failure_rate((is_treated & is_mobile & (query == "lamp"), 0.9), (market == "a", 0.6)), user_count=3_000
    )
    comparison, explanations, failure_difference = compare_arms(spark, searches)
    assert (comparison.sides, comparison.warnings) == (("arm=control", "arm=b"), [])
    assert explanations["conditions"].to_list() == [["device=mobile", "term=lamp"], []]
    assert failure_difference["second"] == pytest.approx(searches.filter(is_treated)["failed"].mean())
    assert explanations["contribution"].sum() == pytest.approx(failure_difference["difference"])


def test_a_traffic_shift_is_attributed_to_mix(spark):
    searches = generate_searches(build_failure_rate((is_mobile, 0.6)), user_count=4_000).filter(
        is_treated | ~is_mobile | (market == "a")
    )
    comparison, explanations, failure_difference = compare_arms(spark, searches)
    assert "unequal" in comparison.warnings[0]
    assert explanations["conditions"][0].to_list() == ["device=mobile"]
    assert explanations["mix"].sum() == pytest.approx(failure_difference["difference"], abs=0.02)
    assert failure_difference["ci_low"] > 0.04


def test_aa_comparison_has_no_explanation_when_one_arm_has_a_new_version(spark):
    searches = generate_searches(build_failure_rate((is_mobile, 0.6)), user_effect_std=1.0).with_columns(
        version=(is_treated & (market < "c")).cast(str)
    )
    assert compare_arms(spark, searches)[1]["conditions"].to_list() == [[]]


def test_the_simulated_regression_ranks_first_in_the_last_two_weeks(spark):
    searches = run_user_pass(simulate_block(0, SimulationConfig(rater_count=0, has_regression=True))["events"])[
        "searches"
    ]
    comparison = compare(distribute_frame(spark, searches.drop("trail", "cursor", "result_ids")))
    assert comparison.sides == ("2026-01-19 to 2026-01-25", "2026-01-26 to 2026-02-01")
    assert comparison.explanations.first()["conditions"] == [f"category={shop.REGRESSED_CATEGORY}"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "devise"}, "Did you mean 'device'"),
        ({"by": "device"}, "Choose two with --values"),
        ({"by": "device", "values": ("mobile", "watch")}, "device=watch"),
        ({"before": (date(2024, 3, 1),) * 2}, "both --before and --after"),
        ({"before": (date(2024, 3, 1),) * 2, "after": (date(2024, 3, 1),) * 2}, "overlap"),
        ({"before": (date(2024, 3, 1),) * 2, "after": (date(2024, 3, 2),) * 2}, "no searches for 2024-03-02"),
        ({}, "under two days"),
    ],
)
def test_invalid_comparison_options_raise_a_user_error(spark, options, message):
    with pytest.raises(UserError, match=message):
        compare(distribute_frame(spark, generate_searches(build_failure_rate(), user_count=60)), **options)


def test_explanations_use_the_outcome_column_and_the_failure_rate_does_not(spark):
    searches = generate_searches(pl.lit(0.25), user_count=500).with_columns(
        arm=pl.when(is_treated).then(pl.lit("b")).otherwise(pl.lit("a"))
    )
    searches = searches.with_columns(_outcome=pl.col("failed") | (is_treated & is_mobile))
    comparison = compare(distribute_frame(spark, searches), by="arm")
    rates = (
        searches.group_by("arm")
        .agg(pl.col("failed", "_outcome").mean())
        .sort("arm")
        .select(pl.exclude("arm").diff())[1]
    )
    explanations = collect_frame(comparison.explanations)
    assert explanations["conditions"].to_list() == [["device=mobile"], []]
    assert explanations["contribution"].sum() == pytest.approx(rates["_outcome"].item())
    assert collect_frame(comparison.differences).filter(metric="failure_rate")["difference"].item() == pytest.approx(
        rates["failed"].item()
    )


def test_the_query_of_one_person_is_excluded_from_explanations(spark):
    is_private = pl.col("user_id").cast(int) < 80
    searches = generate_searches(
        build_failure_rate((is_private & is_treated, 0.99)),
        user_count=500,
        text=pl.when(is_private).then(pl.lit("kowalczyk")).otherwise(query),
    )
    searches = searches.with_columns(arm=is_treated.cast(pl.String))
    for account_id, expected in (("user_id", [["term=kowalczyk"], []]), (pl.lit("ann"), [[]])):
        account_searches = searches.with_columns(account_id=pl.when(is_private).then(account_id))
        assert (
            collect_frame(compare(distribute_frame(spark, account_searches), by="arm").explanations)[
                "conditions"
            ].to_list()
            == expected
        )
