"""Tests that incremental daily runs equal a full run, and that dates with tracking gaps are flagged."""

import json
import random
from datetime import date, timedelta

import polars as pl
import pytest

from satisfaction_spark.sessions.audit import find_untracked_dates, find_untracked_switch_dates
from tests.support import build_click, build_event, build_event_frame, build_query, read_table, write_events

DAY_S, MIDNIGHT_S = 86_400, 14 * 3_600
FIRST_DATE = date(2024, 3, 1)


def read_output_snapshot(output_directory):
    tables = {name: read_table(output_directory, name) for name in ("searches", "sessions", "clicks", "rejects")}
    return {name: rows.select(sorted(rows.columns)).rows() for name, rows in tables.items()} | json.loads(
        (output_directory / "audit.json").read_text()
    )


def generate_edge_case_events(rng, day_count):
    """Generate sessions around midnight, activity over the duration cap, late clicks, duplicates and invalid rows."""
    events = [build_query(minute * 60, f"q {minute}", user="restless") for minute in range(0, 50 * 60, 25)]
    events += [build_click(minute * 60 + 9, user="restless") for minute in range(0, 50 * 60, 100)]
    for user in map(str, range(25)):
        seconds = MIDNIGHT_S + rng.randrange(day_count - 1) * DAY_S - rng.randrange(3_000)
        for query_index in range(rng.randint(1, 8)):
            seconds += rng.choice([1, 40, 900, 1_800, 1_801])
            events.append(build_query(seconds, rng.choice(["a", "ab", "sofa"]), user=user, query_id=str(query_index)))
            if rng.random() < 0.6:
                events.append(
                    build_click(
                        seconds + rng.choice([5, 700, 20 * 3_600]),
                        user=user,
                        query_id=str(query_index),
                        position=rng.randint(1, 3),
                    )
                )
    events += [
        *rng.sample(events, 5),
        build_query(DAY_S, "nobody", user=None),
        build_query(0, "x", user="last"),
        build_event(9, "switch", "last"),
    ]
    return [*events, build_click(5, user="last", position=0)]


@pytest.mark.parametrize("seed", [1, 2])
def test_daily_runs_in_any_order_with_late_events_equal_a_full_run(run_sessionize, tmp_path, seed):
    rng, days = random.Random(seed), [FIRST_DATE + timedelta(days=offset) for offset in range(4)]
    events = build_event_frame(generate_edge_case_events(rng, len(days) - 1)).with_columns(
        dt=pl.col("timestamp").dt.date()
    )
    events = events.drop("query_id") if seed % 2 else events  # Without ids, fewer events of the margins are read.
    is_late = pl.Series([rng.random() < 0.3 for _ in range(len(events))])

    def write_partitions(rows, name):
        for (day,), partition in rows.partition_by("dt", as_dict=True, include_key=False).items():
            write_events(tmp_path / "log" / (f"dt={day}" if seed % 2 else str(day)) / f"{name}.parquet", partition)

    write_partitions(events.filter(~is_late), "on time")
    run_sessionize(tmp_path / "log", dates=(days[0], days[2]))
    write_partitions(events.filter(is_late).with_columns(pl.col("dt") + timedelta(days=1)), "late")
    for day in [*rng.sample(days, len(days)), rng.choice(days)]:
        run_sessionize(tmp_path / "log", dates=(day, day))
    run_sessionize(tmp_path / "log", out=tmp_path / "full")
    assert read_output_snapshot(tmp_path / "out") == read_output_snapshot(tmp_path / "full")


def test_a_late_event_merges_two_sessions_and_leaves_nothing_stale(run_sessionize, tmp_path):
    second_date = FIRST_DATE + timedelta(days=1)
    write_events(
        tmp_path / "log/a.parquet",
        [build_query(MIDNIGHT_S - 600, "a"), build_query(MIDNIGHT_S + 2_400, "b"), build_click(MIDNIGHT_S + 2_410)],
    )
    assert run_sessionize(tmp_path / "log")["sessions"] == 2
    write_events(tmp_path / "log/b.parquet", [build_query(MIDNIGHT_S + 900, "late")])
    assert run_sessionize(tmp_path / "log", dates=(FIRST_DATE, second_date))["sessions"] == 1
    assert read_table(tmp_path / "out", "searches").select("date", "search_number").rows() == [
        (FIRST_DATE, 1),
        (FIRST_DATE, 2),
        (FIRST_DATE, 3),
    ]
    assert read_table(tmp_path / "out", "clicks")["date"].to_list() == [FIRST_DATE]


def test_distant_partitions_are_skipped_and_later_inference_restates_stored_dates(run_sessionize, tmp_path):
    later_date = FIRST_DATE + timedelta(days=10)
    write_events(tmp_path / f"log/date={FIRST_DATE}/a.parquet", [build_query(0, "a"), build_click(5, position=1)])
    (distant_path := tmp_path / f"log/date={later_date}/a.parquet").parent.mkdir()
    distant_path.write_bytes(b"still being written")
    run_sessionize(tmp_path / "log", dates=(FIRST_DATE, FIRST_DATE))
    write_events(distant_path, [build_query(10 * DAY_S, "b"), build_click(10 * DAY_S + 5, position=0)])
    run_sessionize(tmp_path / "log", dates=(later_date, later_date))
    assert read_table(tmp_path / "out", "clicks")["position"].to_list() == [2, 1]


def test_dates_without_click_tracking_are_flagged():
    counts = {"1": (200, 100), "2": (200, 90), "3": (200, 3), "4": (12, 0), "5": (200, 60), "6": (200, 0)}
    days = {
        day: {"count": {"searches": searches, "clicked_searches": clicked}}
        for day, (searches, clicked) in counts.items()
    }
    assert find_untracked_dates(days, "clicked_searches") == ["3", "6"]


def test_dates_after_switch_logging_stopped_are_flagged():
    def find_flagged_dates(*switch_counts):
        counts = ({"searches": 100, "switched_searches": count} for count in switch_counts)
        return find_untracked_switch_dates({str(day): {"count": count} for day, count in enumerate(counts)})

    assert (find_flagged_dates(5, 0, 7, 4, 0), find_flagged_dates(5, 6, 0, 0, 0), find_flagged_dates(0, 0)) == (
        [],
        ["2", "3", "4"],
        [],
    )
