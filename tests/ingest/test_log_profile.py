"""Tests that reading and profiling correct common defects in logs."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest

from satisfaction_spark import UserError
from satisfaction_spark.ingest.schema import PLACEHOLDER_REASON, WRONG_CLOCK_REASON
from tests.support import (
    START_TIME,
    build_click,
    build_day,
    build_event,
    build_event_frame,
    build_query,
    get_date,
    read_table,
    write_events,
)


@pytest.mark.parametrize("option", ["multiLine", "multiline"])
def test_the_multiline_option_loses_no_row_of_json_lines_or_of_an_array(run_sessionize, tmp_path, option):
    rows = [
        {"user_id": f"u{index}", "timestamp": str(START_TIME), "action": "query", "query": "a"} for index in range(7)
    ]
    (log := tmp_path / "log").mkdir()
    (log / "lines.json").write_text("\n".join(map(json.dumps, rows[:3])))
    (log / "pretty.json").write_text(json.dumps(rows[3:5], indent=2))
    (log / "arrays.json").write_text("\n".join(json.dumps([row]) for row in rows[5:]))
    assert run_sessionize(log, input={"options": {option: True}})["searches"] == 7


def test_placeholder_ids_invalid_positions_and_wrong_clocks_are_detected_together(run_command, tmp_path):
    placeholders = [
        "00000000-0000-0000-0000-000000000000",
        "anonymous",
        "Guest",
        "UNKNOWN",
        "N/A",
        "[object Object]",
        "-1",
        "0",
    ]
    events = [build_query(index, "lamp", user=user) for user in placeholders for index in range(60)]
    events += [
        *build_day(0, 300, 100),
        *build_day(1, 300, 100),
        build_query(0, "rug", user="stray"),
        build_click(5, user="stray", position=0),
    ]
    events += [
        build_query(0, "clock", user="clock") | {"timestamp": datetime(year, 6, 1, tzinfo=UTC)} for year in (1970, 2036)
    ]
    stdout = run_command("sessionize", "--input", write_events(tmp_path / "log.parquet", events))
    output_directory = tmp_path / "out"
    audit = json.loads((output_directory / "audit.json").read_text())
    assert audit["rejected_by_reason"] == {PLACEHOLDER_REASON: 480, WRONG_CLOCK_REASON: 2}
    assert f"480 (32.3% of the rows): {PLACEHOLDER_REASON}" in stdout  # Of 480 + 1,000 + 2 + 2 rows.
    assert list(audit["days"]) == [str(get_date(0)), str(get_date(1)), "undated"]
    assert (audit["position_base"], audit["stray_positions"], audit["searches"]) == ({"": 1}, 1, 601)
    clicks = read_table(output_directory, "clicks")
    assert (clicks.filter(user_id="stray")["position"].item(), clicks["position"].min()) == (None, 1)
    run_command(
        "sessionize",
        "--input",
        write_events(tmp_path / "next.parquet", build_day(2)),
        "--from",
        get_date(2),
        "--to",
        get_date(2),
    )
    assert len(read_table(output_directory, "rejects").filter(reason=WRONG_CLOCK_REASON)) == 2
    assert json.loads((output_directory / "audit.json").read_text())["rejected"] == 482
    run_command("report")
    assert "of the rows have a placeholder" in (output_directory / "report.html").read_text()


def test_unreadable_cell_keeps_its_row_and_float_id_is_read_as_integer(run_sessionize, tmp_path):
    (log := tmp_path / "log.csv").write_text(
        "user_id,timestamp,action,query,query_id,position,dwell_s\n"
        "1234,2024-03-01T10:00:00Z,query,sofa,5.0,,\n"
        "1234.0,2024-03-01T10:00:05Z,click,,5,first,#VALUE!\n"
        "007,2024-03-01T10:00:00Z,query,lamp,,,\n"
        "7,2024-03-01T10:00:05Z,click,,,1,long\n"
        "0,2024-03-01T10:00:00Z,query,rug,,,\n"
    )
    audit = run_sessionize(log)
    assert (audit["rejected"], audit["orphan"], audit["unreadable_values"]) == (0, 1, {"dwell_s": 2, "position": 1})
    output_directory = tmp_path / "out"
    assert read_table(output_directory, "searches").select("user_id", "failed").rows() == [
        ("0", True),
        ("007", True),
        ("1234", False),
    ]
    assert read_table(output_directory, "clicks").select("position", "dwell_s").rows() == [(None, None)]


def test_ga4_events_follow_their_batch_order_and_both_copies_count_once(run_sessionize, tmp_path):
    def build_row(seconds, name, batch, index, term=None):
        return {
            "user_pseudo_id": "1.2",
            "event_timestamp": (1_709_287_200 + seconds) * 10**6,
            "event_name": name,
            "event_params": [{"key": "search_term", "value": {"string_value": term}}],
            "batch_page_id": 1_709_287_199_000,
            "batch_ordering_id": batch,
            "batch_event_index": index,
        }

    rows = [
        build_row(0, "search", 1, 1, "sofa"),
        build_row(9, "search", 2, 10, "lamp"),
        build_row(9, "select_item", 2, 9),
    ]
    (log := tmp_path / "log").mkdir()
    (log / "events_intraday.json").write_text("\n".join(map(json.dumps, rows)))
    daily_rows = (row | {"traffic_source": {"medium": "organic"}, "geo": {"country": "Peru"}} for row in rows)
    (log / "events.json").write_text("\n".join(map(json.dumps, daily_rows)))
    assert run_sessionize(log, input={"format": "ga4"})["duplicate"] == 3
    assert read_table(tmp_path / "out", "searches").select("query", "clicks").rows() == [("sofa", 1), ("lamp", 0)]


@pytest.mark.parametrize("path", ["lake/events", "lake", "lake/events/day=1", "lake/events/*/*.parquet"])
def test_the_files_of_a_delta_table_are_never_read_as_parquet(run_sessionize, tmp_path, path):
    write_events(tmp_path / "lake/events/day=1/part-0.parquet", [build_query(0, "deleted")])
    (tmp_path / "lake/events/_delta_log").mkdir()
    (tmp_path / "lake/events/_delta_log/00000000000000000000.json").write_text("{}")
    with pytest.raises(UserError, match="Delta table"):
        run_sessionize(tmp_path / path)


def test_the_audit_names_only_actions_and_applications_of_three_people(run_sessionize, tmp_path):
    def build_events(user, action, application, account=None):
        values = {"application": application, "account_id": account}
        return [
            build_query(0, "a", user=user, **values),
            build_click(5, user=user, position=1, application=application),
            build_event(9, action, user),
        ]

    events = [row for user in "abc" for row in build_events(user, "share", "web")]
    events += [row for user in "defg" for row in build_events(user, "kowalczyk_debug", "kowalczyk-app", "one")]
    audit = run_sessionize(write_events(tmp_path / "log.parquet", events))
    assert (audit["other_actions"], audit["position_base"]) == ({"(others)": 4, "share": 3}, {"(others)": 1, "web": 1})
    assert not any("kowalczyk" in path.read_text() for path in (tmp_path / "out").glob("*.json"))


def test_user_who_shifts_the_failure_rate_is_listed_without_an_id(run_sessionize, tmp_path):
    high_volume_events = build_event_frame(
        [build_query(index**2, f"part {index:02}", user="busy") for index in range(5, 35)]
    )
    log = write_events(
        tmp_path / "log.parquet",
        pl.concat([build_event_frame(build_day(0, 200, 50)), high_volume_events], how="diagonal"),
    )
    assert run_sessionize(log)["influential_users"] == [
        {"searches": 30, "failures": 30, "shift": round(80 / 230 - 50 / 200, 4)}
    ]
