"""`manifest.json`: the lineage of each stored date and each derived result of an output."""

import hashlib
from datetime import date
from typing import Any, Self

from pydantic import BaseModel, JsonValue, SerializerFunctionWrapHandler, TypeAdapter, field_serializer

from satisfaction_spark.core import tables
from satisfaction_spark.core.documents.mining import Outcome
from satisfaction_spark.core.log_metadata import LogMetadata
from satisfaction_spark.core.release import RELEASE
from satisfaction_spark.storage.output import Output

MANIFEST_DOCUMENT = "manifest.json"

# Incremented when a release builds different searches from the same rows and settings.
SESSIONIZER_VERSION = 2
_JSON_ADAPTER: TypeAdapter[Any] = TypeAdapter(Any)


def compute_digest(value: object) -> str:
    return hashlib.sha256(_JSON_ADAPTER.dump_json(value)).hexdigest()[:16]


class DateRecord(BaseModel):
    fingerprint: str
    """A hash of the date's rows of `searches`, independent of row order and file layout."""
    metadata: LogMetadata
    """The properties of the whole log that its rows reflect."""
    release: str = RELEASE
    sessionizer_version: int = SESSIONIZER_VERSION


class ModelReference(BaseModel):
    version: str
    run_id: str | None = None
    threshold: float | None = None
    """The minimum score at which the model predicts the label 1."""


class CommandArguments(BaseModel):
    """The `Lineage.arguments` of `export`, `rank` and `metrics`."""

    to: str = ""
    group: int | None = None
    other_engines: dict[str, float] = {}
    window_start: date | None = None  # None if the window has every stored date.


class Lineage(BaseModel):
    """The inputs of one result. A result is the tables and documents that a command writes together."""

    outputs: list[str]
    command: str
    """The command line that recomputes it, after `satisfaction`."""
    dates: dict[date, str]
    """The fingerprint of each date of `searches`."""
    definitions: str
    """The digest of `Manifest.definitions`."""
    simulated: bool
    settings: dict[str, JsonValue] = {}
    """The other settings that it depends on, by `section.key`."""
    arguments: dict[str, JsonValue] = {}
    upstream: dict[str, str] = {}
    """The digest of the lineage of each other result that it read."""
    model: ModelReference | None = None
    outcome: Outcome | None = None
    """The definition of a failed search that the result uses."""
    date_digests: dict[date, str] = {}
    """For a result that is updated by date: a digest of everything that each date's rows were computed from."""
    plan_digest: str | None = None
    """A digest of everything that `run` would compute it from, including results that did not yet exist."""
    release: str = RELEASE


class TrainingAttempt(BaseModel):
    """The last time that a task was trained or skipped."""

    last_date: date
    """The last date of the data."""
    labels: str | None = None
    """A digest of the rows of the label file, if one was given."""


class Manifest(BaseModel):
    format_version: int = tables.FORMAT_VERSION
    definitions: dict[str, JsonValue]
    """The settings that define sessions and searches, by `section.key`. Only a full run changes them."""
    metadata: LogMetadata
    dates: dict[date, DateRecord]
    outcome: Outcome | None = None
    """The outcome of the latest result that has one. Results with a different outcome are stale."""
    results: dict[str, Lineage] = {}
    training: dict[str, TrainingAttempt] = {}

    @field_serializer("dates", "results", "training", mode="wrap")
    def _sort_by_key(self, records: dict[Any, Any], serialize: SerializerFunctionWrapHandler) -> Any:
        return serialize(dict(sorted(records.items())))

    @classmethod
    def read(cls, output: Output) -> Self | None:
        if (document := output.read_json(MANIFEST_DOCUMENT)) is None:
            return None
        output.check_version(MANIFEST_DOCUMENT, document["format_version"])
        return cls.model_validate(document)

    def stage(self, output: Output) -> None:
        output.stage_bytes(MANIFEST_DOCUMENT, self.model_dump_json(indent=1).encode())

    @property
    def fingerprints(self) -> dict[date, str]:
        return {day: record.fingerprint for day, record in sorted(self.dates.items())}

    def record_result(self, name: str, **fields: Any) -> Lineage:
        """Record that result `name` is from the current dates and definitions. `fields` are the rest of `Lineage`."""
        self.results[name] = Lineage(dates=self.fingerprints, definitions=compute_digest(self.definitions), **fields)
        return self.results[name]

    def find_changed_dates(self, lineage: Lineage) -> list[date]:
        """Return the dates that were added, removed or rebuilt with other rows since the result was computed."""
        fingerprints = self.fingerprints
        return sorted(day for day in {*fingerprints, *lineage.dates} if fingerprints.get(day) != lineage.dates.get(day))
