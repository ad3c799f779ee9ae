"""The context that the stages of one command share: Spark session, settings, output and parent MLflow run."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from pyspark.sql import SparkSession

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.spark.errors import translate_spark_errors
from satisfaction_spark.stages.table_cache import TableCache
from satisfaction_spark.storage.output import Output
from satisfaction_spark.tracking.registry import ModelRegistry
from satisfaction_spark.tracking.runs import Run


class ProgressReporter(Protocol):
    def start_step(self, title: str) -> AbstractContextManager[None]: ...
    def print_line(self, text: str = "", style: str | None = None) -> None: ...
    def print_note(self, text: str) -> None: ...
    def print_table(self, title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None: ...


@dataclass(frozen=True)
class Job:
    spark: SparkSession
    settings: Settings
    out: Output
    progress: ProgressReporter
    parent: Run
    command: str
    cache: TableCache

    @property
    def registry(self) -> ModelRegistry:
        """In Unity Catalog, models use the schema of the tables unless `tracking.model_prefix` is set."""
        tracker, prefix, location = self.parent.tracker, self.settings.tracking.model_prefix, self.out.location
        if not prefix and tracker.registry_uri.startswith("databricks-uc"):
            if not location.startswith("table:"):
                raise UserError("Unity Catalog needs a schema. Set tracking.model_prefix to `CATALOG.SCHEMA.`.")
            schema = location.removeprefix("table:")
            prefix = f"{schema}." if "." in schema else f"{self.spark.catalog.currentCatalog()}.{schema}."
        return ModelRegistry(tracker, prefix)

    @contextmanager
    def start_step(self, title: str) -> Iterator[None]:
        advice = "No table was partially written. Set SATISFACTION_DEBUG=1 to see Spark's stack trace."
        try:
            with self.progress.start_step(title), translate_spark_errors(f"{title} failed", advice):
                yield
        except Exception:
            with suppress(Exception):  # An error in `discard` must not mask the original error.
                self.out.discard()  # Otherwise a caller that handles the error would publish it with the next step.
            raise

    @contextmanager
    def start_stage(self, name: str, title: str, is_simulated: bool | None = None) -> Iterator[Run]:
        """Start a step with a child MLflow run, which is tagged `simulated` unless `is_simulated` is None."""
        self.parent.tracker.start()
        with self.start_step(title), Run(self.parent.tracker, name, self.parent, f"{title}.") as run:
            yield run
            if is_simulated is not None:
                run.set_tags({"simulated": str(is_simulated)})
