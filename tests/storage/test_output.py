"""Tests atomic publishing, locking and protection of foreign files in the file system and catalog outputs."""

import itertools
import json
import shutil
import subprocess
import sys
import time
from datetime import date

import psutil
import pytest
from chispa import assert_df_equality

from satisfaction_spark import UserError
from satisfaction_spark.simulation.log import simulate_block
from satisfaction_spark.simulation.population import SimulationConfig
from satisfaction_spark.storage.catalog_output import CatalogOutput
from satisfaction_spark.storage.file_system_output import FileSystemOutput
from satisfaction_spark.storage.file_systems import ArrowFileSystem
from tests.support import build_click, build_query, read_table, write_events

DATE_1, DATE_2, DATE_3 = (date(2024, 3, day) for day in (1, 2, 3))
OLD_ROWS, NEW_ROWS = [("old", DATE_1), ("old", DATE_2), ("old", DATE_3)], [("new", DATE_1)]


def build_frame(spark, rows):
    return spark.createDataFrame(rows, "value string, date date").coalesce(1)


def publish_rows(output, rows, dates=None):
    with output.acquire():
        output.stage("t", build_frame(output.spark, rows), dates)
        output.stage_json("d.json", rows[0][0] if rows else None)
        output.publish()


def read_published(output):
    with output.acquire():
        return output.read_json("d.json"), sorted(map(tuple, output.read("t").collect()))


@pytest.fixture(params=["file_system", "catalog"])
def output(request, spark, tmp_path):
    return (
        FileSystemOutput(spark, str(tmp_path / "a b"))
        if request.param == "file_system"
        else CatalogOutput(spark, f"schema_{time.time_ns()}")
    )


def test_only_the_specified_dates_are_replaced_even_with_no_rows(output):
    publish_rows(output, OLD_ROWS)
    publish_rows(output, NEW_ROWS, [DATE_1, DATE_2])
    assert read_published(output) == ("new", [("new", DATE_1), ("old", DATE_3)])
    publish_rows(output, [], [DATE_1, DATE_3])
    assert read_published(output) == (None, [])


class SimulatedCrash(BaseException):
    pass


@pytest.mark.parametrize(("dates", "expected"), [(None, NEW_ROWS), ([DATE_1, DATE_2], [*NEW_ROWS, ("old", DATE_3)])])
def test_publishing_is_atomic_under_a_crash_at_any_rename(spark, tmp_path, monkeypatch, dates, expected):
    publish_rows(FileSystemOutput(spark, str(tmp_path / "start")), OLD_ROWS)
    original_move, outcomes = ArrowFileSystem.move, []
    for move_limit in itertools.count(1):
        shutil.copytree(tmp_path / "start", directory := tmp_path / str(move_limit))
        remaining_moves = iter(range(move_limit))

        def move_or_crash(self, source, target, remaining_moves=remaining_moves):
            if next(remaining_moves, None) is None:
                raise SimulatedCrash
            original_move(self, source, target)

        with monkeypatch.context() as patch:
            patch.setattr(ArrowFileSystem, "move", move_or_crash)
            try:
                publish_rows(FileSystemOutput(spark, str(directory)), NEW_ROWS, dates)
                break
            except SimulatedCrash:
                pass
        outcomes.append(read_published(FileSystemOutput(spark, str(directory))))
    assert outcomes[0] == ("old", OLD_ROWS)
    assert outcomes[1:] == [("new", expected)] * (len(outcomes) - 1) != []


def test_a_full_disk_preserves_the_old_tables(run_sessionize, tmp_path, monkeypatch):
    run_sessionize(write_events(tmp_path / "a.parquet", [build_query(0, "old")]))
    original_write = ArrowFileSystem.write

    def write_or_fail(self, path, content):
        if path.endswith("audit.json"):
            raise OSError(28, "No space left on device")
        original_write(self, path, content)

    monkeypatch.setattr(ArrowFileSystem, "write", write_or_fail)
    with pytest.raises(OSError, match="No space"):
        run_sessionize(write_events(tmp_path / "a.parquet", [build_query(0, "new")]))
    assert read_table(tmp_path / "out", "searches")["query"].to_list() == ["old"]
    assert not (tmp_path / "out/_satisfaction/staging").exists()


@pytest.mark.parametrize("foreign_path", ["t/notes.txt", "t/date=2024-03-01/mine.csv", "t/date=2024-03-01/.mine"])
def test_a_foreign_file_is_never_deleted(spark, tmp_path, foreign_path):
    publish_rows(FileSystemOutput(spark, str(tmp_path)), OLD_ROWS)
    (tmp_path / foreign_path).write_text("mine")
    with pytest.raises(UserError, match="not written by satisfaction"):
        publish_rows(FileSystemOutput(spark, str(tmp_path)), NEW_ROWS)
    assert (tmp_path / foreign_path).read_text() == "mine"


@pytest.mark.parametrize("foreign_path", ["d.json", "t/part-00000.parquet"])
def test_a_preexisting_foreign_file_is_never_overwritten(spark, tmp_path, foreign_path):
    (tmp_path / foreign_path).parent.mkdir(exist_ok=True)
    (tmp_path / foreign_path).write_text("mine")
    with pytest.raises(UserError, match="not written by satisfaction"):
        publish_rows(FileSystemOutput(spark, str(tmp_path)), NEW_ROWS)
    assert (tmp_path / foreign_path).read_text() == "mine"


def test_a_foreign_catalog_table_is_never_overwritten(spark):
    build_frame(spark, OLD_ROWS).write.saveAsTable("default.t")
    with pytest.raises(UserError, match="not written by satisfaction"):
        publish_rows(CatalogOutput(spark, "spark_catalog.default"), NEW_ROWS)
    assert spark.table("default.t").count() == 3


def test_a_concurrent_run_is_rejected(spark, tmp_path):
    with FileSystemOutput(spark, str(tmp_path)).acquire(), pytest.raises(UserError, match="Another run"):
        publish_rows(FileSystemOutput(spark, str(tmp_path)), NEW_ROWS)


def test_a_table_with_a_newer_format_version_is_rejected(spark, tmp_path):
    publish_rows(FileSystemOutput(spark, str(tmp_path)), OLD_ROWS)
    marker_path = tmp_path / "t/_satisfaction.json"
    marker_path.write_text(json.dumps(json.loads(marker_path.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        read_published(FileSystemOutput(spark, str(tmp_path)))


def test_every_output_backend_stores_the_same_tables(spark, run_sessionize, tmp_path):
    """A Hadoop ViewFs mount simulates a remote file system, since only Spark can access it."""
    spark.conf.set("fs.viewfs.mounttable.remote.link./bucket", tmp_path.as_uri())
    log_path = write_events(
        tmp_path / "a.parquet",
        [build_query(0, "a", device="tv"), build_click(5), build_query(90_000, "b"), build_query(0, "c", user=None)],
    )
    for output in (tmp_path / "local", "viewfs://remote/bucket/remote", "table:spark_catalog.everything"):
        run_sessionize(log_path, out=output)
    for name in ("searches", "sessions", "clicks", "rejects"):
        expected = spark.read.parquet(str(tmp_path / "local" / name))
        assert expected.count() > 0
        for actual in (spark.read.parquet(str(tmp_path / "remote" / name)), spark.table(f"everything.{name}")):
            assert_df_equality(
                actual.orderBy("date"), expected.orderBy("date"), ignore_nullable=True, ignore_column_order=True
            )


def test_a_job_killed_during_a_write_preserves_the_old_tables_and_a_rerun_succeeds(run_sessionize, tmp_path):
    output = tmp_path / "out"
    run_sessionize(write_events(tmp_path / "old.parquet", [build_query(0, "old"), build_click(5)]))
    old_tables = {name: read_table(output, name).rows() for name in ("searches", "sessions", "clicks")}
    log_path = write_events(
        tmp_path / "new.parquet", simulate_block(0, SimulationConfig(user_count=4_000))["events"].drop("date")
    )
    command = [sys.executable, "-c", "from satisfaction_spark.cli import main; main()", "sessionize"]
    driver = psutil.Popen([*command, "--input", str(log_path), "--out", str(output)], stdout=subprocess.DEVNULL)
    while not any(output.glob("_satisfaction/staging/*/searches/date=*/*.parquet")):
        assert driver.poll() is None
        time.sleep(0.01)
    process_tree = [driver, *driver.children(recursive=True)]
    for process in process_tree:
        process.kill()
    psutil.wait_procs(process_tree, timeout=5)
    assert {name: read_table(output, name).rows() for name in old_tables} == old_tables
    assert run_sessionize(log_path, replace=True)["searches"] == len(read_table(output, "searches")) > 10_000
    assert not (output / "_satisfaction/staging").exists()
