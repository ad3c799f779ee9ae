"""The connection to the MLflow tracking store, and lazily created runs: one per stage, under one parent."""

import importlib
import json
import logging
import os
import re
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from shlex import quote
from typing import Any

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import TrackingSettings
from satisfaction_spark.spark.databricks import is_on_databricks

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")

OUTPUT_TAG = "output"  # A run tag with a digest of the output's location, because the location may be private.

_CONNECT_TIMEOUT_S = 5
_EXPERIMENT_DESCRIPTION = (
    "Choose **Model training** at the top left to see the runs. Each is a `satisfaction` command, and its **+** opens "
    "the stages and tasks."
)


@contextmanager
def preload_mlflow() -> Iterator[None]:
    """Import MLflow, which takes seconds, in a background thread while the block runs."""
    with ThreadPoolExecutor(1) as executor:
        executor.submit(importlib.import_module, "mlflow")
        yield


class Tracker:
    """A lazy MLflow client. Opening a store takes seconds, so it runs only when needed, concurrently with Spark."""

    def __init__(self, settings: TrackingSettings, local_directory: Path | None) -> None:
        self._experiment, self._artifact_uri = settings.experiment, None
        self._connection: Future[tuple[Any, str]] | None = None
        self.uri = settings.uri or os.environ.get("MLFLOW_TRACKING_URI") or ("databricks" if is_on_databricks() else "")
        self.is_in_working_directory = not self.uri and local_directory is None
        self.is_in_output = not self.uri and local_directory is not None
        if not self.uri:
            directory = local_directory or Path.cwd()
            self.uri, self._artifact_uri = f"sqlite:///{directory}/mlflow.db", (directory / "mlartifacts").as_uri()
        if self.uri.startswith("databricks") and not self._experiment.startswith("/"):
            self._experiment = f"/Shared/{self._experiment}"
        self.registry_uri = os.environ.get("MLFLOW_REGISTRY_URI") or re.sub("^databricks", "databricks-uc", self.uri)
        self.is_unreachable = False  # Set after a failed health check.
        self._is_server = self.uri.startswith("http")

    def start(self) -> Future[tuple[Any, str]]:
        """Connect in the background. For a remote server, wait, so that an error is raised before any Spark job."""
        if self._connection is None:
            self._require_reachable()
            executor = ThreadPoolExecutor(1)
            self._connection = executor.submit(self._connect)
            executor.shutdown(wait=False)
            if self._is_server or self.uri.startswith("databricks"):
                self._connection.result()
        return self._connection

    @property
    def has_store(self) -> bool:
        """Return False if the store is a default SQLite file that no command has created yet."""
        return not self._artifact_uri or Path(self.uri.removeprefix("sqlite:///")).exists()

    @property
    def client(self) -> Any:
        return self.start().result()[0]

    @property
    def experiment_id(self) -> str:
        return self.start().result()[1]

    @property
    def view_instructions(self) -> str:
        if self.uri.startswith(("http", "databricks")):
            return f"experiment {self._experiment} at {_strip_credentials(self.uri)}"
        # The UI's home page opens its language model views, which show no runs.
        runs_url = f"http://127.0.0.1:5000/#/experiments/{self.experiment_id}/runs?workflowType=machine_learning"
        return f"mlflow ui --backend-store-uri {quote(self.uri)}\n        then open {runs_url}"

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Re-raise an MLflow or HTTP exception from the block as a `UserError`."""
        try:
            yield
        except Exception as error:
            if not type(error).__module__.startswith(("mlflow", "requests")):
                raise
            self._require_reachable()
            raise _wrap_mlflow_error(error) from error

    def _require_reachable(self) -> None:
        if self._is_server:
            import requests

            # By default MLflow retries an unreachable server for minutes. Three retries allow for a restart.
            os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
            try:
                requests.get(f"{self.uri.rstrip('/')}/health", timeout=_CONNECT_TIMEOUT_S)
            except requests.exceptions.SSLError:
                pass  # The server is reachable. MLflow has its own certificate settings.
            except requests.RequestException as error:
                self.is_unreachable = True
                raise UserError(
                    f"The MLflow server at {_strip_credentials(self.uri)} is unreachable. Start it, or unset "
                    "tracking.uri and MLFLOW_TRACKING_URI to track under --out."
                ) from error

    def delete_artifacts(self, run_name: str, path: str, output_tag: str) -> None:
        """Delete the artifact `path` from each run named `run_name` that is of this output or has no `OUTPUT_TAG`."""
        from mlflow.entities import ViewType
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        name_filter, page_token = f"attributes.run_name = '{run_name}'", None
        while True:
            runs = self.client.search_runs([self.experiment_id], name_filter, ViewType.ALL, page_token=page_token)
            for run in runs:
                matches_output = self.is_in_output or run.data.tags.get(OUTPUT_TAG, output_tag) == output_tag
                if matches_output and path in (file.path for file in self.client.list_artifacts(run.info.run_id)):
                    get_artifact_repository(run.info.artifact_uri, self.uri).delete_artifacts(path)
            if not (page_token := runs.token):
                return

    def terminate_run(self, run_id: str, status: str) -> None:
        self._require_reachable()
        self.client.set_terminated(run_id, status)

    def _connect(self) -> tuple[Any, str]:
        from mlflow import MlflowClient

        # MLflow reads MLFLOW_LOGGING_LEVEL only on import, and the caller may have imported it before this module.
        logging.getLogger("mlflow").setLevel(os.environ["MLFLOW_LOGGING_LEVEL"].upper())
        logging.getLogger("alembic").setLevel(logging.ERROR)
        try:
            if not self.has_store:
                # Create the database in a temporary directory, because MLflow cannot open a partially created one.
                store_path = Path(self.uri.removeprefix("sqlite:///"))
                with tempfile.TemporaryDirectory(dir=store_path.parent, prefix=".mlflow-") as directory:
                    MlflowClient(f"sqlite:///{directory}/new.db").search_experiments()
                    Path(directory, "new.db").rename(store_path)
            client = MlflowClient(self.uri, self.registry_uri)
            if experiment := client.get_experiment_by_name(self._experiment):
                if experiment.lifecycle_stage != "active":
                    raise ValueError(f"the experiment {self._experiment} was deleted, and not restored.")
                return client, experiment.experiment_id
            tags = {"mlflow.note.content": _EXPERIMENT_DESCRIPTION, "mlflow.experimentKind": "custom_model_development"}
            return client, client.create_experiment(self._experiment, self._artifact_uri, tags)
        except Exception as error:
            raise _wrap_mlflow_error(error) from error


def _strip_credentials(text: str) -> str:
    return re.sub(r"//[^/\s]*@", "//", text)


def _wrap_mlflow_error(error: Exception) -> UserError:
    message = _strip_credentials(str(error).strip().partition("\n")[0])[:500]
    return UserError(f"Cannot track with MLflow: {message}\nCheck the settings under `tracking`, and your access.")


class Run:
    """An MLflow run that is created on first use, so that no stage blocks on MLflow before its computation."""

    def __init__(self, tracker: Tracker, name: str, parent: "Run | None" = None, description: str = "") -> None:
        self._description = description
        self.tracker, self._name, self._parent, self._started_ms = tracker, name, parent, int(time.time() * 1000)

    @property
    def client(self) -> Any:
        return self.tracker.client

    @cached_property
    def id(self) -> str:
        tags = {"mlflow.source.name": "satisfaction", "mlflow.source.type": "JOB"}
        tags |= {"mlflow.parentRunId": self._parent.id} if self._parent else {}
        tags |= {"mlflow.note.content": self._description} if self._description else {}
        return str(self.client.create_run(self.tracker.experiment_id, self._started_ms, tags, self._name).info.run_id)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if "id" in vars(self) and error_type:
            with suppress(Exception):  # Must not mask the job's exception.
                self.tracker.terminate_run(self.id, "FAILED")
        elif "id" in vars(self):
            self.tracker.terminate_run(self.id, "FINISHED")

    def log_params(self, params: Mapping[str, object]) -> None:
        from mlflow.entities import Param

        self.client.log_batch(self.id, params=[Param(key, str(value)[:500]) for key, value in params.items()])

    def log_metrics(self, metrics: Mapping[str, float | None]) -> None:
        from mlflow.entities import Metric

        now_ms = int(time.time() * 1000)
        values = {key: float(value) for key, value in metrics.items() if value is not None and value == value}
        self.client.log_batch(self.id, metrics=[Metric(key, value, now_ms, 0) for key, value in values.items()])

    def set_tags(self, tags: Mapping[str, str]) -> None:
        from mlflow.entities import RunTag

        self.client.log_batch(self.id, tags=[RunTag(key, value) for key, value in tags.items()])

    def log_table(self, name: str, columns: Mapping[str, list[Any]]) -> None:
        self.client.log_table(self.id, dict(columns), name)

    def log_dataset(self, name: str, profile: Mapping[str, Any], context: str) -> None:
        """Log a dataset identified only by `profile`, because its paths may be private."""
        from mlflow.entities import Dataset, DatasetInput, InputTag

        profile_json = json.dumps(profile)
        digest = f"{zlib.crc32(profile_json.encode()):08x}"
        dataset = Dataset(name, digest, "code", '{"tags": {}}', profile=profile_json)
        self.client.log_inputs(self.id, [DatasetInput(dataset, [InputTag("mlflow.data.context", context)])])

    def log_bytes(self, name: str, content: bytes) -> None:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, Path(name).name)
            path.write_bytes(content)
            self.client.log_artifact(self.id, str(path), name.rpartition("/")[0] or None)
