"""Tests the outputs of the `run` command on a simulated log that includes injection strings and personal data."""

import base64
import json
import re
import subprocess
import sys

import polars as pl
import pytest

from satisfaction_spark.cli import main
from satisfaction_spark.simulation import shop
from tests.stages.conftest import PERSONAL_QUERIES, SINGLE_USER_QUERY
from tests.support import read_table


@pytest.fixture(scope="module")
def client(output_directory):
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{output_directory}/mlflow.db", f"sqlite:///{output_directory}/mlflow.db")


def test_injected_faults_rank_first_in_the_model_based_fix_list(output_directory):
    assert set(map(tuple, read_table(output_directory, "groups").sort("rank")["conditions"][:3])) == set(
        shop.INJECTED_FAULTS
    )
    assert json.loads((output_directory / "mining.json").read_text())["outcome"] == "model"
    assert read_table(output_directory, "metrics").filter("is_headline")["metric"].unique().to_list() == [
        "predicted_dissatisfaction"
    ]


def test_every_search_has_a_score(output_directory):
    keys = read_table(output_directory, "searches").select("user_id", "timestamp")
    for task in ("search_failure", "query_satisfaction"):
        scores = read_table(output_directory, f"scores/{task}")
        assert scores.select(keys.columns).equals(keys)
        assert scores["score"].is_between(0, 1).all()
        assert scores["model_version"].unique().to_list() == ["1"]


def test_each_stage_is_logged_to_mlflow_under_one_parent_run(client):
    runs = {
        run.info.run_name: run
        for run in client.search_runs([client.get_experiment_by_name("satisfaction").experiment_id])
    }
    child_names = ("sessionize", "search_failure", "query_satisfaction", "score", "metrics", "mine")
    assert {runs[name].data.tags["mlflow.parentRunId"] for name in child_names} == {runs["run"].info.run_id}
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    assert {name for name, run in runs.items() if run.data.tags.get("simulated") == "True"} >= {
        *child_names,
        "switching",
    }
    model_run = runs["query_satisfaction"]
    assert {
        "auc",
        "auc_low",
        "baseline_auc",
        "average_precision",
        "f1",
        "f0_5",
        "calibration_error",
        "macro_auc",
    } <= set(model_run.data.metrics)
    assert (
        model_run.data.params["baseline"],
        model_run.data.params["first_date"],
        model_run.data.tags["simulated"],
    ) == (
        "thirty_second_rule",
        "2026-01-05",
        "True",
    )
    plots = {artifact.path for artifact in client.list_artifacts(model_run.info.run_id, "plots")}
    assert plots == {f"plots/{name}.png" for name in ("roc", "precision_recall", "calibration", "importance")}


def test_the_report_is_self_contained_and_escapes_html(output_directory):
    html = (output_directory / "report.html").read_text()
    assert "&lt;script&gt;alert(1)&lt;/script&gt;" in html
    assert html.count("<script") == 1
    assert all(url.startswith(("#", "data:")) for url in re.findall(r'(?:src|href)="([^"]*)"', html))
    assert all(
        phrase in html
        for phrase in (
            "is simulated",
            "Good and bad abandonment",
            "Predicted dissatisfied, by day",
            "Typical of dissatisfied",
            "Switching engines",
            "Changing device",
        )
    )


def test_no_personal_data_appears_in_the_report_aggregates_or_mlflow(output_directory):
    assert {SINGLE_USER_QUERY, *PERSONAL_QUERIES} <= set(read_table(output_directory, "searches")["query"])
    html = (output_directory / "report.html").read_text()
    contents = [
        html.encode(),
        *map(base64.b64decode, re.findall(r"base64,([^\"]+)", html)),
        read_table(output_directory, "groups").write_json().encode(),
        read_table(output_directory, "metrics").write_json().encode(),
        read_table(output_directory, "rescues").filter("is_showable").write_json().encode(),
    ]
    for path in [
        output_directory / "mlflow.db",
        *output_directory.glob("*.json"),
        *(output_directory / "mlartifacts").rglob("*.*"),
    ]:
        contents.append(pl.read_parquet(path).write_json().encode() if path.suffix == ".parquet" else path.read_bytes())
    private_terms = [*SINGLE_USER_QUERY.split(), "jane", "555 867", "867 5309", "4111-1111", "4111 1111"]
    secrets = [*private_terms, "simulated-1", "account-1", "guest0", "loner"]
    assert [secret for secret in secrets if any(secret.encode() in content for content in contents)] == []


def test_the_logged_model_matches_batch_scores_without_spark(output_directory, input_tables, tmp_path):
    events = input_tables["events"].filter(pl.col("user_id").str.ends_with("77"))
    events.write_parquet(tmp_path / "events.parquet")
    script = f"""
import sys
sys.modules["pyspark"] = None
import mlflow, pandas
mlflow.set_tracking_uri("sqlite:///{output_directory}/mlflow.db")
for task in ("search_failure", "no_answer", "query_satisfaction", "switch"):
    model = mlflow.pyfunc.load_model(f"models:/{{task}}@champion")
    model.predict(pandas.read_parquet("events.parquet")).to_parquet(task)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    for task in ("search_failure", "no_answer", "query_satisfaction", "switch"):
        batch_scores = read_table(output_directory, f"scores/{task}").filter(pl.col("user_id").str.ends_with("77"))
        assert pl.read_parquet(tmp_path / task)["score"].to_list() == pytest.approx(batch_scores["score"].to_list())


def test_a_sampled_sheet_escapes_formulas_and_loads_as_labels(output_directory, tmp_path, capsys):
    main(
        [
            "sample",
            "--out",
            str(output_directory),
            "--sessions",
            "3000",
            "--tasks",
            "frustration,struggling,click_satisfaction",
        ]
    )
    sheet = pl.read_csv(output_directory / "to_label.csv", infer_schema=False)
    assert sheet["session"].n_unique() == 3_000
    assert "'=loner" in sheet["user_id"]
    assert not sheet.select(pl.any_horizontal(pl.all().str.contains(r"^[=+\-@]"))).to_series().any()
    is_labelled = (pl.col("task") == "frustration") & (
        (pl.col("session").cast(int) < 300) | (pl.col("user_id") == "'=loner")
    )
    labelled_sheet = sheet.with_columns(label=pl.when(is_labelled).then(pl.int_range(pl.len()) % 5 + 1))
    labelled_sheet.write_csv(tmp_path / "filled.csv")
    (tmp_path / "config.yaml").write_text(
        "{labels: {thresholds: {frustration: 4}}, training: {max_trees: 2, folds: 3}}"
    )
    main(
        [
            "train",
            "--out",
            str(output_directory),
            "--labels",
            str(tmp_path / "filled.csv"),
            "--tasks",
            "frustration",
            "--config",
            str(tmp_path / "config.yaml"),
        ]
    )
    evaluation = json.loads((output_directory / "models.json").read_text())["models"]["frustration"]
    assert (evaluation["labels"], evaluation["unmatched_labels"], evaluation["measure"]) == (
        labelled_sheet["label"].count(),
        0,
        "auc",
    )
    assert f"mlflow ui --backend-store-uri sqlite:///{output_directory}/mlflow.db" in capsys.readouterr().out
    main(["sample", "--out", str(output_directory), "--sessions", "1"])
    assert pl.read_csv(output_directory / "to_label.csv", infer_schema=False).equals(sheet)


def test_a_log_without_clicks_still_produces_a_report(spark, input_tables, tmp_path):
    input_tables["events"].filter(action="query").select("user_id", "timestamp", "action", "query").head(
        200
    ).write_ndjson(tmp_path / "a.jsonl")
    main(["run", "--input", str(tmp_path / "a.jsonl"), "--out", str(tmp_path / "out")])
    assert read_table(tmp_path / "out", "groups").is_empty()
    html = (tmp_path / "out/report.html").read_text()
    assert all(advice in html for advice in ("the log has no clicks", "log <code>result_count", "result_ids", "--by"))


def test_dates_without_click_tracking_have_a_null_failure_rate(spark, input_tables, tmp_path):
    is_dropped = (pl.col("timestamp").dt.day() == 20) & pl.col("action").is_in(["click", "convert"])
    input_tables["events"].filter(~is_dropped).write_parquet(tmp_path / "a.parquet")
    main(["sessionize", "--input", str(tmp_path / "a.parquet"), "--out", str(tmp_path / "out")])
    main(["metrics", "--out", str(tmp_path / "out")])
    rates = read_table(tmp_path / "out", "metrics").filter(dimension="date", metric="failure_rate")
    assert rates.filter(pl.col("estimate").is_null())["value"].to_list() == ["2026-01-20"]
