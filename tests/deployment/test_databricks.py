"""Tests the Databricks notebooks, bundle jobs and volume paths without a workspace."""

import ast
import pkgutil
import re
import runpy
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from databricks.sdk.service.jobs import JobSettings
from matplotlib import pyplot
from matplotlib.figure import Figure
from pyspark.sql import DataFrame

from satisfaction_spark import Settings, UserError, open_job
from satisfaction_spark.spark import databricks
from satisfaction_spark.storage.file_systems import HadoopFileSystem
from tests.support import build_click, build_query, read_table, write_events

ROOT = Path(__file__).parents[2]
JOBS = yaml.safe_load((ROOT / "databricks.yml").read_text())["resources"]["jobs"]


@pytest.fixture(scope="module")
def widgets(tracking_settings, tmp_path_factory):
    directory = tmp_path_factory.mktemp("notebooks")
    (directory / "config.yaml").write_text(
        yaml.safe_dump({"tracking": tracking_settings, "training": {"max_trees": 2}})
    )
    return {
        "users": "400",
        "out": str(directory / "out"),
        "config": str(directory / "config.yaml"),
        "tasks": "search_failure",
    }


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.py")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_displays_tables_and_charts(spark, widgets, path):
    source, widget_values, displayed = path.read_text(), {}, []
    assert source.startswith("# Databricks notebook source\n# MAGIC %md\n")
    assert not any(isinstance(node, ast.FunctionDef | ast.ClassDef | ast.If) for node in ast.walk(ast.parse(source)))
    notebook_globals = {
        "spark": spark,
        "dbutils": SimpleNamespace(
            widgets=SimpleNamespace(
                text=lambda name, default, _: widget_values.update({name: widgets.get(name, default)}),
                get=widget_values.__getitem__,
            )
        ),
        "display": lambda value: displayed.append(value.take(9) if isinstance(value, DataFrame) else value),
    }
    pyplot.switch_backend("agg")
    runpy.run_path(str(path), notebook_globals, "__main__")
    charts = [value for value in displayed if isinstance(value, Figure)]
    assert charts and all(chart.axes[0].has_data() for chart in charts)
    assert len([value for value in displayed if not isinstance(value, Figure)][-1])
    pyplot.close("all")


@pytest.mark.parametrize("name", JOBS)
def test_a_job_has_only_fields_defined_by_the_databricks_sdk(name):
    assert JobSettings.from_dict(JOBS[name]).as_dict() == JOBS[name]


def run_job(name, variables, monkeypatch, **parameters):
    """Call the entry point of the job `name` as Databricks does, substituting the bundle `variables`."""
    task = JOBS[name]["tasks"][0]["python_wheel_task"]
    defaults = task.get("named_parameters", {}) | {
        parameter["name"]: parameter["default"] for parameter in JOBS[name].get("parameters", [])
    }
    flags = task.get("parameters") or [f"--{key}={value}" for key, value in (defaults | parameters).items()]
    monkeypatch.setattr(
        sys, "argv", ["wheel", *(re.sub(r"\$\{(.+?)}", lambda match: variables[match[1]], flag) for flag in flags)]
    )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    entry_points = project["scripts"] | project["entry-points"]["databricks"]
    pkgutil.resolve_name(entry_points[task["entry_point"]])()


def test_the_jobs_read_a_catalog_table_and_write_to_a_schema(
    spark, simulated_tables, tracking_settings, tmp_path, monkeypatch
):
    events = simulated_tables["events"].drop("date", "result_ids")
    spark.read.parquet(str(write_events(tmp_path / "log.parquet", events))).write.saveAsTable("default.bundle_log")
    config = yaml.safe_load((ROOT / "conf/databricks.yaml").read_text())
    config |= {"tracking": tracking_settings | {"model_prefix": "bundle_"}, "training": {"max_trees": 1}}
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/databricks.yaml").write_text(yaml.safe_dump(config))
    variables = {"var.input": "table:default.bundle_log", "var.out": "table:spark_catalog.bundle", "var.labels": ""}
    variables["workspace.file_path"] = str(tmp_path)
    run_job("daily", variables, monkeypatch, before="2026-01-13")
    dates = sorted(str(row[0]) for row in spark.table("bundle.sessions").select("date").distinct().collect())
    assert dates == ["2026-01-09", "2026-01-10", "2026-01-11", "2026-01-12"]
    run_job("weekly", variables, monkeypatch)
    with open_job(variables["var.out"], Settings(**config), quiet=True) as job:
        assert b"Fix" in job.out.read_bytes("report.html")
        assert job.registry.list_versions("search_failure") == ["1", "2"]  # The first night trains too.
        assert job.registry.find_champion("search_failure", allow_simulated=True)


@pytest.fixture
def volume(tmp_path, monkeypatch):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "17.3")
    monkeypatch.setattr(databricks, "VOLUME_PREFIX", f"{tmp_path}/")
    return tmp_path


def test_a_volume_is_accessed_as_a_mount_and_stores_no_mlflow_database(spark, run_sessionize, volume, monkeypatch):
    monkeypatch.setattr(HadoopFileSystem, "write", None)
    log_path = write_events(volume / "log.parquet", [build_query(0, "a"), build_click(5)])
    run_sessionize(log_path, out=f"dbfs:{volume}/out")
    # Files created by the Databricks commit protocol must not be treated as foreign files.
    for name in ("_committed_17", "_started_17", f"part-00000-tid-17-{'a' * 36}-5-1.c000.snappy.parquet"):
        (volume / "out/searches/date=2024-03-01" / name).touch()
    run_sessionize(log_path, out=f"dbfs:{volume}/out")
    assert read_table(volume / "out", "searches")["clicks"].to_list() == [1]
    with open_job(f"{volume}/out", quiet=True) as job:
        assert (job.out.local_directory, job.parent.tracker.uri) == (None, "databricks")


@pytest.mark.parametrize("out", ["table:spark_catalog.shop", "table:shop"])
def test_models_are_registered_in_the_unity_catalog_schema_of_the_tables(spark, volume, out):
    with open_job(out, quiet=True) as job:
        assert (job.registry.tracker.registry_uri, job.registry.prefix) == ("databricks-uc", "spark_catalog.shop.")
    with open_job(out, Settings(tracking={"model_prefix": "a.b."}), quiet=True) as job:
        assert job.registry.prefix == "a.b."
    with open_job(f"{volume}/out", quiet=True) as job, pytest.raises(UserError, match="model_prefix"):
        _ = job.registry
