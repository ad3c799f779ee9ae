"""Tests of metric rates, their confidence intervals and attribute profiling."""

import numpy as np
import polars as pl
import pytest

from satisfaction_spark import metrics
from satisfaction_spark.core import statistics
from satisfaction_spark.core.attributes import profile_attributes
from satisfaction_spark.core.log_metadata import Signal
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.spark.arrow import collect_frame, distribute_frame
from tests.support import build_click, build_event, build_query, run_user_pass

EVENTS = [
    *(build_query(0, "sofa", user="a", result_count=5, device="tv"), build_click(4, user="a", position=2)),
    *(
        build_query(9, "red sofa", user="a", result_count=3, device="tv"),
        build_click(19, user="a", position=1),
        build_event(25, "convert", "a"),
    ),
    build_query(0, "zzz", user="b", result_count=0, device="tv"),
    *(
        build_query(86_400, "lamp", user="c", result_count=9, device="tv"),
        build_click(86_402, user="c", position=4),
        build_click(86_417, user="c", position=5),
    ),
    build_query(0, "rug", user="d", result_count=9, device="watch"),
]


def compute_metrics(spark, events, **options):
    return collect_frame(metrics(distribute_frame(spark, run_user_pass(events, **options)["searches"])))


def test_every_metric_matches_a_manual_count(spark):
    metric_rows = compute_metrics(spark, EVENTS)
    assert dict(metric_rows.filter(dimension="overall").select("metric", "estimate").rows()) == pytest.approx(
        {
            "failure_rate": 3 / 5,
            "abandonment_rate": 2 / 5,
            "click_through_rate": 3 / 5,
            "satisfied_click_rate": 2 / 5,
            "quick_back_rate": 1 / 4,
            "no_result_rate": 1 / 5,
            "reformulation_rate": 1 / 5,
            "conversion_rate": 1 / 5,
            "reciprocal_rank": (1 / 2 + 1 + 1 / 4) / 5,
            "time_to_click_s": (4 + 10 + 2) / 3,
            "time_to_success_s": (10 + 17) / 2,
        }
    )
    # device=watch has only one user, so it has no slice.
    assert metric_rows.filter(metric="failure_rate").select("dimension", "value", "estimate", "n", "users").rows() == [
        ("date", "2024-03-01", 0.75, 4, 3),
        ("date", "2024-03-02", 0.0, 1, 1),
        ("device", "tv", 0.5, 4, 3),
        ("overall", "", pytest.approx(0.6), 5, 4),
    ]


def test_metrics_of_missing_signals_are_null(spark):
    metric_rows = compute_metrics(
        spark, [build_query(0, "a"), build_click(5), build_query(50, "b")], signals={Signal.CLICKS, Signal.DWELL}
    )
    null_metrics = metric_rows.filter(pl.col("estimate").is_null(), dimension="overall")["metric"]
    assert set(null_metrics) == {"no_result_rate", "conversion_rate", "reciprocal_rank"}


def test_intervals_cover_the_true_rate_with_variance_between_users():
    rng = np.random.default_rng(0)
    search_counts = rng.geometric(0.1, (600, 80))
    user_totals = pl.DataFrame(
        {
            "trial": np.repeat(range(600), 80),
            "n": search_counts.ravel(),
            "y": rng.binomial(search_counts, rng.beta(1, 2, search_counts.shape)).ravel(),
        }
    )
    intervals = statistics.add_intervals(
        user_totals.group_by("trial").agg(**statistics.build_user_sums(pl.col("y"), pl.col("n")))
    )
    assert 0.92 <= ((intervals["ci_low"] <= 1 / 3) & (intervals["ci_high"] >= 1 / 3)).mean() <= 0.975


def test_q_values_match_scipy():
    from scipy.stats import false_discovery_control

    p_values = np.random.default_rng(0).random(50) ** 6
    expected = false_discovery_control(np.concatenate([p_values, np.ones(150)]), method="by")[:50]
    assert statistics.compute_q_values(p_values, 200) == pytest.approx(expected, rel=1e-4)


def test_attributes_are_classified_as_categorical_numeric_or_excluded():
    row_index = pl.int_range(400).cast(pl.String)
    sample = pl.select(user_id="u" + (pl.int_range(400) % 40).cast(pl.String)).with_columns(
        market=(pl.int_range(400) % 20).cast(pl.String) + "x",
        latency=row_index,
        request="r" + row_index,
        owner="user_id",
        clicked=pl.lit("yes"),
        grade=pl.lit("A"),
    )
    profile = profile_attributes(sample, Settings(input={"outcomes": ["grade"]}))
    assert (profile.categories, profile.edges, set(profile.excluded)) == (
        ["market"],
        {"latency": [99.8, 200, 299]},
        {"request", "owner", "clicked", "grade"},
    )
    assert sample.select(profile.build_category("latency"))["latency"].unique(maintain_order=True).to_list() == [
        "<=99.8",
        "99.8..200",
        "200..299",
        ">299",
    ]
