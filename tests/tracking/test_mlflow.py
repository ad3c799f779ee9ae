"""Tests a small job against an MLflow tracking server, and the loading and serving of its models."""

import ast
import json
import subprocess
import sys
import time
from importlib.metadata import packages_distributions
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import polars as pl
import pytest
import requests

from satisfaction_spark import Settings, UserError, open_job
from satisfaction_spark.learning import serving
from satisfaction_spark.stages.report import report
from satisfaction_spark.stages.score import score
from satisfaction_spark.stages.sessionize import sessionize
from satisfaction_spark.stages.train import train
from tests.servers import build_environment, find_free_port, kill_process_tree, run_process
from tests.support import read_table

TASKS = ["search_failure", "next_switch", "no_answer"]


@pytest.fixture(scope="module")
def events(simulated_tables):
    """Return events with zero-based positions, a renamed column, -1 for null, lists, and duplicates without ids."""
    rows = simulated_tables["events"].drop("date", "event_id", strict=False).rename({"device": "Device Kind"})
    rows = rows.with_columns(
        pl.col("position") - 1,
        result_count=pl.col("result_count").replace(1, -1),
        result_ids=pl.when(action="query").then(pl.concat_list(pl.lit("007"), pl.lit("a, b"))),
    )
    return pl.concat([rows, rows.gather_every(7)])


@pytest.fixture(scope="module")
def tracked_job(spark, events, tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("server"), find_free_port()
    events.write_parquet(directory / "events.parquet")
    command = ["mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", "sqlite:///server.db", "--artifacts-destination", "artifacts"]
    server_environment = build_environment(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    with run_process(command, directory / "server.log", port, server_environment) as server:
        uri = f"http://127.0.0.1:{port}"
        requests.get(f"{uri}/health", timeout=120)
        settings = Settings(tracking={"uri": uri, "model_prefix": "shop_"}, training={"max_trees": 2})
        with open_job(str(directory / "out"), settings, quiet=True) as job:
            sessionize(job, [str(directory / "events.parquet")])
            train(job, tasks=TASKS)
            score(job)
        yield SimpleNamespace(server=server, uri=uri, folder=directory, out=directory / "out", settings=settings)


@pytest.fixture(scope="module")
def model_directories(tracked_job):
    """Download each task's model by its `champion` alias, and return the directories by task."""
    import mlflow

    mlflow.set_tracking_uri(tracked_job.uri)
    try:
        return {task: Path(mlflow.artifacts.download_artifacts(f"models:/shop_{task}@champion")) for task in TASKS}
    finally:
        mlflow.set_tracking_uri(None)


def load_model(directory):
    import mlflow

    return mlflow.pyfunc.load_model(str(directory))


def assert_matches_batch_scores(scores, tracked_job, task):
    batch_scores = read_table(tracked_job.out, f"scores/{task}").filter(
        pl.col("user_id").is_in(list(scores["user_id"]))
    )
    assert list(scores.columns) == ["user_id", "timestamp", "score"]
    assert list(pd.to_datetime(scores["timestamp"], format="ISO8601")) == batch_scores["timestamp"].to_list() != []
    assert list(scores["score"]) == pytest.approx(batch_scores["score"].to_list(), abs=1e-6)


def test_runs_models_and_artifacts_are_logged_to_the_server(tracked_job):
    from mlflow import MlflowClient

    client = MlflowClient(tracked_job.uri, tracked_job.uri)
    version = client.get_model_version_by_alias("shop_search_failure", "champion")
    run = client.get_run(version.run_id)
    assert {"label_source": "log", "model_version": "1", "promoted": "True"}.items() <= run.data.tags.items()
    assert [dataset_input.dataset.name for dataset_input in run.inputs.dataset_inputs] == ["searches"]
    parent = client.get_run(run.data.tags["mlflow.parentRunId"])
    assert parent.data.metrics["search_failure_auc"] == run.data.metrics["auc"]
    assert len(list(tracked_job.folder.glob("artifacts/**/plots/roc.png"))) == len(TASKS)
    assert not (tracked_job.out / "mlflow.db").exists()


DTYPE_CONVERTERS = {
    "plain": lambda rows: rows.to_pandas(),
    "arrow": lambda rows: rows.to_pandas(use_pyarrow_extension_array=True),
    "nullable": lambda rows: rows.to_pandas().convert_dtypes().astype({"action": "category"}),
    "text": lambda rows: rows.drop("result_ids").cast(pl.String).to_pandas(),
    "epoch": lambda rows: rows.with_columns(pl.col("timestamp").dt.epoch("us")).to_pandas(),
    "naive": lambda rows: rows.with_columns(pl.col("timestamp").dt.replace_time_zone(None)).to_pandas(),
    "zoned, shuffled": lambda rows: (
        rows.with_columns(pl.col("timestamp").dt.convert_time_zone("Asia/Tokyo")).to_pandas().sample(frac=1)
    ),
}


@pytest.mark.parametrize("task", TASKS)
def test_served_scores_equal_batch_scores_for_all_input_dtypes(tracked_job, model_directories, events, task):
    model = load_model(model_directories[task])
    for convert in DTYPE_CONVERTERS.values():
        assert_matches_batch_scores(model.predict(convert(events)), tracked_job, task)


def test_positions_stay_zero_based_for_a_user_with_no_click_at_position_0(tracked_job, model_directories, events):
    user = events.filter(pl.col("position").min().over("user_id") > 0)["user_id"].min()
    scores = load_model(model_directories["next_switch"]).predict(events.filter(user_id=user).to_pandas())
    assert_matches_batch_scores(scores, tracked_job, "next_switch")


def test_a_single_query_is_scored_and_an_invalid_timestamp_is_reported(model_directories):
    model, row = (
        load_model(model_directories["search_failure"]),
        {"user_id": 7, "timestamp": "2026-03-01 10:00", "action": "query"},
    )
    assert model.predict(pd.DataFrame([row | {"query": "never seen"}]))["score"].between(0, 1).tolist() == [True]
    assert model.predict(pd.DataFrame([row | {"action": "visit"}])).empty
    with pytest.raises(UserError, match="unreadable timestamp"):
        model.predict(pd.DataFrame([row | {"timestamp": "soon"}]))


def test_loading_and_predicting_prints_no_warning(model_directories, events, tmp_path):
    events.head(500).write_parquet(tmp_path / "events.parquet")
    script = f"""
import mlflow, pandas
model = mlflow.pyfunc.load_model({str(model_directories["search_failure"])!r})
assert len(model.predict(pandas.read_parquet("events.parquet")))
"""
    # INFO is MLflow's default, which importing `tracking` overrides.
    environment = build_environment(MLFLOW_LOGGING_LEVEL="INFO")
    command = [sys.executable, "-c", script]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "warning" not in (process.stdout + process.stderr).lower()


def test_mlflow_serves_the_model_for_json_requests(tracked_job, model_directories, events, tmp_path):
    port, rows = find_free_port(), events.filter(pl.col("user_id").str.ends_with("7")).to_pandas()
    command = ["mlflow", "models", "serve", "-m", model_directories["search_failure"], "--env-manager", "local"]
    with run_process([*command, "--host", "127.0.0.1", "--port", port], tmp_path / "log", port):
        for orient in ("records", "split"):
            body = {f"dataframe_{orient}": json.loads(rows.to_json(orient=orient, date_format="iso", date_unit="us"))}
            response = requests.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=120)
            assert response.ok, response.text
            assert_matches_batch_scores(pd.DataFrame(response.json()["predictions"]), tracked_job, "search_failure")


def test_a_model_bundles_the_wheel_and_lists_every_imported_dependency(model_directories, tmp_path):
    directory = model_directories["search_failure"]
    requirements = (directory / "requirements.txt").read_text().split()
    script = f"""
import sys
sys.path.insert(0, "{directory / next(line for line in requirements if line.endswith(".whl"))}")
from satisfaction_spark.learning import encoders, serving
from satisfaction_spark.learning.features import extraction, families
from satisfaction_spark.core import discovery
from satisfaction_spark.learning.tasks import task
assert ".whl" in serving.__file__
[*map(task.get_task, task.list_tasks()), *map(encoders.get_encoder, encoders.list_encoders())]
[*map(extraction.get_family, discovery.list_modules(families.__name__))]
print([module.__loader__.get_source(name) for name, module in sys.modules.items() if name.startswith("satisfaction_")])
"""
    stdout = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout
    nodes = [node for source in ast.literal_eval(stdout.decode()) for node in ast.walk(ast.parse(source))]
    imported_modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported_modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    third_party_modules = {name.partition(".")[0] for name in imported_modules} - {
        *sys.stdlib_module_names,
        "satisfaction_spark",
        "mlflow",
    }
    distributions = packages_distributions()
    assert [
        name
        for name in third_party_modules
        if not {distribution.lower() for distribution in distributions[name]} & set(serving.REQUIREMENTS)
    ] == []
    assert set(serving.REQUIREMENTS) <= {line.partition("==")[0] for line in requirements}


def test_the_signature_has_the_inputs_and_outputs_that_unity_catalog_requires(model_directories):
    signature = load_model(model_directories["search_failure"]).metadata.signature
    assert signature.inputs.required_input_names() == ["user_id", "timestamp", "action"]
    assert {"query", "market", "Device Kind", "device_kind"} <= set(signature.inputs.optional_input_names())
    assert signature.outputs.input_names() == ["user_id", "timestamp", "score"]


def test_a_server_outage_fails_the_job_quickly_and_does_not_affect_untracked_stages(
    tracked_job, model_directories, monkeypatch
):
    """This test must run last, because it kills the server."""
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    start_time, input_paths = time.monotonic(), [str(tracked_job.folder / "events.parquet")]
    with (
        pytest.raises(UserError, match="is unreachable"),
        open_job(str(tracked_job.out), tracked_job.settings, quiet=True) as job,
        job.start_stage("stage", "Working") as run,
    ):
        run.log_metrics({"before": 1})
        kill_process_tree(tracked_job.server)
        run.log_metrics({"after": 1})
    with (
        pytest.raises(UserError, match="is unreachable"),
        open_job(str(tracked_job.folder / "new"), tracked_job.settings) as job,
    ):
        sessionize(job, input_paths)
    assert time.monotonic() - start_time < 30
    assert not (tracked_job.folder / "new/searches").exists()
    with open_job(str(tracked_job.out), tracked_job.settings, quiet=True) as job:
        assert set(report(job).models) == set(TASKS)
