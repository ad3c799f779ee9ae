"""Tests that no run drops a stored date without `--replace`, or mixes definitions across dates."""

import json
import random
import re

import pytest

from satisfaction_spark import UserError
from tests.stages.test_daily import read_output_snapshot
from tests.support import (
    DAY_S,
    build_click,
    build_day,
    build_event,
    build_query,
    count_searches_by_date,
    get_date,
    read_table,
    write_events,
)


def build_days(days):
    return [row for day in days for row in build_day(day)]


def test_a_partial_input_is_rejected_with_the_dates_and_the_command_to_run(run_sessionize, run_command, tmp_path):
    output_directory = tmp_path / "out"
    run_sessionize(write_events(tmp_path / "all.parquet", build_days(range(3))))
    initial_snapshot, last_day_path = (
        read_output_snapshot(output_directory),
        write_events(tmp_path / "last.parquet", build_day(3)),
    )
    partial_inputs = [
        (last_day_path, (get_date(0), get_date(3)), r"2024-03-01 to 2024-03-03"),
        (
            last_day_path,
            None,
            rf"(?s)2024-03-01 to 2024-03-03.*--input {last_day_path} --out {output_directory} "
            r"--from 2024-03-04 --to 2024-03-04",
        ),
        (
            write_events(tmp_path / "visits.parquet", [build_event(0, "visit")]),
            None,
            r"(?s)2024-03-01 to 2024-03-03.*--from and --to",
        ),
        (
            write_events(tmp_path / "half.parquet", build_day(2, 10)),
            (get_date(2), get_date(2)),
            "from 20 to 10.*2024-03-03",
        ),
        (
            write_events(tmp_path / "unclicked.parquet", build_day(2, 20, 20)),
            (get_date(2), get_date(2)),
            "clicks from 15 to 0",
        ),
    ]
    for path, dates, message in partial_inputs:
        with pytest.raises(UserError, match=message) as error_info:
            run_sessionize(path, dates=dates)
        assert "--replace" in str(error_info.value)
    assert read_output_snapshot(output_directory) == initial_snapshot
    stdout = run_command("sessionize", "--input", last_day_path, "--from", get_date(3), "--to", get_date(3))
    assert "Rows: 35 (35 kept)\nSessions: 20, searches: 20, clicks: 15\nDates built: 2024-03-04\n" in stdout
    assert len(count_searches_by_date(output_directory)) == 4
    run_command("sessionize", "--input", last_day_path, "--replace")
    assert count_searches_by_date(output_directory) == {get_date(3): 20}


def test_a_dated_run_uses_the_stored_definitions_and_rejects_conflicting_settings(run_sessionize, tmp_path):
    log_path = write_events(
        tmp_path / "log.parquet",
        [build_query(day * DAY_S + offset, str(offset)) for day in (0, 1) for offset in (0, 600)],
    )
    run_sessionize(log_path, dates=(get_date(0), get_date(0)), sessions={"gap_minutes": 5})
    second_date_range = (get_date(1), get_date(1))
    for config in (
        {"sessions": {"gap_minutes": 30}},
        {"input": {"repeats_are_pages": False}},
        {"input": {"time_zone": "Asia/Tokyo"}},
    ):
        with pytest.raises(UserError, match=f"contradicts.*{next(iter(*config.values()))}"):
            run_sessionize(log_path, dates=second_date_range, **config)
    audit = run_sessionize(log_path, dates=second_date_range)
    assert (audit["sessions"], audit["session_settings"]["gap_minutes"]) == (4, 5)
    assert run_sessionize(log_path)["sessions"] == 2


def test_daily_runs_equal_a_full_run_when_later_rows_change_the_inferred_metadata(run_sessionize, tmp_path):
    """The first date has no conversion and no position 0, and is absent from the input of the second run."""
    first_events = build_day(0, 6, 2)
    second_events = [
        *build_day(1, 6, 6),
        *(build_click(DAY_S + 60 * index + 5, user=f"user-{index}", position=0) for index in range(5)),
    ]
    second_events.append(build_event(DAY_S + 9, "convert", "user-0"))
    for day, events in enumerate([first_events, second_events]):
        run_sessionize(write_events(tmp_path / f"log/{day}.parquet", events), dates=(get_date(day), get_date(day)))
    run_sessionize(tmp_path / "log", out=tmp_path / "full")
    assert read_output_snapshot(tmp_path / "out") == read_output_snapshot(tmp_path / "full")
    assert (tmp_path / "out/manifest.json").read_text() == (tmp_path / "full/manifest.json").read_text()
    assert read_table(tmp_path / "out", "clicks").filter(date=get_date(0))["position"].sort().to_list() == [2, 3, 4, 4]


def test_a_session_that_crosses_midnight_is_neither_lost_nor_counted_twice(run_sessionize, tmp_path):
    output_directory, midnight_s = tmp_path / "out", 14 * 3_600
    first_events = [*build_day(0), build_query(midnight_s - 10, "desk", user="night")]
    second_events = [
        *build_day(1),
        build_click(midnight_s + 10, user="night"),
        build_query(midnight_s + 100, "lamp", user="night"),
    ]
    for day, events in enumerate([first_events, second_events]):
        write_events(tmp_path / f"log/{day}.parquet", events)
        run_sessionize(tmp_path / "log", dates=(get_date(day), get_date(day)))
    run_sessionize(tmp_path / "log", out=tmp_path / "full")
    assert read_output_snapshot(output_directory) == read_output_snapshot(tmp_path / "full")
    assert read_table(output_directory, "searches").filter(user_id="night").select("query", "failed").rows() == [
        ("desk", False),
        ("lamp", True),
    ]
    run_sessionize(tmp_path / "log/1.parquet", dates=(get_date(1), get_date(1)))
    assert read_table(output_directory, "searches").equals(read_table(tmp_path / "full", "searches"))


@pytest.mark.parametrize("seed", [1, 2])
def test_no_sequence_of_commands_loses_a_date_or_reports_stale_results(run_command, tmp_path, seed):
    rng, output_directory = random.Random(seed), tmp_path / "out"
    run_command("sessionize", "--input", write_events(tmp_path / "start.parquet", build_days(range(3))))
    run_command("metrics")
    expected_counts, rejection_count, headline_count = count_searches_by_date(output_directory), 0, 0
    for iteration in range(7):
        user_counts = {day: rng.choice([6, 20, 30]) for day in rng.sample(range(4), rng.randint(1, 4))}
        events = [row for day, count in user_counts.items() for row in build_day(day, count, rng.randint(1, 3))]
        arguments = [
            rng.choice(["sessionize"] * 5 + ["run"]),
            "--input",
            write_events(tmp_path / f"{iteration}.parquet", events),
        ]
        first_day, last_day = sorted(rng.choices(range(4), k=2)) if (is_dated := rng.random() < 0.6) else (0, 3)
        arguments += ["--from", get_date(first_day), "--to", get_date(last_day)] * is_dated
        arguments += ["--replace"] * (is_replacing := rng.random() < 0.25)
        rebuilt_counts = {get_date(day): user_counts.get(day, 0) for day in range(first_day, last_day + 1)}
        if not is_replacing and any(2 * count <= expected_counts.get(day, -1) for day, count in rebuilt_counts.items()):
            rejection_count += 1
            with pytest.raises(SystemExit, match="--replace"):
                run_command(*arguments)
        else:
            run_command(*arguments)
            expected_counts = {day: count for day, count in (expected_counts | rebuilt_counts).items() if count}
        assert count_searches_by_date(output_directory) == expected_counts
        for command in rng.sample(["metrics", "metrics", "mine"], rng.randint(0, 1)):
            run_command(command)
        run_command("report")
        html, searches = (output_directory / "report.html").read_text(), read_table(output_directory, "searches")
        assert f"{len(searches)} searches in" in html
        if headline := re.search(r"<b>([\d.]+)%</b> of searches fail", html):
            headline_count += 1
            assert headline[1] == f"{100 * searches['failed'].mean():.1f}"
        else:
            assert "<li>metrics: the searches of" in html
        if "There is no current fix list" not in html:
            assert json.loads((output_directory / "mining.json").read_text())["searches"] == len(searches)
    assert 0 < rejection_count < 7
    assert headline_count > 0
