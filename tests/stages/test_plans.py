"""Scalability guards, checked against the executed Spark plans and the rows collected on the driver."""

import re
from dataclasses import dataclass
from itertools import takewhile

import polars as pl
import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

from satisfaction_spark import Settings, open_job
from satisfaction_spark.analysis.comparison.comparison import ComparisonSpec
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.stages import (
    compare,
    metrics,
    mine,
    performance,
    rank,
    rescue,
    score,
    sessionize,
    switching,
    train,
)

ROW_LIMIT = 1_500
ROW_WISE = re.compile(r"(Batch|Arrow)EvalPython")
UNPARTITIONED = re.compile(r"windowspecdefinition\((specifiedwindowframe|[^,]* (ASC|DESC) )")
UNBOUNDED_COLUMNS = {"user_id", "search_id", "session_id", "query", "normalized_query"}
# By stage: the function that runs it, and its maximum count of passes over a `PartitionedFrame`.
STAGES = {
    "sessionize": (lambda job, log: sessionize.sessionize(job, [log]), 3),
    "train": (lambda job, _: train.train(job, tasks=["search_failure"]), 7),
    "score": (lambda job, _: score.score(job), 3),
    "metrics": (lambda job, _: metrics.metrics(job), 4),
    "performance": (lambda job, _: performance.performance(job), 5),
    "mine": (lambda job, _: mine.mine(job), 8),
    "rescue": (lambda job, _: rescue.rescue(job), 12),
    "rank": (lambda job, _: rank.rank(job), 15),
    "switching": (lambda job, _: switching.switching(job), 12),
    "compare": (lambda job, _: compare.compare(job, ComparisonSpec(by="arm")), 8),
}


@dataclass
class ExecutionProfile:
    plans: str
    shuffled: list[int]  # Rows written to the shuffle, per Spark stage.
    scanned: list[int]  # Rows read from files, per Spark stage.
    collected: list[int]  # Rows per collect of a frame with a column in `UNBOUNDED_COLUMNS`.
    pass_count: int


def profile_execution(spark, action):
    """Run `action` and return its profile. Spark lists queries oldest first and stages newest first."""
    queries, stages = spark._jsparkSession.sharedState().statusStore(), spark._jsc.sc().statusStore()

    def iterate_scala(get_sequence):
        spark._jsc.sc().listenerBus().waitUntilEmpty()
        sequence = get_sequence().toVector()
        return (sequence.apply(i) for i in range(sequence.size()))

    def list_stages():
        return stages.stageList(None, False, False, spark._sc._gateway.new_array(spark._jvm.double, 0), None)

    spark.range(1).count()
    last_query, last_stage = (
        next(iterate_scala(lambda: queries.executionsList().reverse())).executionId(),
        next(iterate_scala(list_stages)).stageId(),
    )
    collected, passes, frame_type, run_tasks = [], [], type(spark.range(1)), PartitionedFrame._run_tasks
    with pytest.MonkeyPatch.context() as patch:
        for name in {"collect", "toArrow", "toPandas", "_collect_as_arrow"} & set(dir(frame_type)):
            patch.setattr(frame_type, name, record_row_counts(getattr(frame_type, name), collected))
        patch.setattr(PartitionedFrame, "collect", record_row_counts(PartitionedFrame.collect, collected))
        patch.setattr(
            PartitionedFrame, "_run_tasks", lambda *args, **kwargs: passes.append(1) or run_tasks(*args, **kwargs)
        )
        action()
    new_queries = takewhile(
        lambda query: query.executionId() > last_query, iterate_scala(lambda: queries.executionsList().reverse())
    )
    new_stages = list(takewhile(lambda stage: stage.stageId() > last_stage, iterate_scala(list_stages)))
    plans = "\n".join(query.physicalPlanDescription() for query in new_queries)
    return ExecutionProfile(
        plans,
        [stage.shuffleWriteRecords() for stage in new_stages],
        [stage.inputRecords() for stage in new_stages],
        collected,
        len(passes),
    )


def record_row_counts(method, row_counts):
    def wrapper(frame, *arguments, **options):
        result = method(frame, *arguments, **options)
        if UNBOUNDED_COLUMNS & set(frame.columns):
            row_counts.append(
                sum(getattr(part, "num_rows", 1) for part in result) if isinstance(result, list) else len(result)
            )
        return result

    return wrapper


@pytest.fixture(scope="module")
def profiles(spark, input_tables, tracking_settings, tmp_path_factory):
    """Profile each stage on a log of mostly unique queries, with every row limit far below its size."""
    directory, unique_term = (
        tmp_path_factory.mktemp("plans"),
        pl.when(pl.row_index() % 5 > 0).then(pl.format(" w{}", pl.row_index())),
    )
    events = (
        input_tables["events"]
        .with_columns(pl.col("query") + unique_term.fill_null(""))
        .filter(pl.col("page").ne_missing(2))
    )
    events.write_parquet(log := str(directory / "events.parquet"))
    settings = Settings(
        tracking=tracking_settings | {"model_prefix": "plans_"},
        mining={"sample_searches": ROW_LIMIT},
        training={"max_searches": ROW_LIMIT, "max_trees": 1},
        rescue={"max_queries": ROW_LIMIT // 5},
        relevance={"max_queries": ROW_LIMIT // 5},
    )
    with open_job(str(directory / "out"), settings, quiet=True) as job, pytest.MonkeyPatch.context() as patch:
        patch.setattr("satisfaction_spark.analysis.metrics.rates._PROFILE_ROWS", ROW_LIMIT)
        patch.setattr("satisfaction_spark.learning.search_context._MAX_HISTORY_ROWS", ROW_LIMIT)
        by_stage = {
            name: profile_execution(spark, lambda stage=stage: stage(job, log)) for name, (stage, *_) in STAGES.items()
        }
        assert job.out.read_json("audit.json")["searches"] > 8 * ROW_LIMIT
    return by_stage


@pytest.mark.parametrize("name", STAGES)
def test_only_sessionize_scans_or_shuffles_the_log_in_the_jvm(profiles, name):
    profile = profiles[name]
    scan_count, shuffle_count = (
        sum(rows > 5 * ROW_LIMIT for rows in counts) for counts in (profile.scanned, profile.shuffled)
    )
    assert shuffle_count == (name == "sessionize")
    assert 1 <= scan_count <= 5 if name == "sessionize" else scan_count == 0


@pytest.mark.parametrize("name", STAGES)
def test_the_passes_are_within_the_budget(profiles, name):
    assert profiles[name].pass_count <= STAGES[name][1]


@pytest.mark.parametrize("name", STAGES)
def test_no_python_runs_row_by_row_and_every_window_has_a_partition(profiles, name):
    assert "MapInArrow" in profiles[name].plans
    assert not ROW_WISE.search(profiles[name].plans)
    assert not UNPARTITIONED.search(profiles[name].plans)


@pytest.mark.parametrize("name", STAGES)
def test_collected_rows_are_within_the_row_limits(profiles, name):
    assert max(profiles[name].collected, default=0) <= 1.5 * ROW_LIMIT


def test_the_guards_detect_a_known_bad_plan(spark):
    rows = spark.range(100).select(
        F.udf(lambda number: str(number), useArrow=False)("id").alias("user_id"), F.rank().over(Window.orderBy("id"))
    )
    profile = profile_execution(spark, lambda: rows.collect())
    assert ROW_WISE.search(profile.plans)
    assert UNPARTITIONED.search(profile.plans)
    assert (max(profile.shuffled), sum(profile.scanned), profile.collected) == (100, 100, [100])
