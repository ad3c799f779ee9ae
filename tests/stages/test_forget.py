"""Tests that `forget` removes a user or account from all outputs and excludes it from later runs."""

import json

import polars as pl
import pytest

from satisfaction_spark.cli import main
from satisfaction_spark.learning.labelling_sheet import remove_users
from tests.support import (
    build_click,
    build_day,
    build_event,
    build_event_frame,
    build_query,
    get_date,
    read_table,
    write_events,
)

USER, SECRET = "kowalczyk-17", "zymurgy"


def find_entries_containing(output_directory, text):
    def read_content(path):
        return pl.read_parquet(path).write_json().encode() if path.suffix == ".parquet" else path.read_bytes()

    files = (path for path in output_directory.rglob("*") if path.is_file() and path.suffix != ".crc")
    return {path.relative_to(output_directory).parts[0] for path in files if text.encode() in read_content(path)}


def test_forget_removes_a_user_from_all_outputs_and_from_later_runs(spark, tmp_path, capsys):
    output_directory, log_path = tmp_path / "out", tmp_path / "log.csv"
    events = [row for day in range(6) for row in build_day(day, 40, 6 + day % 2)]
    for user in (USER, "second", "third"):  # The query is disclosable until one of its three users is forgotten.
        events += [build_query(0, "sofaa", user=user), build_query(20, "sofa", user=user), build_click(25, user=user)]
    events += [
        build_query(9_000, f"{SECRET} sofa", user=USER),
        build_query(0, SECRET, user=f"{USER}0") | {"query": "lamp"},
    ]
    events += [build_query(30 * index, "rug", user=f"rug-{index}") for index in range(30)]
    log_path.write_text(
        build_event_frame(events).write_csv()
        + f"{USER},soon,query,{SECRET},\n{USER},1,2,{SECRET},4,5,6\nsecond,soon,query,kept,\n"
    )
    (config_path := tmp_path / "config.yaml").write_text("training: {max_trees: 1}")

    def run_cli(*arguments):
        main([*map(str, arguments), "--out", str(output_directory), "--config", str(config_path)])

    run_cli("run", "--input", log_path)
    run_cli("export", "--to", "synonyms")
    run_cli("sample", "--sessions", 1_000)
    assert find_entries_containing(output_directory, SECRET) >= {
        "searches",
        "rejects",
        "rescues",
        "queries",
        "to_label.csv",
    }
    assert find_entries_containing(output_directory, "sofaa") >= {"export", "report.html"}
    sheet_rows = pl.read_csv(output_directory / "to_label.csv")
    other_searches = read_table(output_directory, "searches").filter(pl.col("user_id") != USER)
    capsys.readouterr()

    run_cli("forget", "--user", USER)
    stdout = capsys.readouterr().out
    assert all(text in stdout for text in ("Searches removed: 3", "The input log", "search_failure, version 1"))
    assert (
        find_entries_containing(output_directory, SECRET)
        == find_entries_containing(output_directory, f'{USER}"')
        == find_entries_containing(output_directory, f"{USER}@")
        == set()
    )
    assert not find_entries_containing(output_directory, "sofaa") & {"export", "report.html"}
    assert read_table(output_directory, "searches").equals(other_searches)
    assert len(read_table(output_directory, "scores/search_failure")) == len(other_searches)
    assert pl.read_csv(output_directory / "to_label.csv").equals(sheet_rows.filter(pl.col("user_id") != USER))
    assert read_table(output_directory, "rejects")["raw"].drop_nulls().to_list() == ["second,soon,query,kept,"]
    assert len(list(output_directory.glob("mlartifacts/**/groups.json"))) == 1
    html = (output_directory / "report.html").read_text()
    assert f"{len(other_searches)} searches in" in html
    assert "Out of date" not in html

    run_cli("sessionize", "--input", log_path, "--replace")
    assert read_table(output_directory, "searches").equals(other_searches)
    assert find_entries_containing(output_directory, SECRET) == set()
    assert json.loads((output_directory / "audit.json").read_text())["rejected_by_reason"]["forgotten user"] == 6


@pytest.mark.parametrize("is_catalog", [False, True])
def test_forgetting_an_account_removes_its_devices_and_preserves_other_accounts(
    spark, run_command, tracking_settings, tmp_path, is_catalog
):
    location = "table:spark_catalog.forgetting" if is_catalog else str(tmp_path / "out")
    (config_path := tmp_path / "tracking.json").write_text(json.dumps({"tracking": tracking_settings}))

    def run_cli(*arguments):
        main([*map(str, arguments), "--out", location, "--config", str(config_path)])
        searches = spark.table("forgetting.searches") if is_catalog else spark.read.parquet(f"{location}/searches")
        return sorted(row["query"] for row in searches.collect())

    events = [
        build_query(0, "logged in", user="phone", account_id="A"),
        build_query(9_000, "anonymous", user="phone"),
        build_query(0, "at home", user="family", account_id="A"),
        build_query(9_000, "partner", user="family", account_id="B"),
        build_query(0, "stranger", user="stranger"),
    ]
    run_cli("sessionize", "--input", write_events(tmp_path / "log/first.parquet", events))
    assert run_cli("forget", "--account", "A") == ["partner", "stranger"]
    later_events = [
        build_query(86_400, "before login", user="laptop"),
        build_event(86_409, "visit", "laptop", account_id="A"),
    ]
    write_events(tmp_path / "log/second.parquet", [*later_events, build_query(86_400, "still anonymous", user="phone")])
    assert run_cli("sessionize", "--input", tmp_path / "log", "--from", get_date(0), "--to", get_date(1)) == [
        "partner",
        "stranger",
    ]


def test_remove_users_preserves_the_other_rows_of_a_rater_saved_sheet():
    retained_rows = 'what_happened;label;sample_id\n"caf\xe9;\nnoir";1;#77@5\nx;0;#7@5@9\n'.encode("cp1252")
    assert remove_users(retained_rows + b'"two\nlines";1;#7@5\n', {"7"}) == retained_rows
