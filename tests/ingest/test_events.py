"""Tests the reading of log and label files, from file dialects to rejected rows."""

import csv
import gzip
import io
import json
from datetime import UTC, datetime

import polars as pl
import pytest

from satisfaction_spark import UserError
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.ingest.events import read_log
from satisfaction_spark.ingest.label_files import read_labels
from satisfaction_spark.ingest.schema import INTERNAL_COLUMNS, RAW_ROW, REJECT_REASON
from satisfaction_spark.spark.arrow import collect_frame
from satisfaction_spark.spark.session import open_persist_scope
from tests.support import build_click, build_event, build_query, get_timestamp, read_table, write_events

HEADER = ["user_id", "timestamp", "action", "query", "position"]
QUERIES = [
    "<script>alert(1)</script>",
    "=1+1",
    "null",
    "NA",
    '12" pizza',
    "a, b; c",
    "two\nlines",
    "back\\",
    '"quoted" café',
]
ROWS = [["007", f"2024-03-13T10:00:{index:02}Z", "query", text, ""] for index, text in enumerate(QUERIES)]
ROWS.append(["7", "2024-03-13T10:01:00Z", "click", "", "2"])
EXPECTED_ROWS = [
    (user, datetime.fromisoformat(time), action, text or None, int(position) if position else None)
    for user, time, action, text, position in ROWS
]


def format_csv(rows=ROWS, header=HEADER, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([header, *rows])
    return text.getvalue()


@pytest.fixture
def read_files(spark, tmp_path):
    def write_and_read(files, **config):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with open_persist_scope() as persist:
            return collect_frame(read_log(spark, [str(tmp_path)], Settings(**config), persist).rows).sort(
                "timestamp", nulls_last=True
            )

    return write_and_read


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": format_csv()},
        {
            "a.CSV": "\ufeff"
            + format_csv(
                delimiter=";", quoting=csv.QUOTE_ALL, header=["User ID", "TIMESTAMP", " Action", "Query", "position"]
            )
        },
        {"a b [1].csv": "\nSearch log, March\nExported 2024-04-01,,,,\n\n" + format_csv() + "\r\n,,,,\r\n\r\n"},
        {"a.csv.gz": gzip.compress(format_csv(delimiter="|", lineterminator="\n").encode()), "empty.csv": ""},
        {"a.csv": format_csv(ROWS[:4]), "b.csv": format_csv([row[::-1] for row in ROWS[4:]], HEADER[::-1])},
        {
            "a.csv": format_csv(
                [[user, f"3/13/2024 {time[11:19]} AM", action.upper(), *cells] for user, time, action, *cells in ROWS]
            )
        },
        {"a.csv": format_csv(ROWS[:3]) + format_csv(ROWS[3:], lineterminator="\n")},
        {
            "a.csv": format_csv(quoting=csv.QUOTE_ALL)
            .replace('","', '", "')
            .replace('"user_id", "timestamp", "action", "query", "position"', ", ".join(HEADER))
        },
        {
            "a.jsonl": "\n\n".join(
                json.dumps({name: value for name, value in zip(HEADER, row, strict=True) if value}) for row in ROWS
            )
        },
    ],
    ids=[
        "plain",
        "excel",
        "title and blank rows",
        "gzip",
        "two column orders",
        "american",
        "two files joined",
        "spaced",
        "json",
    ],
)
def test_every_file_dialect_gives_the_same_rows(read_files, files):
    rows = read_files(files)
    assert rows.select(HEADER).rows() == EXPECTED_ROWS
    assert rows[REJECT_REASON].count() == 0
    assert set(rows.columns) - set(INTERNAL_COLUMNS) == set(HEADER)


def test_quotation_mark_in_a_tsv_is_literal(read_files):
    text = 'user_id\ttimestamp\taction\tquery\nu\t1700000000\tquery\t"12 pizza\nu\t1700000005\tquery\tb"\n'
    assert read_files({"a.tsv": text})["query"].to_list() == ['"12 pizza', 'b"']


def test_invalid_rows_have_reject_reasons(read_files):
    lines = ["u,,query,a", "u,junk,query,a", ",1700000000,query,a", "null,1700000001,query,a", "u,1700000002,,a"]
    lines += [
        "u,1700000003,query,a,b",
        "u,1700000004,query," + "x" * 30,
        "u,1700000005,query," + "x" * 99,
        "u,1700000006,exit",
    ]
    content = "\n".join(["user_id,timestamp,action,query", *lines]).encode() + b"\nu,1700000007,query,caf\xe9\n"
    rows = read_files({"a.csv": content}, limits={"query_chars": 20, "line_chars": 80})
    assert dict(rows.select(pl.col(RAW_ROW).str.head(14), REJECT_REASON).rows()) == {
        "u,,query,a": "no timestamp",
        "u,junk,query,a": "unreadable timestamp",
        ",1700000000,qu": "no user_id",
        "null,170000000": "placeholder user_id",
        "u,1700000002,,": "no action",
        "u,1700000003,q": "more cells than the header",
        "u,1700000004,q": "query longer than 20 characters",
        "u,1700000005,q": "line longer than 80 characters",
        "u,1700000006,e": None,
        "u,1700000007,q": "undecodable text (see input.options.encoding)",
    }


def test_mapping_reads_a_headerless_file_in_another_encoding_and_time_zone(read_files):
    config = {
        "format": "tsv",
        "options": {"header": False, "encoding": "GB18030"},
        "columns": {"user_id": "_c0", "timestamp": "_c1", "query": "_c2", "action": "'query'"},
        "time_format": "yyMMddHHmmss",
        "time_zone": "America/New_York",
    }
    rows = read_files({"log": "007\t240310030500\t红色\tdropped\n".encode("GB18030")}, input=config)
    assert rows.drop(INTERNAL_COLUMNS, strict=False).to_dicts() == [
        {"user_id": "007", "timestamp": datetime(2024, 3, 10, 7, 5, tzinfo=UTC), "query": "红色", "action": "query"}
    ]


def test_mapping_reads_nested_json_and_keeps_only_listed_attributes(read_files):
    record = {
        "who": {"id": 7},
        "at": 1700000000000,
        "type": "Search",
        "q": "a",
        "device": "tv",
        "geo": {"city": "Oslo"},
        "x_ray": 1,
    }
    columns = {"user_id": "who.id", "timestamp": "at", "action": "type", "query": "q"}
    rows = read_files(
        {"a.json": json.dumps(record) + "\n{broken"},
        input={"columns": columns, "actions": {"search": "query"}, "attributes": ["geo.city"]},
    )
    assert rows.drop(*INTERNAL_COLUMNS, "timestamp", strict=False).row(0, named=True) == {
        "user_id": "7",
        "action": "query",
        "query": "a",
        "device": "tv",
        "geo_city": "Oslo",
    }
    assert rows.select(RAW_ROW, REJECT_REASON).row(1) == ("{broken", "malformed JSON")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"a.csv": "ClientId,event_time,kind,q\n1,2,3,4\n"},
            r"(?s)no column user_id.*ClientId, event_time, kind, q.*user_id: ClientId\n.*timestamp: event_time",
        ),
        (
            {"a.csv": "user_id,timestamp,action\nu,03/04/2024 10:00,query\n"},
            "day or the month first. Set input.time_format",
        ),
        ({"a.csv": format_csv().encode("utf-16")}, "UTF-16, set input.options.encoding"),
        ({"a.xlsx": b"PK"}, "Cannot infer the type"),
        ({"a.csv.gz": b"not gzip"}, "may be corrupt"),
    ],
)
def test_unreadable_input_raises_user_error(read_files, files, message):
    with pytest.raises(UserError, match=message):
        read_files(files)


@pytest.mark.parametrize(
    "time",
    [
        pl.lit(get_timestamp(0)).dt.epoch("ms"),
        pl.lit(get_timestamp(0)).dt.epoch("s").cast(pl.Float64),
        pl.lit(datetime(2024, 3, 1, 5)),
        pl.lit(datetime(2024, 3, 1, 5)).dt.cast_time_unit("ns"),
        pl.lit(get_timestamp(0)).dt.cast_time_unit("ns"),
    ],
    ids=["epoch", "float", "naive", "naive nanoseconds", "nanoseconds"],
)
def test_every_parquet_timestamp_type_gives_the_same_time(read_files, time):
    pl.select(user_id=7.0, timestamp=time, action=pl.lit("query")).write_parquet(content := io.BytesIO())
    rows = read_files({"a.parquet": content.getvalue()}, input={"time_zone": "America/New_York"})
    assert rows.select("user_id", "timestamp").rows() == [("7", get_timestamp(0))]


def test_tables_and_files_are_read_together_and_every_row_is_accounted_for(spark, run_sessionize, tmp_path):
    spark.createDataFrame(
        [("t", 1709287200, "query", "a", "mine")],
        "user_id string, timestamp long, action string, query string, session_id string",
    ).write.saveAsTable("raw_log")
    events = [
        build_query(0, "a", application="zero"),
        build_click(5, position=0, application="zero"),
        build_click(9, position=2, application="zero"),
    ]
    events += [
        build_query(0, "b", user="v", application="one"),
        build_click(5, user="v", position=1, application="one"),
        build_event(7, "wave", "v"),
    ]
    events += [
        build_query(0, "c", user="w", user_agent="Googlebot/2.1"),
        build_query(0, "c", user="app", user_agent="okhttp/4.9"),
        build_query(0, "d", user=""),
    ]
    events += [build_click(0, user="stray"), build_event(0, "visit", "passer"), events[0]]
    events += [build_event(index, "move", "flood", x=index) for index in range(201)]
    events += [build_event(day * 86_400 + index, "move", "heavy", x=index) for day in range(3) for index in range(150)]
    audit = run_sessionize(
        write_events(tmp_path / "a.parquet", events),
        "table:raw_log",
        bots={"max_daily_rows": 200},
        limits={"user_events": 400, "reject_rows": 500},
        privacy={"min_users": 1},
    )
    assert {
        name: audit[name]
        for name in ("input_rows", "kept", "rejected", "duplicate", "bot", "orphan", "outside_session")
    } == {
        "input_rows": 664,
        "kept": 8,
        "rejected": 451,
        "duplicate": 1,
        "bot": 202,
        "orphan": 1,
        "outside_session": 1,
    }
    assert audit["bot_by_rule"] == {"rows": 201, "user_agent": 1}
    assert (audit["position_base"], audit["other_actions"]) == ({"one": 1, "zero": 0}, {"wave": 1})
    assert read_table(tmp_path / "out", "clicks")["position"].to_list() == [1, 3, 1]
    assert read_table(tmp_path / "out", "searches").filter(user_id="t")["input_session_id"].item() == "mine"
    assert dict(read_table(tmp_path / "out", "rejects")["reason"].value_counts().rows()) == {
        "no user_id": 1,
        "user has more than 400 events": 450,
    }


def test_unreadable_log_leaves_existing_output_unchanged(run_sessionize, tmp_path):
    (log := tmp_path / "a.csv").write_text(format_csv())
    run_sessionize(log)
    original_files = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    with pytest.raises(UserError, match=r"(?s)10 of 10 rows.*unreadable timestamp.*2024-03-13T10"):
        run_sessionize(log, input={"time_format": "dd.MM.yyyy"})
    log.write_text(format_csv(ROWS * 150 + [["u", "junk", "query", "a", ""]] * 101))
    with pytest.raises(UserError, match="101 of 1,601 rows"):
        run_sessionize(log)
    (corrupt_file := tmp_path / "a.parquet").write_bytes(b"not parquet")
    with pytest.raises(UserError, match=r"Cannot read the input.*a\.parquet"):
        run_sessionize(corrupt_file)
    with pytest.raises(UserError, match=r"The path .* does not exist"):
        run_sessionize(tmp_path / "absent")
    assert {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()} == original_files


def test_rows_that_differ_only_in_an_attribute_are_not_duplicates(run_sessionize, tmp_path):
    attributes = [{"a": "x", "b": None}, {"a": None, "b": "x"}, {"a": "x", "b": None}]
    rows = [
        row for values in attributes for row in (build_query(0, "Sofa", **values), build_event(5, " Click", **values))
    ]
    audit = run_sessionize(write_events(tmp_path / "a.parquet", rows))
    assert (audit["kept"], audit["duplicate"], audit["folded_query_rows"], audit["clicks"]) == (4, 2, 1, 2)


def test_label_reasons_ignore_punctuation_and_stay_distinct_in_any_script(spark, tmp_path):
    reasons = ["No answer.", " no-answer", "没有答案", "Ответ", "-", ""]
    lines = [f"good_abandonment,u,2024-03-01T10:00:00Z,1,{reason}" for reason in reasons]
    (path := tmp_path / "labels.csv").write_text("\n".join(["task,user_id,timestamp,label,reason", *lines]))
    with open_persist_scope() as persist:
        labels = collect_frame(read_labels(spark, str(path), Settings(), persist)).sort("line")
    assert labels["reason"].to_list() == ["no_answer", "no_answer", "没有答案", "ответ", None, None]
