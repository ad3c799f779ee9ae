"""The MLflow model registry: each task is a registered model, and `champion` is the version that scores."""

import json
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from satisfaction_spark.tracking import wheel
from satisfaction_spark.tracking.runs import Run, Tracker

CHAMPION = "champion"
_WHEEL_DIRECTORY = "wheels"

# Models have an explicit signature and no `input_example`, which would copy a user's events into MLflow.
# The message starts with an ANSI colour code.
warnings.filterwarnings("ignore", ".*An input example was not provided", UserWarning, r"mlflow\.")


@dataclass(frozen=True)
class ModelVersion:
    number: str
    run_id: str
    tags: Mapping[str, str]

    @property
    def is_simulated(self) -> bool:
        return self.tags.get("simulated") == "True"


@dataclass(frozen=True)
class PyfuncSpec:
    """An MLflow pyfunc model that the module `loader` loads from `files`."""

    loader: str
    files: Mapping[str, bytes]
    signature: Any
    requirements: Sequence[str]


@dataclass(frozen=True)
class ModelRegistry:
    tracker: Tracker
    prefix: str

    def find_champion(self, name: str, allow_simulated: bool) -> ModelVersion | None:
        from mlflow.exceptions import MlflowException

        try:
            model_version = self.tracker.client.get_model_version_by_alias(self.prefix + name, CHAMPION)
        except MlflowException as error:
            if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE", "NOT_FOUND"):
                return None
            raise
        version = ModelVersion(str(model_version.version), model_version.run_id, model_version.tags)
        return version if allow_simulated or not version.is_simulated else None

    def read_model_file(self, version: ModelVersion, file_name: str) -> bytes:
        return self._read_artifact(version, f"model/data/parts/{file_name}")

    def read_run_file(self, version: ModelVersion, file_name: str) -> bytes | None:
        """Return a top-level artifact of the run that logged the version, or None if it has none of that name."""
        paths = {artifact.path for artifact in self.tracker.client.list_artifacts(version.run_id)}
        return self._read_artifact(version, file_name) if file_name in paths else None

    def _read_artifact(self, version: ModelVersion, path: str) -> bytes:
        with tempfile.TemporaryDirectory() as directory:
            return Path(self.tracker.client.download_artifacts(version.run_id, path, directory)).read_bytes()

    def list_versions(self, name: str) -> list[str]:
        versions = self.tracker.client.search_model_versions(f"name = '{self.prefix}{name}'")
        return sorted((str(version.version) for version in versions), key=int)

    def delete_simulated_models(self) -> None:
        """Delete each registered model whose versions are all simulated, so that a real one starts at version 1."""
        client = self.tracker.client
        for model in client.search_registered_models(max_results=1_000):
            versions = client.search_model_versions(f"name = '{model.name}'")
            if all(version.tags.get("simulated") == "True" for version in versions):
                client.delete_registered_model(model.name)

    def register(self, run: Run, name: str, model: PyfuncSpec, description: str, tags: Mapping[str, str]) -> str:
        """Log `model` to `run`, register it under `name`, and return the new version number."""
        from mlflow.exceptions import MlflowException
        from mlflow.models import Model

        client, name = self.tracker.client, self.prefix + name
        with tempfile.TemporaryDirectory() as directory:
            mlflow_model = Model(artifact_path="model", run_id=run.id)
            client.log_artifacts(run.id, _save_model(model, mlflow_model, Path(directory)), "model")
        # This tag makes the UI display the directory as a model, with its schema and loading instructions.
        run.set_tags({"mlflow.log-model.history": json.dumps([mlflow_model.get_tags_dict()])})
        try:
            client.create_registered_model(name, description=description)
        except MlflowException as error:
            if "ALREADY_EXISTS" not in error.error_code:
                raise
        source = f"{client.get_run(run.id).info.artifact_uri}/model"
        model_version = client.create_model_version(name, source, run.id, tags=dict(tags), description=description)
        return str(model_version.version)

    def promote(self, name: str, version: str) -> None:
        self.tracker.client.set_registered_model_alias(self.prefix + name, CHAMPION, version)


def _save_model(model: PyfuncSpec, mlflow_model: Any, directory: Path) -> str:
    from mlflow import pyfunc

    (directory / "parts").mkdir()
    for file_name, content in model.files.items():
        (directory / "parts" / file_name).write_bytes(content)
    pyfunc.save_model(
        str(directory / "model"),
        loader_module=model.loader,
        data_path=str(directory / "parts"),
        mlflow_model=mlflow_model,
        signature=model.signature,
        pip_requirements=[*map(_pin_requirement, model.requirements), f"{_WHEEL_DIRECTORY}/{wheel.WHEEL_NAME}"],
    )
    wheel.write_wheel(directory / "model" / _WHEEL_DIRECTORY)
    return str(directory / "model")


def _pin_requirement(name: str) -> str:
    try:
        return f"{name}=={version}" if (version := metadata.version(name)) else name
    except metadata.PackageNotFoundError:
        return name
