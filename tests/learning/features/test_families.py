"""Tests of the values of the feature families."""

import numpy as np
import polars as pl
import pytest

from satisfaction_spark import UserError
from satisfaction_spark.core.settings import DEFAULT_SETTINGS, Settings
from satisfaction_spark.learning.datasets import resolve_families
from satisfaction_spark.learning.features import joins
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.extraction import compute_features
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.features.trails import build_action_strings
from satisfaction_spark.rollups.query_history import QueryHistory
from satisfaction_spark.spark.arrow import distribute_frame
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from tests.support import build_click, build_event, build_query, get_timestamp, run_user_pass

DAY_S = 86_400
EVENTS = [
    *(
        build_query(0, "red sofa", result_ids=["a", "b"]),
        build_click(4, position=2, result_id="b"),
        build_click(9, position=6, result_id="c"),
    ),
    *(
        build_query(29, "red sofa bed", result_ids=["b", "d"]),
        build_query(35, "red sofa bed", page=2),
        build_click(40, position=11, result_id="b"),
        build_event(100, "exit"),
    ),
    *(build_query(DAY_S, "site:shop.com lamp"), build_query(DAY_S + 10, "kettle")),
]


@pytest.fixture(scope="module")
def context():
    return FeatureContext(run_user_pass(EVENTS)["searches"], DEFAULT_SETTINGS)


@pytest.mark.parametrize(
    ("feature_name", "expected"),
    [
        ("query.terms", [2, 3, 3, 1]),
        ("query.has_operator", [0, 0, 1, 0]),
        ("reformulation.jaccard", [None, 2 / 3, None, 0]),
        ("reformulation.prefixes", [None, 1, None, 0]),
        ("results.visited", [0, 1, None, None]),
        ("behaviour.longest_dwell_s", [20, 60, 0, 0]),
        ("behaviour.result_page_s", [4, 11, 10, 0]),
        ("behaviour.mean_position", [4, 11, None, None]),
        ("behaviour.revisits", [0, 1, 0, 0]),
        ("earlier.longest_dwell_s", [None, 20, None, 0]),
        ("so_far.mean_dwell_s", [12.5, 85 / 3, None, None]),
        ("so_far.page_turns", [0, 1, 0, 0]),
        ("so_far.goals", [1, 1, 1, 2]),
        ("habits.clicks_per_search", [None, None, 1.5, 1.5]),
        ("personal.abandoned", [0, 0, 0.4, 0.4]),
        ("hindsight.ends_goal", [0, 1, 1, 1]),
        ("session.clicks", [3, 3, 0, 0]),
    ],
)
def test_features_match_manually_computed_values(context, feature_name, expected):
    assert compute_features(context, Unit.SEARCH, [feature_name.partition(".")[0]])[
        feature_name
    ].to_list() == pytest.approx(expected)


def test_clicks_and_sessions_inherit_from_their_searches(context):
    assert compute_features(context, Unit.CLICK, ["click", "query"]).select("click.jump", "query.terms").rows() == [
        (None, 2),
        (4, 2),
        (None, 3),
    ]
    assert compute_features(context, Unit.SESSION, ["so_far"])["so_far.clicks"].to_list() == [3, 0]


def test_action_strings_are_built_per_session_and_per_search(context):
    assert build_action_strings(context, per_session=True).to_list() == ["QSMRPLE", "QQE"]
    assert build_action_strings(context, per_session=False).to_list() == ["QSMR", "RPLE", "QQ", "QE"]


def test_query_history_includes_only_shared_queries_completed_by_the_previous_day(spark):
    events = [build_query(0, "sofa", user=user) for user in "abcd"] + [
        build_click(5, user="a"),
        build_query(0, "secret", user="z"),
    ]
    events += [
        build_query(14 * 3_600 - 60, "sofa", user="still open at midnight"),
        build_query(DAY_S, "sofa", user="e"),
        build_query(DAY_S, "secret", user="z"),
    ]
    searches = PartitionedFrame.from_spark(distribute_frame(spark, run_user_pass(events)["searches"]), 2)
    rows = QueryHistory(searches, DEFAULT_SETTINGS, lambda frame: frame, 2).add_past_totals(searches).collect()
    assert rows.drop_nulls("_past_searches").select("user_id", "_past_searches", "_past_failures").rows() == [
        ("e", 4, 3)
    ]


def test_sensor_readings_are_summarised_by_search(spark):
    offsets_s = [-5, 0, 10, 29, 5_000]
    readings = pl.DataFrame(
        {"user_id": "u", "timestamp": list(map(get_timestamp, offsets_s)), "pressure": [99.0, 1, 3, 7, 99]}
    )
    searches = PartitionedFrame.from_spark(distribute_frame(spark, run_user_pass(EVENTS)["searches"]), 2)
    rows = joins.add_sensor_statistics(searches, distribute_frame(spark, readings)).collect()
    features = compute_features(FeatureContext(rows, DEFAULT_SETTINGS), Unit.SEARCH, ["sensors"])
    assert features.columns == [f"sensors.pressure_{name}" for name in ("mean", "deviation", "min", "max")]
    np.testing.assert_array_equal(features.to_numpy()[:3], [[2, 1, 1, 3], [7, 0, 7, 7], [np.nan] * 4])


def test_a_family_unavailable_at_prediction_time_is_rejected():
    with pytest.raises(UserError, match="'behaviour' is not known"):
        resolve_families("search_failure", Settings(training={"families": {"search_failure": ["query", "behaviour"]}}))
