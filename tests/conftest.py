"""Configures pytest and Hypothesis, and defines the Spark, MLflow and CLI fixtures shared by all tests."""

import os
import time

import pytest
import yaml
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Use a time zone with a 45-minute offset, to expose any dependence on the system time zone.
os.environ["TZ"] = "Asia/Kathmandu"
time.tzset()
os.environ.pop("MLFLOW_TRACKING_URI", None)
# On small inputs, the optimizing JIT compiler and recompiling bytecode in each Python worker dominate the run time.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

FIRST_GROUP_PACKAGES = {"analysis", "deployment", "ingest", "storage", "stored", "tracking"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Split the tests into two groups of about equal duration, which `make test` runs in parallel."""
    for item in items:
        package = item.path.relative_to(item.config.rootpath / "tests").parts[0]
        item.add_marker(pytest.mark.xdist_group("first" if package in FIRST_GROUP_PACKAGES else "second"))


@pytest.fixture(scope="session")
def spark(tmp_path_factory, pytestconfig):
    from satisfaction_spark.spark.session import get_spark

    spark_flags = (
        f"--conf spark.sql.shuffle.partitions=2 --conf spark.sql.warehouse.dir={tmp_path_factory.mktemp('tables')}"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_SUBMIT_ARGS", f"{spark_flags} pyspark-shell")
        session = get_spark()
    session.sparkContext.environment["PYTHONWARNINGS"] = ",".join(pytestconfig.getini("filterwarnings"))
    return session


@pytest.fixture(scope="session")
def tracking_settings(tmp_path_factory):
    """Return the settings of an MLflow store shared by tests that do not inspect it. Creating one takes seconds."""
    store_directory = tmp_path_factory.mktemp("mlflow")
    from satisfaction_spark.core.settings import TrackingSettings
    from satisfaction_spark.tracking.runs import Tracker

    tracker = Tracker(TrackingSettings(), store_directory)
    assert tracker.experiment_id
    return {"uri": tracker.uri}


@pytest.fixture
def run_sessionize(spark, tracking_settings, tmp_path):
    """Return a function that runs the `sessionize` stage into `out` and returns the audit."""
    from satisfaction_spark.cli.job import open_job
    from satisfaction_spark.core.settings import Settings
    from satisfaction_spark.stages.sessionize import sessionize

    def sessionize_inputs(*inputs, out=tmp_path / "out", dates=None, replace=False, **config):
        with open_job(str(out), Settings(tracking=tracking_settings, **config), quiet=True) as job:
            return sessionize(job, list(map(str, inputs)), dates, replace)

    return sessionize_inputs


@pytest.fixture(scope="session")
def simulated_tables():
    """Return the events, labels and ground truth of 400 simulated users, as Polars frames."""
    from satisfaction_spark.simulation.log import simulate_block
    from satisfaction_spark.simulation.population import SimulationConfig

    return simulate_block(0, SimulationConfig(user_count=400, rater_count=150))


@pytest.fixture
def run_command(spark, tracking_settings, tmp_path, capsys):
    """Return a function that runs a command on `tmp_path / "out"` with the shared MLflow store and returns stdout."""
    from satisfaction_spark.cli import main

    def invoke_cli(*arguments, **config):
        (config_path := tmp_path / "config.yaml").write_text(yaml.safe_dump({"tracking": tracking_settings} | config))
        capsys.readouterr()
        main([*map(str, arguments), "--out", str(tmp_path / "out"), "--config", str(config_path)])
        return capsys.readouterr().out

    return invoke_cli
