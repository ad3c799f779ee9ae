"""Tests that the per-user pass equals the reference sessionizer on random events."""

import random
from datetime import UTC

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from satisfaction_spark import sessionize
from satisfaction_spark.spark.arrow import collect_frame, distribute_frame
from tests.sessions import reference
from tests.support import build_event, build_event_frame, count_row_statuses, run_user_pass

GAPS_S = [0, 0, 0.5, 2, 2.001, 9, 29.999, 30, 1800, 1800.001]
TEXTS = ["l", "la", "lamp", "Lamp ", "lamo", "sofa", "red sofa", "red sopha", " "]


def generate_events(rng, users=3, max_event_count=25):
    events = []
    for user in range(users):
        seconds = 0
        for _ in range(rng.randint(1, max_event_count)):
            seconds += rng.choice(GAPS_S)
            action = rng.choice(["query"] * 5 + ["click"] * 4 + ["convert", "exit", "scroll"])
            values = {"query_id": rng.choice([None, None, "a", "b"])}
            if action == "query":
                values |= {"query": rng.choice(TEXTS), "page": rng.choice([None, 1, 1, 2])}
            if action == "click":
                values |= {"position": rng.randint(1, 3), "dwell_s": rng.choice([None, None, None, 5.0, 30.0])}
            events += [build_event(round(seconds, 3), action, f"u{user}", **values)] * rng.choice([1] * 9 + [2])
    return events


def convert_to_tuples(searches, sessions, clicks):
    return (
        sorted(searches.select("user_id", "timestamp", "query", "clicks", "sat_clicks", "failed").rows()),
        sorted(sessions.select("user_id", "start", "end", "searches", "clicks").rows()),
        sorted(convert_to_utc(clicks.select("user_id", "timestamp", "dwell_s", "satisfied").rows()), key=str),
    )


def convert_to_utc(rows):
    return [(user, time.astimezone(UTC), *rest) for user, time, *rest in rows]


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_the_pass_equals_the_reference_in_any_order_and_split(seed):
    rng = random.Random(seed)
    events = generate_events(rng)
    *expected, expected_statuses = reference.sessionize(events)
    rng.shuffle(events)
    partition_by_user = {f"u{user}": rng.randint(0, 1) for user in range(3)}
    partition_outputs = [
        run_user_pass(part)
        for part in build_event_frame(events)
        .with_columns(part=pl.col("user_id").replace_strict(partition_by_user))
        .partition_by("part", include_key=False)
    ]
    outputs = {name: pl.concat(part[name] for part in partition_outputs) for name in partition_outputs[0]}
    assert convert_to_tuples(outputs["searches"], outputs["sessions"], outputs["clicks"]) == tuple(expected)
    assert count_row_statuses(outputs) == expected_statuses
    assert outputs["searches"].sort("search_id").equals(run_user_pass(events[::-1])["searches"].sort("search_id"))
    assert outputs["searches"]["search_id"].is_unique().all()


def test_spark_equals_the_reference_however_the_input_is_partitioned(spark, monkeypatch):
    monkeypatch.setattr("satisfaction_spark.spark.partitioning._MIN_ROWS_PER_PARTITION", 100)
    events = generate_events(random.Random(1), users=150)
    *expected, expected_statuses = reference.sessionize(events)
    for partition_count in (1, 7):
        random.Random(partition_count).shuffle(events)
        result = sessionize(distribute_frame(spark, build_event_frame(events)).repartition(partition_count))
        actual = convert_to_tuples(*map(collect_frame, (result.searches, result.sessions, result.clicks)))
        assert actual == tuple(expected)
        assert {status: result.audit[status] for status in expected_statuses} == expected_statuses
        assert result.audit["input_rows"] == len(events)
