"""Tests compatibility with a complete output and MLflow store of release 0.3.0, written by that release's code."""

import json
import os
import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path

import polars as pl
import pytest

from satisfaction_spark import Settings, UserError, open_job
from satisfaction_spark.analysis.comparison.comparison import ComparisonSpec
from satisfaction_spark.analysis.comparison.sides import restrict_to_one_version, split_by_dates
from satisfaction_spark.cli import main
from satisfaction_spark.stages.compare import compare
from satisfaction_spark.stages.report import report
from satisfaction_spark.stages.score import score
from satisfaction_spark.stages.sessionize import sessionize
from tests.support import read_table

RELEASE_COMMIT = "e7671ec"
LAST_STORED_DATE, NEXT_DATE = date(2026, 1, 30), date(2026, 1, 31)
TABLES = ("searches", "sessions", "clicks", "metrics", "groups", "scores/search_failure")
DOCUMENTS = ("audit.json", "mining.json", "models.json")

RELEASE_SCRIPT = f"""
from datetime import date
import satisfaction_spark as satisfaction
from satisfaction_spark.stages import metrics, mine, score, sessionize, train

assert satisfaction.__file__.startswith(__import__("os").getcwd())
with satisfaction.open_job("out", satisfaction.Settings(training={{"max_trees": 2}})) as job:
    sessionize.sessionize(job, ["events.parquet"], (date(2026, 1, 5), date.fromisoformat("{LAST_STORED_DATE}")))
    train.train(job, tasks=["search_failure"])
    score.score(job)
    metrics.metrics(job)
    mine.mine(job)
"""


@pytest.fixture(scope="module")
def release_directory(simulated_tables, tmp_path_factory):
    directory, repository = tmp_path_factory.mktemp("release"), Path(__file__).parents[2]
    archive = subprocess.run(
        ["git", "archive", RELEASE_COMMIT, "satisfaction_spark"], cwd=repository, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"needs a clone with the commit {RELEASE_COMMIT}")
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    events = simulated_tables["events"].drop("date", "result_ids")
    events.with_columns(pl.col("user_id").str.replace("simulated", "user")).write_parquet(directory / "events.parquet")
    environment = os.environ | {"PYTHONPATH": str(directory), "PYTHONWARNINGS": "ignore"}
    subprocess.run([sys.executable, "-c", RELEASE_SCRIPT], cwd=directory, env=environment, check=True)
    return directory


def copy_to_catalog(spark, source, schema):
    """Copy the tables and documents in `source` to `schema`, in the release's catalog layout."""
    spark.sql(f"CREATE SCHEMA {schema}")
    tables = {name.replace("/", "_"): spark.read.parquet(str(source / name)) for name in TABLES}
    documents = [(name, (source / name).read_bytes()) for name in DOCUMENTS]
    tables["documents"] = spark.createDataFrame(documents, "name string, content binary")
    for name, rows in tables.items():
        rows.write.partitionBy(*{"date"} & set(rows.columns)).saveAsTable(f"{schema}.{name}")
        spark.sql(f"ALTER TABLE {schema}.{name} SET TBLPROPERTIES ('satisfaction.format_version' = '1')")
    return f"table:spark_catalog.{schema}"


@pytest.mark.parametrize("is_catalog", [False, True])
def test_released_output_loads_reproduces_its_scores_and_accepts_a_dated_run(
    spark, release_directory, tmp_path, is_catalog
):
    source = release_directory / "out"
    output_copy = shutil.copytree(source, tmp_path / "out")
    location = copy_to_catalog(spark, source, "released") if is_catalog else str(output_copy)
    old_searches, old_scores = read_table(source, "searches"), read_table(source, "scores/search_failure")

    def read_actual_and_expected_rows(job, name, expected):
        rows = pl.from_pandas(
            job.out.read(name).where(f"date <= '{LAST_STORED_DATE}'").select(expected.columns).toPandas()
        )
        return rows.sort("search_id").rows(), expected.sort("search_id").rows()

    with open_job(location, Settings(tracking={"uri": f"sqlite:///{output_copy}/mlflow.db"}), quiet=True) as job:
        findings = report(job)
        assert (findings.out_of_date, list(findings.models)) == ([], ["search_failure"])
        assert (
            findings.groups.sort("rank")["conditions"].to_list()
            == read_table(source, "groups").sort("rank")["conditions"].to_list()
        )
        audit = sessionize(job, [str(release_directory / "events.parquet")], (NEXT_DATE, NEXT_DATE))
        assert audit["searches"] == len(old_searches) + audit["run"]["searches"] > len(old_searches)
        score(job)
        actual, expected = read_actual_and_expected_rows(
            job, "scores/search_failure", old_scores.select("search_id", "score", "model_version")
        )
        assert actual == expected
        actual, expected = read_actual_and_expected_rows(
            job, "searches", old_searches.select("search_id", "query", "failed")
        )
        assert actual == expected
        manifest = job.out.read_json("manifest.json")
        assert manifest["definitions"]["input.repeats_are_pages"] is False
        assert manifest["dates"][str(LAST_STORED_DATE)]["release"] != manifest["dates"][str(NEXT_DATE)]["release"]
        if not is_catalog:
            assert compare(job, ComparisonSpec()).warnings == [
                f"Excluded {NEXT_DATE}: built by another release, which defines a search differently."
            ]
            assert report(job).version_change_dates == [NEXT_DATE]


def test_a_released_model_loads_through_pyfunc_and_matches_its_batch_scores(release_directory):
    import mlflow

    (model_directory,) = release_directory.glob("out/mlartifacts/**/model")
    searches = read_table(release_directory / "out", "searches").filter(pl.col("user_id").str.ends_with("7"))
    events = pl.read_parquet(release_directory / "events.parquet").filter(pl.col("user_id").str.ends_with("7"))
    served_scores = pl.from_pandas(mlflow.pyfunc.load_model(str(model_directory)).predict(events.to_pandas()))
    batch_scores = read_table(release_directory / "out", "scores/search_failure").join(
        searches, on="search_id", how="semi"
    )
    pairs = batch_scores.join(served_scores, on=["user_id", "timestamp"])
    assert len(pairs) == len(searches) > 100
    assert pairs["score_right"].to_list() == pytest.approx(pairs["score"].to_list(), abs=1e-6)


def test_released_results_are_omitted_if_the_searches_have_changed(spark, release_directory, tmp_path):
    output_copy = shutil.copytree(release_directory / "out", tmp_path / "out")
    shutil.rmtree(output_copy / f"searches/date={LAST_STORED_DATE}")
    audit = json.loads((output_copy / "audit.json").read_text())
    del audit["days"][str(LAST_STORED_DATE)]
    (output_copy / "audit.json").write_text(json.dumps(audit))
    main(["report", "--out", str(output_copy)])
    html = (output_copy / "report.html").read_text()
    assert "<li>metrics: the manifest does not record" in html
    assert "of searches fail" not in html


def test_two_periods_of_different_releases_are_not_compared(spark):
    sides = split_by_dates((LAST_STORED_DATE, LAST_STORED_DATE), (NEXT_DATE, NEXT_DATE))
    with pytest.raises(UserError, match="cannot be compared"):
        restrict_to_one_version(sides, {LAST_STORED_DATE: 1, NEXT_DATE: 2})
