"""Tests of the summaries of engine switches and device switches."""

from math import log2

import numpy as np
import polars as pl
import pytest

from satisfaction_spark.analysis.switching import device_summary, switch_summary, switches
from satisfaction_spark.analysis.switching.switches import extract_switches
from satisfaction_spark.core import privacy
from satisfaction_spark.core.hashing import assign_partitions
from satisfaction_spark.core.settings import DEFAULT_SETTINGS
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.switching.device_pairs import build_device_features, find_device_pairs
from satisfaction_spark.learning.switching.engine_comparison import compare_engines, find_main_engine
from satisfaction_spark.learning.switching.session_summaries import compute_search_ndcg, summarize_sessions
from satisfaction_spark.spark.arrow import distribute_frame
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from tests.support import build_click, build_event, build_query, run_user_pass

HOUR_S, WEEK_S = 3_600, 7 * 86_400


def build_context(events):
    return FeatureContext(run_user_pass(events)["searches"], DEFAULT_SETTINGS)


def partition_searches(spark, searches):
    """Return `searches` with `PERSON` in two partitions, in random row order."""
    rows = privacy.add_person(searches).sample(fraction=1, shuffle=True, seed=0)
    return PartitionedFrame.from_spark(distribute_frame(spark, rows), 2)


def test_each_switch_is_described():
    events = [
        *(
            build_query(0, "red sofa", user="a", engine="x"),
            build_query(20, "red sofa", user="a", engine="y"),
            build_click(25, user="a"),
        ),
        *(
            build_query(0, "red sofa", user="b", engine="x"),
            build_click(5, user="b"),
            build_event(60, "visit", "b"),
            build_query(70, "sofa bed", user="b", engine="y"),
        ),
        *(
            build_query(0, "rug", user="c", engine="x"),
            build_query(20, "www.Y.com", user="c", engine="x"),
            build_query(30, "lamp", user="c", engine="y"),
        ),
        *(build_query(0, "rug", user="d", engine="x"), build_event(9, "switch", "d")),
    ]
    assert extract_switches(build_context(events)).select(
        "query_change", "method", "failed_before", "paid_off"
    ).rows() == [
        ("same", "browser", True, True),
        ("related", "navigation", False, False),
        ("different", "query_for_engine", True, False),
        (None, "browser", True, None),
    ]


def test_users_are_loyal_oscillating_or_defected():
    weekly_engines = {"loyal": "xxxx", "oscillating": "xyxx", "defected": "xxyy", "new": "xy"}
    searches = run_user_pass(
        [
            build_query(week_index * WEEK_S, "q", user=user, engine=engine)
            for user, engines in weekly_engines.items()
            for week_index, engine in enumerate(engines)
        ]
    )["searches"]
    sessions = switches.build_engine_sessions(searches)
    assert dict(switches.classify_user_loyalty(sessions).rows()) == {name: name for name in weekly_engines} | {
        "new": None
    }
    switch_rows = extract_switches(FeatureContext(searches, DEFAULT_SETTINGS))
    summary = switch_summary.describe_switches(switches.sum_switch_shares(sessions, switch_rows, has_engines=True))
    assert {name: share.estimate for name, share in summary.sessions.items()} == pytest.approx(
        {"within_session": 0, "between_sessions": 4 / 10}
    )


def test_ndcg_and_session_performance_match_a_worked_example():
    events = [
        build_query(0, "a"),
        build_click(5, position=1),
        build_click(10, position=3),
        build_click(60, position=12),
        build_query(100, "b"),
        build_event(110, "exit"),
    ]
    context = build_context(events)
    assert compute_search_ndcg(context)["ndcg"].to_list() == pytest.approx([(1 / 2) / (1 + 1 / log2(3)), 0])
    graded_ndcg = (1 + 3 / 2) / (3 + 1 / log2(3))
    session_summary = summarize_sessions(context, grades=np.array([1.0, 2, 0]), ratings=np.array([4.0]))
    assert session_summary.select("valid_click_share", "effective_s", "satisfaction", "ndcg").row(0) == pytest.approx(
        (2 / 3, 100, 4, graded_ndcg / 2)
    )


def test_only_sessions_that_continue_a_need_on_another_device_are_paired(spark):
    def build_device_events(account_id, gap_s=HOUR_S, text="sofa bed", device="desktop", has_account=True):
        first_query = build_query(0, "red sofa", user=f"{account_id} phone", device="mobile", account_id=account_id)
        return [
            first_query,
            build_query(
                gap_s, text, user=f"{account_id} desk", device=device, account_id=account_id if has_account else None
            ),
        ]

    events = [
        *build_device_events("pair"),
        *build_device_events("late", 30 * HOUR_S),
        *build_device_events("other need", text="lamp"),
        *build_device_events("same", device="mobile"),
        *build_device_events("stranger", has_account=False),
    ]
    pairs = find_device_pairs(partition_searches(spark, run_user_pass(events)["searches"]), DEFAULT_SETTINGS)
    assert pairs.select("before_user_id", "device", "gap_s").collect().rows() == [("pair phone", "desktop", HOUR_S)]


def test_device_features_are_in_the_partition_of_the_later_user(spark):
    events, expected_rows = [], set()
    for index in range(12):
        account_id = f"account {index}" if index % 3 else None
        later_user = f"desk {index}" if account_id else f"phone {index}"
        for seconds, text in ((0, "lamp"), (10 + index, "red sofa")):
            events.append(build_query(seconds, text, user=f"phone {index}", device="mobile", account_id=account_id))
        for seconds, text in ((HOUR_S, "sofa bed"), (HOUR_S + 10, "rug")):
            events.append(build_query(seconds, text, user=later_user, device="desktop", account_id=account_id))
        expected_rows.add((later_user, 2, 10 + index, HOUR_S - 10 - index, "mobile", "desktop"))
    assert len(set(assign_partitions(pl.Series([row[0] for row in expected_rows]), 2))) == 2
    searches = partition_searches(spark, run_user_pass(events)["searches"])
    features = build_device_features(searches, DEFAULT_SETTINGS)
    rows = searches.pipe(lambda left, right: left.join(right, on="session_id"), features)
    columns = (f"_before_{name}" for name in ("searches", "duration_s", "gap_s", "device", "next_device"))
    assert set(rows.select("user_id", *columns).collect().rows()) == expected_rows


def test_the_paired_test_matches_wilcoxon_signed_rank():
    rows = pl.DataFrame({"before": [1.0, 2, 3, 4, 5, 6], "after": [2.0, 4, 6, 8, 10, 12]})
    assert device_summary.run_paired_test(rows).to_dict() == pytest.approx(
        {"before": 3.5, "after": 7, "p_value": 2 / 2**6, "people": 6}
    )


def test_device_counts_are_exact_beyond_the_sample_and_count_people(spark, monkeypatch):
    monkeypatch.setattr(device_summary, "_MAX_PEOPLE", 30)
    events = []
    for source_device, person_count in (("mobile", 100), ("tablet", 6)):
        for user in (f"{source_device} {index}" for index in range(person_count)):
            events += [
                build_query(0, "sofa", user=user, device=source_device),
                build_query(HOUR_S, "sofa", user=user, device="desktop"),
            ]
    for user in (f"browser {index}" for index in range(8)):
        events += [
            build_query(0, "sofa", user=user, device="car"),
            build_query(HOUR_S, "sofa", user=user, device="desktop"),
        ]
        events.append(build_query(WEEK_S, "lamp", user=user, device="desktop", account_id="ann"))
    pairs = find_device_pairs(partition_searches(spark, run_user_pass(events)["searches"]), DEFAULT_SETTINGS)
    directions = device_summary.describe_devices(pairs, DEFAULT_SETTINGS)
    assert [(row.from_device, row.people, row.pairs, row.measures["ndcg"].people) for row in directions] == [
        ("mobile", 100, 100, 100),
        ("tablet", 6, 6, 6),
    ]


def test_engines_are_not_compared_on_the_query_of_one_person(spark):
    events = [
        build_query(0, text, user=f"{text} {engine} {index}", engine=engine, account_id=account_id)
        for text, account_id in (("sofa", None), ("kowalczyk", "ann"))
        for engine in ("ours", "rival")
        for index in range(8)
    ]
    searches = run_user_pass(events)["searches"].with_columns(failed=pl.col("engine") == "ours")
    summary = switch_summary.describe_engines(partition_searches(spark, searches), "ours", DEFAULT_SETTINGS)
    assert (summary.main_engine, summary.compared) == ("ours", 1)
    assert [row.normalized_query for row in summary.better_on["other"]] == ["sofa"]


def test_engine_failure_rates_count_each_user_once(spark):
    outcomes = {"ours": [[True, True, False], [True, True], [False]], "rival": [[True, False, False], [False], [False]]}
    rows = [
        ("sofa", engine, f"{engine} {index}", is_failed)
        for engine, users in outcomes.items()
        for index, failures in enumerate(users)
        for is_failed in failures
    ]
    searches = pl.DataFrame(rows, ["normalized_query", "engine", "user_id", "failed"], orient="row")
    partitions = partition_searches(spark, searches)
    assert find_main_engine(partitions) == "ours"
    z_score = (5 / 9 - 1 / 9) / (1 / 3 * 2 / 3 * (1 / 3 + 1 / 3)) ** 0.5
    [comparison] = compare_engines(partitions, "ours", DEFAULT_SETTINGS).collect().rows()
    assert comparison == pytest.approx(("sofa", 6, 3, 5 / 9, 5, 3, 1 / 9, z_score))
