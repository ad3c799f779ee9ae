"""Counts the tasks of the running Spark stages."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from pyspark.sql import SparkSession

from satisfaction_spark.spark.session import has_jvm


class StageProgress(NamedTuple):
    stage_id: int
    completed_task_count: int
    task_count: int


@contextmanager
def track_stages(spark: SparkSession) -> Iterator[Callable[[], list[StageProgress]]]:
    """Yield a thread-safe function that lists the running stages. It lists none over Spark Connect 3.5."""
    if has_jvm(spark):
        yield partial(_poll_status_tracker, spark)
        return
    session: Any = spark
    handler = ConnectProgressHandler()
    with suppress(Exception):  # Progress handlers require PySpark 4.
        session.registerProgressHandler(handler)
    try:
        yield handler.list_stages
    finally:
        with suppress(Exception):
            session.removeProgressHandler(handler)


def _poll_status_tracker(spark: SparkSession) -> list[StageProgress]:
    # A job's task count includes its skipped stages, so only active stages are counted.
    tracker = spark.sparkContext.statusTracker()
    stages = map(tracker.getStageInfo, tracker.getActiveStageIds())
    return [StageProgress(stage.stageId, stage.numCompletedTasks, stage.numTasks) for stage in stages if stage]


class ConnectProgressHandler:
    """Stores the latest progress that a Spark Connect server reported for each running operation."""

    def __init__(self) -> None:
        self._stages_by_operation: dict[str | None, list[Any]] = {}

    def __call__(self, stages: Iterable[Any] | None, operation_id: str | None, done: bool, **_: object) -> None:
        if done:
            self._stages_by_operation.pop(operation_id, None)
        else:
            self._stages_by_operation[operation_id] = list(stages or ())

    def list_stages(self) -> list[StageProgress]:
        running_stages = []
        for reported_stages in self._stages_by_operation.copy().values():
            stages = sorted(
                StageProgress(stage.stage_id, stage.num_completed_tasks, stage.num_tasks)
                for stage in reported_stages
                if not stage.done
            )
            # The server also reports skipped stages, which never complete a task. A job's last stage is never skipped.
            running_stages += [stage for stage in stages if stage.completed_task_count] or stages[-1:]
        return running_stages
