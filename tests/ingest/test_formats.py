"""Tests the UBI, GA4 and AOL log formats."""

import json
from pathlib import Path

import polars as pl
import pytest

from satisfaction_spark import load_settings
from tests.support import get_timestamp, read_table


def write_json_lines(path, records):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(map(json.dumps, records)))
    return path


def build_ubi_query(seconds, query_id, text, **fields):
    return {
        "query_id": query_id,
        "client_id": "c",
        "user_query": text,
        "timestamp": get_timestamp(seconds).isoformat(),
        "application": "new",
        **fields,
    }


def build_ubi_event(seconds, name, query_id, ordinal, **fields):
    attributes = {"position": {"ordinal": ordinal}, "object": {"object_id": 12}}
    return {
        "action_name": name,
        "query_id": query_id,
        "client_id": "c",
        "timestamp": get_timestamp(seconds).isoformat(),
        "event_attributes": attributes,
        "application": "new",
        **fields,
    }


@pytest.mark.parametrize("is_bulk", [True, False])
def test_ubi_queries_and_events_are_joined_by_query_id(run_sessionize, tmp_path, is_bulk):
    queries = [
        build_ubi_query(0, "1", "tv", query_response_hit_ids=hits, query_attributes={"Sort": "price"})
        for hits in (["a", "b"], [])
    ]
    queries += [
        build_ubi_query(100, "2", "zzz", query_response_hit_ids=[]),
        build_ubi_query(200, "3", "lamp", application="old", client_id=None),
    ]
    events = [
        build_ubi_event(1, "impression", "1", 0),
        build_ubi_event(5, "click", "1", 1),
        build_ubi_event(6, "add_to_cart", "1", 1, user_id=""),
    ]
    events += [build_ubi_event(205, "click", "3", {"index": 1}, application="old")]
    if is_bulk:
        write_json_lines(
            tmp_path / "in/all.ndjson",
            [line for record in queries + events for line in ({"index": {"_index": "ubi"}}, record)],
        )
    else:
        write_json_lines(tmp_path / "in/queries.json", queries)
        write_json_lines(tmp_path / "in/events.json", events)
    audit = run_sessionize(tmp_path / "in", input={"format": "ubi"}, privacy={"min_users": 1})
    assert (audit["input_rows"], audit["kept"], audit["position_base"]) == (8, 8, {"new": 0, "old": 1})
    assert read_table(tmp_path / "out", "searches").select(
        "query", "result_count", "clicks", "conversions", "sort"
    ).rows() == [
        ("tv", 2, 1, 1, "price"),
        ("zzz", 0, 0, 0, None),
        ("lamp", None, 1, 0, None),
    ]
    assert read_table(tmp_path / "out", "clicks").select("position", "result_id").rows() == [(2, "12"), (1, "12")]


@pytest.mark.parametrize("file_type", ["json", "parquet"])
def test_ga4_maps_search_events_and_rejects_rows_without_user_id(run_sessionize, tmp_path, file_type):
    def build_record(seconds, name, user="1.2", term=None, list_name=None):
        time_us = int(get_timestamp(seconds).timestamp() * 1e6)
        return {
            "user_pseudo_id": user,
            "event_timestamp": str(time_us) if file_type == "json" else time_us,
            "event_name": name,
            "event_params": [{"key": "ga_session_id", "value": {"int_value": 5}}]
            + [{"key": "search_term", "value": {"string_value": term}}] * bool(term),
            "items": [{"item_id": "sku", "item_list_index": "3", "item_list_name": list_name}] * bool(list_name),
            "device": {"category": "mobile"},
        }

    records = [
        build_record(0, "view_search_results", term="sofa"),
        build_record(5, "select_item", list_name="Search Results"),
        build_record(9, "click"),
    ]
    records += [build_record(20, "select_item", list_name="Home"), build_record(50, "purchase")]
    records += [build_record(index, "view_search_results", None, "no consent") for index in range(120)]
    log = write_json_lines(tmp_path / "events.json", records)
    if file_type == "parquet":
        pl.read_ndjson(log).write_parquet(log := tmp_path / "events.parquet")
    audit = run_sessionize(log, input={"format": "ga4"})
    assert (audit["kept"], audit["rejected_by_reason"]) == (5, {"no user_id": 120})
    columns = ("user_id", "timestamp", "query", "clicks", "first_click_position", "conversions", "device")
    assert read_table(tmp_path / "out", "searches").select(columns).rows() == [
        ("1.2", get_timestamp(0), "sofa", 1, 3, 1, "mobile")
    ]


def test_aol_click_rows_imply_their_queries(run_sessionize, tmp_path):
    lines = [
        "AnonID\tQuery\tQueryTime\tItemRank\tClickURL",
        "1\tsofa\t2006-03-01 07:00:00\t1\thttp://a",
        "1\tsofa\t2006-03-01 07:00:00\t3\thttp://b",
        "1\tsofa\t2006-03-01 07:02:00\t\t",
        "1\t-\t2006-03-01 07:03:00",
        '1\t"kettle\t2006-03-01 07:04:00',
        "1\tlamp\t2006-03-01 07:05:00\t2\thttp://c",
    ]
    (log := tmp_path / "user-ct-01.txt").write_text("\n".join(lines))
    audit = run_sessionize(log, input={"format": "aol"})
    assert (audit["input_rows"], audit["kept"], "dwell" in audit["missing_signals"]) == (6, 6, True)
    assert read_table(tmp_path / "out", "searches").select("query", "pages", "clicks", "failed").rows() == [
        ("sofa", 2, 2, False),
        ('"kettle', 1, 0, True),
        ("lamp", 1, 1, False),
    ]
    assert read_table(tmp_path / "out", "clicks").select("dwell_s", "satisfied").rows() == [
        (None, None),
        (None, None),
        (None, True),
    ]


def test_the_example_configs_are_valid():
    configs = list(Path(__file__).parents[2].glob("conf/*.yaml"))
    assert {load_settings(path).input.format for path in configs} >= {"ubi", "ga4", "aol", "tsv"}
