"""Library warnings are not printed to the user, and a deprecated call fails the tests."""

import subprocess
import sys
import warnings
from pathlib import Path

import polars as pl
import pytest
from pyspark.errors import PythonException

from satisfaction_spark.spark.arrow import map_partitions
from tests.servers import build_environment
from tests.support import build_click, build_query, write_events

ROOT = Path(__file__).parents[1]
DEPRECATION_CATEGORIES = [DeprecationWarning, PendingDeprecationWarning, FutureWarning]


def run_process(command, working_directory):
    """Run `command` with Python's default warning filters, and assert that it succeeds."""
    environment = build_environment(
        PYTHONWARNINGS="", PYSPARK_PYTHON=sys.executable, PYSPARK_DRIVER_PYTHON=sys.executable
    )
    process = subprocess.run(command, cwd=working_directory, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process


@pytest.mark.parametrize("category", DEPRECATION_CATEGORIES)
def test_a_deprecation_on_the_driver_is_an_error(category):
    with pytest.raises(category):
        warnings.warn("deprecated call", category, stacklevel=1)


@pytest.mark.parametrize("category", DEPRECATION_CATEGORIES)
def test_a_deprecation_in_a_python_worker_is_an_error(spark, category):
    def emit_deprecation(rows):
        warnings.warn("deprecated call", category, stacklevel=1)
        return rows

    with pytest.raises(PythonException, match=f"{category.__name__}: deprecated call"):
        map_partitions(spark.range(1, numPartitions=1), emit_deprecation, pl.Schema({"id": pl.Int64})).collect()


def test_spark_submit_prints_no_python_warning_from_the_driver_or_workers(tracking_settings, tmp_path):
    events_path = write_events(tmp_path / "events.parquet", [build_query(0, "sofa"), build_click(5)])
    (tmp_path / "config.yaml").write_text(f"tracking: {{uri: '{tracking_settings['uri']}'}}")
    command = ["spark-submit", "--master", "local[1]", "--conf", "spark.ui.enabled=false"]
    command += ["--conf", "spark.sql.shuffle.partitions=1", ROOT / "jobs/sessionize.py"]
    process = run_process([*command, "--input", events_path, "--out", "out", "--config", "config.yaml"], tmp_path)
    assert "searches: 1," in process.stdout
    assert "Warning:" not in process.stdout + process.stderr


def test_logging_to_mlflow_prints_nothing_and_leaves_other_warnings_enabled(tracking_settings, tmp_path):
    script = f"""
import warnings
import mlflow
from satisfaction_spark.learning.serving import build_signature
from satisfaction_spark.spark import session
from satisfaction_spark.tracking.registry import PyfuncSpec, ModelRegistry
from satisfaction_spark.tracking.runs import Run, Tracker
from satisfaction_spark.core.settings import TrackingSettings

tracker = Tracker(TrackingSettings(uri={tracking_settings["uri"]!r}), None)
with Run(tracker, "warnings") as run:
    run.log_table("table.json", {{"query": ["sofa"]}})
    spec = PyfuncSpec("loader", {{}}, build_signature([], []), [])
    ModelRegistry(tracker, "warnings_").register(run, "model", spec, "", {{}})
for module in ("mlflow.pyfunc", "pyspark.sql"):
    for category in (UserWarning, FutureWarning):
        warnings.warn_explicit("unrelated", category, module, 1, module)
"""
    process = run_process([sys.executable, "-c", script], tmp_path)
    assert process.stdout == ""
    assert process.stderr.splitlines() == [
        f"{module}:1: {category}: unrelated"
        for module in ("mlflow.pyfunc", "pyspark.sql")
        for category in ("UserWarning", "FutureWarning")
    ]
