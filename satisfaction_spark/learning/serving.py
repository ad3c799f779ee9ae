"""The MLflow pyfunc loader: scores a pandas frame of native events without Spark or Java."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import polars as pl

from satisfaction_spark.core.log_metadata import LogMetadata, Signal
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.tables import HISTORY_COUNTS
from satisfaction_spark.ingest import schema
from satisfaction_spark.ingest.request_events import pack_request_events
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.units import get_unit_keys
from satisfaction_spark.learning.model import Model
from satisfaction_spark.learning.tasks.task import get_task
from satisfaction_spark.sessions.user_pass import sessionize_partition

MODEL_FILE = "model.json"
SETTINGS_FILE = "settings.json"
HISTORY_FILE = "history.parquet"
POSITIONS_FILE = "position_bases.json"

# The packages that a served model imports, besides this one and MLflow.
REQUIREMENTS = (
    *("narwhals", "numpy", "pandas", "polars", "pyarrow"),
    *("pydantic", "pyyaml", "rapidfuzz", "scikit-learn", "scipy"),
)


class ServedModel:
    def __init__(self, directory: Path) -> None:
        self.model = Model.from_json((directory / MODEL_FILE).read_bytes())
        self.settings = _read_settings(directory / SETTINGS_FILE)
        positions_path = directory / POSITIONS_FILE
        self._position_bases = json.loads(positions_path.read_bytes()) if positions_path.exists() else {}
        self._history = None
        if (directory / HISTORY_FILE).exists():
            self._history = pl.read_parquet(directory / HISTORY_FILE).sort("normalized_query", "date")

    def predict(self, events: Any, params: Any = None) -> Any:
        """Return `user_id`, `timestamp` and `score` per unit. A user's earlier rows in `events` are their history."""
        rows, attributes = pack_request_events(events, self.settings, self._position_bases)
        # Treat every signal as logged: a live session without a click does not imply a log without clicks.
        searches = sessionize_partition(rows, attributes, LogMetadata(frozenset(Signal)), self.settings)["searches"]
        if self._history is not None:
            searches = _add_query_history(searches, self._history)
        context = FeatureContext(searches, self.settings)
        keys = get_unit_keys(context, get_task(self.model.task).unit).select("user_id", "timestamp")
        scores = self.model.predict(context) if len(keys) else pl.lit(None, pl.Float64)
        return keys.with_columns(score=scores).to_pandas()


def _read_settings(path: Path) -> Settings:
    """Read the training-time settings. Releases up to 0.3 did not store `repeats_are_pages` or `typing_s`."""
    values = json.loads(path.read_bytes())
    values["input"]["repeats_are_pages"] = bool(values["input"].get("repeats_are_pages"))
    values["sessions"].setdefault("typing_s", 0)
    return Settings.model_validate(values)


def _add_query_history(searches: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """Join each query's earlier totals. `history` must be sorted by query: it is binary-searched, not scanned."""
    keys, queries = history["normalized_query"], searches["normalized_query"].unique()
    ranges = pl.int_ranges(keys.search_sorted(queries, "left"), keys.search_sorted(queries, "right"), eager=True)
    matches = history[ranges.explode().drop_nulls()]
    rows = searches.sort("date")
    return rows.join_asof(matches, on="date", by="normalized_query", allow_exact_matches=False, check_sortedness=False)


def get_history_columns() -> dict[str, str]:
    """Map each cumulative `_through_` column to the `_past_` column that it supplies for later dates."""
    return {f"_through_{name}": f"_past_{name}" for name in HISTORY_COUNTS}


def build_signature(attributes: Collection[str], renamed_columns: Collection[str]) -> Any:
    """Return the MLflow signature. MLflow drops undeclared columns and rejects mismatched types.

    So every input accepts any type, and `renamed_columns` are declared under both their log and native names.
    """
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema

    required_names = set(schema.REQUIRED_COLUMNS) - set(map(schema.get_stored_name, renamed_columns))
    names = dict.fromkeys([*schema.NATIVE_COLUMNS, *attributes, *renamed_columns])
    return ModelSignature(
        inputs=Schema([ColSpec(AnyType(), name, name in required_names) for name in names]),
        outputs=Schema([ColSpec("string", "user_id"), ColSpec("datetime", "timestamp"), ColSpec("double", "score")]),
    )


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(Path(path))
