"""Opens a `Job` that reports its progress to the terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from satisfaction_spark.cli.terminal import Terminal
from satisfaction_spark.core.settings import DEFAULT_SETTINGS, Settings
from satisfaction_spark.spark.errors import translate_spark_errors
from satisfaction_spark.spark.progress import track_stages
from satisfaction_spark.spark.session import get_spark, open_persist_scope, restore_shuffle_partitions
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.table_cache import TableCache
from satisfaction_spark.storage.catalog_output import CatalogOutput
from satisfaction_spark.storage.file_system_output import FileSystemOutput
from satisfaction_spark.tracking.runs import Run, Tracker, preload_mlflow


@contextmanager
def open_job(
    out: str,
    settings: Settings = DEFAULT_SETTINGS,
    name: str = "run",
    quiet: bool = False,
    has_small_data: bool = False,
) -> Iterator[Job]:
    """Lock `out`, a directory or `table:CATALOG.SCHEMA`, and yield a `Job` for any number of stages."""
    with preload_mlflow():
        spark = get_spark(has_small_data)
    with translate_spark_errors(f"Cannot use {out}", "Check that Spark can write there, and that there is free space."):
        out = str(out)
        is_catalog = out.startswith("table:")
        output = CatalogOutput(spark, out.removeprefix("table:")) if is_catalog else FileSystemOutput(spark, out)
        tracker = Tracker(settings.tracking, output.local_directory)
        description = f"`satisfaction {name}`. Its stages and models are its child runs."
        with (
            restore_shuffle_partitions(spark),
            output.acquire(),
            tracker.translate_errors(),
            Run(tracker, name, description=description) as parent_run,
            track_stages(spark) as list_stages,
            open_persist_scope() as persist,
        ):
            yield Job(
                spark, settings, output, Terminal(quiet, list_stages), parent_run, name, TableCache(output, persist)
            )
