"""Packages a model as the MLflow pyfunc that `serving` loads, and reads a registered one back."""

import io
import json
from collections.abc import Collection
from typing import Any

from satisfaction_spark.core import tables
from satisfaction_spark.ingest.inference import OTHER_NAMES
from satisfaction_spark.learning import serving
from satisfaction_spark.learning.model import Model
from satisfaction_spark.learning.search_context import SearchContext
from satisfaction_spark.tracking.registry import ModelRegistry, ModelVersion, PyfuncSpec

_PACKAGED_INPUT_SETTINGS = {
    *("time_zone", "actions", "repeats_are_pages", "click_times"),
    *("position_base", "blank_queries", "placeholder_ids"),
}


def read_model(registry: ModelRegistry, version: ModelVersion) -> Model:
    return Model.from_json(registry.read_model_file(version, serving.MODEL_FILE))


def package_model(
    model: Model, context: SearchContext, position_bases: dict[str, int], renamed_columns: Collection[str]
) -> PyfuncSpec:
    # Include only the settings that affect sessions and features: the others may contain paths and server names.
    included_keys: Any = dict.fromkeys(("sessions", "bots", "no_answer"), True)
    included_keys |= {"input": _PACKAGED_INPUT_SETTINGS, "audit": {"zero_position_ratio"}}
    files = {
        serving.MODEL_FILE: model.to_json(),
        serving.SETTINGS_FILE: context.settings.model_dump_json(include=included_keys).encode(),
        serving.POSITIONS_FILE: json.dumps(_select_position_bases(position_bases)).encode(),
    }
    if "history" in model.families:
        files[serving.HISTORY_FILE] = _serialize_history(context)
    signature = serving.build_signature(tables.list_attributes(context.searches.columns), renamed_columns)
    return PyfuncSpec(serving.__name__, files, signature, serving.REQUIREMENTS)


def _select_position_bases(position_bases: dict[str, int]) -> dict[str, int]:
    """Return the position base by application. The audit names only applications that pass the privacy rule."""
    if len(bases := set(position_bases.values())) < 2:
        return {"": min(bases, default=1)}
    return {name: base for name, base in position_bases.items() if name != OTHER_NAMES}


def _serialize_history(context: SearchContext) -> bytes:
    column_names = serving.get_history_columns()
    rows = context.shared_history.select("normalized_query", "date", *column_names).rename(column_names)
    rows.write_parquet(content := io.BytesIO())
    return content.getvalue()
