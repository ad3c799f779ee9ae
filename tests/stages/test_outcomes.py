"""Tests failure rates on logs with outages, missing click tracking, only clicked searches, or other engines."""

import json

import pytest

from satisfaction_spark.analysis.coverage import find_other_engines
from satisfaction_spark.core.settings import Settings
from tests.support import build_click, build_day, build_query, get_date, get_overall_metric, read_table, write_events


def read_report(tmp_path):
    return (tmp_path / "out/report.html").read_text()


def test_an_outage_counts_as_failure_and_is_reported(run_command, tmp_path):
    events = [*build_day(0, 20, 0, result_count=9), *build_day(1, 20, 20, result_count=0)]
    stdout = run_command("sessionize", "--input", write_events(tmp_path / "log.parquet", events))
    run_command("metrics")
    run_command("report")
    assert get_overall_metric(tmp_path / "out", "failure_rate") == 0.5
    for text in (stdout, read_report(tmp_path)):
        assert f"outage on {get_date(1)}" in text
        assert "tracking" not in text


def test_a_date_without_click_tracking_has_a_null_rate_but_its_zero_result_searches_fail(run_command, tmp_path):
    events = [*build_day(0, 100, 30, result_count=9), *build_day(1, 40, 40, result_count=9)]
    events += [build_query(90_000, "nothing", user=f"other-{index}", result_count=0) for index in range(4)]
    run_command("sessionize", "--input", write_events(tmp_path / "log.parquet", events))
    run_command("metrics")
    rates = read_table(tmp_path / "out", "metrics").filter(metric="failure_rate").sort("dimension", "value")
    assert rates["estimate"].to_list() == [pytest.approx(0.3), None, pytest.approx(34 / 104)]


def test_failure_is_null_while_the_log_contains_only_clicked_searches(run_command, tmp_path):
    output_directory = tmp_path / "out"
    stdout = run_command("sessionize", "--input", write_events(tmp_path / "first.parquet", build_day(0, 200, 0)))
    assert read_table(output_directory, "searches").select("failed", "abandoned").unique().rows() == [(None, None)]
    assert "Failed searches" not in run_command("metrics")
    assert "failure cannot be measured" in run_command("mine")
    run_command("report")
    assert all("holds only clicked searches" in text for text in (stdout, read_report(tmp_path)))
    assert "0.0%</b> of searches" not in read_report(tmp_path)
    second_log = write_events(tmp_path / "second.parquet", build_day(1, 200, 80))
    run_command("sessionize", "--input", second_log, "--from", get_date(1), "--to", get_date(1))
    assert read_table(output_directory, "searches")["failed"].mean() == 80 / 400
    assert read_table(output_directory, "searches")["failed"].null_count() == 0


def test_zero_result_searches_are_mined_when_the_log_has_only_result_counts(run_command, tmp_path):
    events = [
        build_query(
            index,
            f"item {index % 7}",
            user=f"u{index}",
            market="de" if index < 100 else "us",
            result_count=0 if index < 60 or index % 50 == 0 else 5,
        )
        for index in range(600)
    ]
    run_command("sessionize", "--input", write_events(tmp_path / "log.parquet", events))
    assert "Failure cannot be measured" in run_command("mine")
    assert read_table(tmp_path / "out", "groups").select("conditions", "failures").rows() == [(["market=de"], 60)]
    run_command("metrics")
    assert get_overall_metric(tmp_path / "out", "failure_rate") is None


def test_other_engines_are_reported_and_excluded_from_the_rates_and_the_fix_list(run_command, tmp_path):
    events = build_day(0, 450, 90, engine="ours")
    for index in range(50):
        events += [build_query(0, "rival", user=f"leaver-{index}", engine="ours")]
        events += [
            build_query(20, "lamp", user=f"leaver-{index}", engine="rival"),
            build_query(40, "rug", user=f"leaver-{index}", engine="rival"),
        ]
    run_command(
        "sessionize", "--input", write_events(tmp_path / "log.parquet", [*events, build_click(50, user="leaver-0")])
    )
    assert "rival (16.7% of searches)" in run_command("metrics")
    assert get_overall_metric(tmp_path / "out", "failure_rate") == pytest.approx(140 / 500)
    run_command("mine")
    assert "rival" not in read_table(tmp_path / "out", "groups")["conditions"].list.join(" ").str.join().item()
    assert json.loads((tmp_path / "out/mining.json").read_text())["searches"] == 500
    run_command("report")
    assert "rival (16.7% of searches)" in read_report(tmp_path)


@pytest.mark.parametrize(
    ("search_counts", "own_engine", "expected"),
    [
        ({"a": 50, "b": 40, "c": 10}, None, {"c": 0.1}),
        ({None: 80, "a": 20}, None, {}),
        ({None: 90, "a": 10}, None, {"a": 0.1}),
        ({"a": 90, "b": 10}, "B", {"a": 0.9}),
        (dict.fromkeys("abcdef", 10), None, {}),
    ],
)
def test_other_engines_are_identified_by_search_share_or_the_own_engine_setting(search_counts, own_engine, expected):
    assert find_other_engines(search_counts, Settings(input={"own_engine": own_engine})) == expected
