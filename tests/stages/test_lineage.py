"""Tests that stale results are never reported, joined or exported, and that simulated and real data never mix."""

import json
import shutil

import polars as pl
import pytest

from satisfaction_spark import Settings, UserError, open_job
from satisfaction_spark.cli import main
from satisfaction_spark.stages.sessionize import sessionize
from tests.support import build_click, build_day, build_query, get_date, read_table, write_events


def build_typo_events(typo):
    events = build_day(0, 40, 4)
    for index in range(30):
        user = f"typist-{index}"
        events += [build_query(0, typo, user=user), build_query(20, "sofa", user=user), build_click(25, user=user)]
    return events


def test_stale_results_are_omitted_from_the_report_and_never_exported(run_command, tmp_path):
    output_directory = tmp_path / "out"
    first_log, second_log = (
        write_events(tmp_path / f"{typo}.parquet", build_typo_events(typo)) for typo in ("sfoa", "sofq")
    )
    run_command("sessionize", "--input", first_log)
    for command in ("metrics", "mine", "rescue"):
        run_command(command)
    run_command("export", "--to", "synonyms")
    run_command("sessionize", "--input", first_log)
    assert "Out of date" not in run_command("report")
    assert "term=sfoa" in (output_directory / "report.html").read_text()

    run_command("sessionize", "--input", second_log)
    stdout, html = run_command("report"), (output_directory / "report.html").read_text()
    assert "sfoa" not in html
    assert "of searches fail" not in html
    for command in ("metrics", "mine", "rescue", "export --to synonyms"):
        assert all(f"satisfaction {command}" in text for text in (stdout, html))
    with pytest.raises(SystemExit, match=f"fix list is out of date: the searches of {get_date(0)} have changed"):
        run_command("export", "--to", "quepid", "--group", 1)
    run_command("export", "--to", "synonyms")
    assert [line for line in (output_directory / "export/synonyms.txt").read_text().splitlines() if "=>" in line] == [
        "sofq => sofa"
    ]
    assert "another value of privacy.min_users" in run_command("report", privacy={"min_users": 50})


@pytest.fixture
def output_copy(output_directory, tmp_path):
    """Return a copy of `output_directory`, whose headline metric comes from the `query_satisfaction` model."""
    return shutil.copytree(output_directory, tmp_path / "out")


def run_cli(output_directory, *arguments):
    main([*map(str, arguments), "--out", str(output_directory)])


def get_headline_metric(output_directory):
    return read_table(output_directory, "metrics").filter("is_headline")["metric"].unique().item()


def test_a_late_click_invalidates_the_scores(output_copy, output_directory, tmp_path, capsys):
    search = read_table(output_directory, "searches").filter(pl.col("clicks") == 0, search_number=1).row(0, named=True)
    late_click = build_click(0, user=search["user_id"]) | {"timestamp": search["timestamp"]}
    input_flags = [
        "--input",
        output_directory.parent / "events.csv",
        "--input",
        write_events(tmp_path / "late.parquet", [late_click]),
    ]
    run_cli(output_copy, "sessionize", *input_flags, "--from", search["date"], "--to", search["date"])
    assert read_table(output_copy, "searches")["search_id"].equals(
        read_table(output_directory, "searches")["search_id"]
    )
    run_cli(output_copy, "metrics")
    assert (get_headline_metric(output_directory), get_headline_metric(output_copy)) == (
        "predicted_dissatisfaction",
        "failure_rate",
    )
    assert (
        f"scores/query_satisfaction is out of date and excluded: the searches of {search['date']}"
        in capsys.readouterr().out
    )


def test_reassigning_the_champion_alias_invalidates_the_scores_and_the_evaluation(output_copy, capsys):
    from mlflow import MlflowClient

    client = MlflowClient(*[f"sqlite:///{output_copy}/mlflow.db"] * 2)
    champion = client.get_model_version_by_alias("query_satisfaction", "champion")
    version = client.create_model_version("query_satisfaction", champion.source, champion.run_id, champion.tags).version
    client.set_registered_model_alias("query_satisfaction", "champion", version)
    run_cli(output_copy, "report")
    assert "leave their user dissatisfied" not in (output_copy / "report.html").read_text()
    run_cli(output_copy, "mine")
    assert json.loads((output_copy / "mining.json").read_text())["outcome"] == "rule"
    assert "version 2, is now the champion" in capsys.readouterr().out
    run_cli(output_copy, "score", "--tasks", "query_satisfaction")
    run_cli(output_copy, "metrics")
    assert get_headline_metric(output_copy) == "predicted_dissatisfaction"
    assert json.loads((output_copy / "models.json").read_text())["models"]["query_satisfaction"]["version"] == "2"


def test_a_real_log_produces_the_same_results_in_a_simulated_and_an_empty_output(output_copy, tmp_path):
    log_path = write_events(tmp_path / "real.parquet", [*build_day(0), *build_day(1)])
    run_cli(output_copy, "simulate", "--users", 5)
    for directory in (output_copy, empty_directory := tmp_path / "empty"):
        run_cli(directory, "run", "--input", log_path, "--from", get_date(0), "--to", get_date(1))
    entry_names = [sorted(path.name for path in directory.iterdir()) for directory in (output_copy, empty_directory)]
    assert set(entry_names[0]) - {"mlartifacts", "to_label.csv", "to_label_2.csv"} == set(entry_names[1]) - {
        "mlartifacts"
    }
    for name in ("report.html", "audit.json", "manifest.json", "models.json"):
        assert (output_copy / name).read_text() == (empty_directory / name).read_text()
    with pytest.raises(SystemExit, match="contains a real log"):
        run_cli(output_copy, "demo")


def test_a_simulated_champion_in_a_shared_registry_never_scores_a_real_log(output_directory, run_command, tmp_path):
    run_command("sessionize", "--input", write_events(tmp_path / "real.parquet", build_day(0)))
    with pytest.raises(SystemExit, match="no model trained on a real log"):
        run_command("score", tracking={"uri": f"sqlite:///{output_directory}/mlflow.db"})


def test_simulated_dates_are_never_added_to_a_real_log(spark, run_sessionize, tracking_settings, tmp_path):
    run_sessionize(write_events(tmp_path / "real.parquet", build_day(0)))
    simulated_log = write_events(tmp_path / "simulated.parquet", [build_query(86_400, "sofa", user="simulated-1")])
    with open_job(str(tmp_path / "out"), Settings(tracking=tracking_settings), quiet=True) as job:
        with pytest.raises(UserError, match="contains a real log"):
            sessionize(job, [str(simulated_log)], (get_date(1), get_date(1)))
        job.out.publish()
    assert len(read_table(tmp_path / "out", "searches")) == 20
