"""Tests that nightly runs equal a full run, recompute only what is out of date, and train on schedule."""

import json
import random
import shutil
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from satisfaction_spark import Settings, open_job
from satisfaction_spark.core import tables
from satisfaction_spark.core.documents.audit import Audit
from satisfaction_spark.core.settings import WindowSettings
from satisfaction_spark.sessions.audit import list_window_dates
from satisfaction_spark.simulation.log import simulate_block
from satisfaction_spark.simulation.population import SimulationConfig
from satisfaction_spark.stages.run import run
from satisfaction_spark.stages.state.stored import load_labels, read_searches
from satisfaction_spark.stages.state.training_schedule import list_due_tasks
from tests.support import build_day, get_date, read_table, write_events

NO_TASKS = ["frustration"]  # It needs labels, so nothing is trained, and the shared champions score.


@pytest.fixture(scope="module")
def settings(tracking_settings):
    return Settings(
        tracking=tracking_settings | {"model_prefix": "nightly_"},
        training={"max_trees": 2},
        window={"days": 4, "min_searches": 0},
    )


@pytest.fixture(scope="module")
def events():
    """Return eight days of a log with switches and accounts, whose second day has lost its click tracking."""
    rows = simulate_block(0, SimulationConfig(user_count=900, day_count=8, rater_count=0))["events"]
    is_lost = (pl.col("date") == pl.col("date").min() + timedelta(days=1)) & (pl.col("action") == "click")
    return rows.filter(~is_lost).drop("result_ids")


@pytest.fixture(scope="module")
def full_output(spark, events, settings, tmp_path_factory):
    directory = tmp_path_factory.mktemp("nightly")
    write_events(directory / "log.parquet", events.drop("date"))
    run_pipeline(directory / "out", settings, directory / "log.parquet", ["search_failure", "no_answer"])
    return directory / "out"


def run_pipeline(output_directory, settings, log, tasks=None, dates=None):
    with open_job(str(output_directory), settings) as job:
        run(job, [str(log)], tasks=tasks, dates=dates)


def list_tables(output_directory):
    return sorted(
        str(path.parent.relative_to(output_directory)) for path in output_directory.rglob("_satisfaction.json")
    )


def read_documents(output_directory):
    """Return each result document, with floats rounded because sums depend on the order of rows."""
    documents = {
        path.name: json.loads(path.read_text(), parse_float=lambda text: round(float(text), 8))
        for path in output_directory.glob("*.json")
    }
    return documents | {
        "manifest.json": documents["manifest.json"]["dates"],
        "models.json": documents["models.json"]["models"],
    }


def assert_outputs_equal(output_directory, expected_directory):
    assert list_tables(output_directory) == list_tables(expected_directory)
    for name in list_tables(expected_directory):
        rows, expected = (read_table(directory, name) for directory in (output_directory, expected_directory))
        keys = [key for key, dtype in expected.schema.items() if not (dtype.is_nested() or dtype.is_float())]
        assert_frame_equal(rows.sort(keys), expected.sort(keys), rel_tol=1e-9, abs_tol=1e-12)
    assert read_documents(output_directory) == read_documents(expected_directory)


@pytest.mark.parametrize("seed", [1, 2])
def test_nights_in_any_order_with_late_events_equal_a_full_run(events, full_output, settings, tmp_path, seed):
    rng, days, log = random.Random(seed), events["date"].unique().sort().to_list(), tmp_path / "log"
    late_day, split_index = rng.choice(days[1:-1]), rng.randrange(2, len(days) - 2)
    is_late = pl.Series([rng.random() < 0.2 for _ in range(len(events))]) & (events["date"] == late_day)
    date_ranges = [(days[0], days[split_index]), (days[split_index + 1], days[-2]), (days[-1], days[-1])]
    write_events(log / "on time.parquet", events.filter(~is_late).drop("date"))
    for dates in date_ranges if seed % 2 else date_ranges[::-1]:
        run_pipeline(tmp_path / "out", settings, log, NO_TASKS, dates)
    write_events(log / "late.parquet", events.filter(is_late).drop("date"))
    run_pipeline(tmp_path / "out", settings, log, NO_TASKS, (late_day - timedelta(days=1), late_day))
    assert {"rollups/query_days", "scores/search_failure", "switches", "groups"} <= set(list_tables(full_output))
    assert_outputs_equal(tmp_path / "out", full_output)


def test_rates_cover_the_window_and_trends_cover_every_date(full_output):
    searches, metrics = read_table(full_output, "searches"), read_table(full_output, "metrics")
    own_searches, counts = (
        searches.filter(engine=searches["engine"].mode()[0]),
        metrics.filter(metric="reformulation_rate"),
    )
    window_start = searches["date"].max() - timedelta(days=3)
    assert counts.filter(dimension="overall")["n"].item() == (own_searches["date"] >= window_start).sum()
    assert f"cover the searches from {window_start}." in (full_output / "report.html").read_text()
    expected = dict(own_searches.group_by(pl.col("date").cast(pl.String)).len().rows())
    assert dict(counts.filter(dimension="date").select("value", "n").rows()) == expected


@pytest.mark.parametrize(("own_engine", "expected"), [(None, [20, 20, 20]), (["new"], [20, 20])])
def test_a_trend_before_the_window_covers_the_own_engines_of_its_date(run_command, tmp_path, own_engine, expected):
    """The site changes its engine after the first date, and two users stay on the old one."""
    stragglers = [event | {"user_id": f"late-{event['user_id']}"} for event in build_day(2, 2, engine="old")]
    events = [*build_day(0, engine="old"), *build_day(1, engine="new"), *build_day(2, engine="new"), *stragglers]
    run_command("sessionize", "--input", write_events(tmp_path / "log.parquet", events))
    run_command("metrics", window={"days": 2, "min_searches": 0}, input={"own_engine": own_engine})
    trend = read_table(tmp_path / "out", "metrics").filter(dimension="date", metric="reformulation_rate")
    assert trend.sort("value")["n"].to_list() == expected


def test_searches_have_only_the_documented_columns_and_the_attributes(full_output):
    attributes = {"device", "market", "browser", "category", "arm", "engine"}
    assert set(read_table(full_output, "searches").columns) == {*tables.SEARCHES, *attributes}


def test_an_unchanged_night_recomputes_nothing(events, full_output, settings, tmp_path, capsys):
    shutil.copytree(full_output, tmp_path / "out")
    last_day = events["date"].max()
    run_pipeline(tmp_path / "out", settings, full_output.with_name("log.parquet"), NO_TASKS, (last_day, last_day))
    printed = capsys.readouterr().out
    assert "Up to date: metrics, performance, mine, rescue, rank, switching." in printed
    assert "Scoring" not in printed


def test_a_new_night_reads_no_search_before_the_window(events, full_output, settings, tmp_path):
    shutil.copytree(full_output, output_directory := tmp_path / "out")
    first_day, new_day = events["date"].min(), events["date"].max() + timedelta(days=1)
    for path in (output_directory / f"searches/date={first_day}").iterdir():
        path.write_bytes(b"unreadable")
    earlier_scores = sorted((output_directory / f"scores/no_answer/date={first_day}").iterdir())
    new_events = events.filter(date=first_day).with_columns(pl.col("timestamp") + (new_day - first_day)).drop("date")
    run_pipeline(
        output_directory, settings, write_events(tmp_path / "log.parquet", new_events), NO_TASKS, (new_day,) * 2
    )
    assert read_table(output_directory, "scores/no_answer")["date"].max() == new_day
    assert sorted((output_directory / f"scores/no_answer/date={first_day}").iterdir()) == earlier_scores
    assert {str(first_day), str(new_day)} <= set(read_table(output_directory, "metrics")["value"])


def test_a_task_is_due_if_never_attempted_after_seven_days_or_with_other_labels(spark, tracking_settings, tmp_path):
    log = write_events(tmp_path / "log.parquet", build_day(0))
    for name, label in (("labels", 1), ("copy", 1), ("other", 0)):
        (tmp_path / f"{name}.csv").write_text(
            f"task,user_id,timestamp,label\nstruggling,user-1,2024-03-01T10:01:00Z,{label}"
        )
    with open_job(str(tmp_path / "out"), Settings(tracking=tracking_settings | {"model_prefix": "due_"})) as job:

        def list_due(day, labels_name=None):
            labels = load_labels(job, labels_name and f"{tmp_path}/{labels_name}.csv", job.settings, job.cache.persist)
            return list_due_tasks(read_searches(job), labels, get_date(day))

        findings = run(job, [str(log)], f"{tmp_path}/labels.csv", dates=(get_date(0), get_date(0)))
        assert sorted(findings.skipped) == ["no_answer", "search_failure", "struggling", "switch"]
        assert (list_due(7), list_due(7, "copy"), list_due(1, "other")) == ([], [], ["struggling"])
        assert list_due(8) == ["no_answer", "search_failure", "switch"]
        assert run(job, [str(log)], dates=(get_date(0), get_date(0))).skipped == findings.skipped


@pytest.mark.parametrize(
    ("min_searches", "expected_days"), [(0, [8, 10]), (20, [8, 10]), (21, [7, 8, 10]), (99, [0, 7, 8, 10])]
)
def test_the_window_has_the_latest_days_and_reaches_back_for_enough_searches(min_searches, expected_days):
    audit = Audit.model_construct(days={str(get_date(day)): {"count": {"searches": 10}} for day in (0, 7, 8, 10)})
    window = WindowSettings(days=3, min_searches=min_searches)
    assert list_window_dates(audit, window) == list(map(get_date, expected_days))
