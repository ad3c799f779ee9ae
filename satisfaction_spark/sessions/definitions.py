"""Selects and enforces the settings that define sessions and searches, which only a full rebuild can change."""

import json

from pydantic import JsonValue

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.storage.manifest import Manifest

_DEFINITION_KEYS = (
    *("sessions", "bots", "input.time_zone", "input.position_base", "input.repeats_are_pages", "input.click_times"),
    *("input.blank_queries", "input.placeholder_ids", "audit.zero_position_ratio", "audit.zero_user_share"),
    *("audit.clicked_only_share", "audit.clicked_only_min_searches"),
    *("audit.wrong_clock_days", "audit.wrong_clock_share"),
)


def get_definitions(settings: Settings) -> dict[str, JsonValue]:
    return settings.select_values(_DEFINITION_KEYS) | {"input.click_times": settings.input.click_times is not False}


def apply_stored_definitions(settings: Settings, manifest: Manifest) -> Settings:
    """Return the settings for a dated run. Raise `UserError` if the config sets a definition to another value."""
    explicit_values = settings.select_values(_DEFINITION_KEYS, only_explicit=True)
    configured_values = {key: value for key, value in explicit_values.items() if value is not None}
    if set(manifest.metadata.position_bases.values()) <= {configured_values.get("input.position_base")}:
        configured_values.pop("input.position_base", None)  # It equals the inferred base.
    conflicts = [
        f"{key} is {json.dumps(value)} and was {json.dumps(manifest.definitions[key])}"
        for key, value in configured_values.items()
        if manifest.definitions.get(key, value) != value
    ]
    if conflicts:
        raise UserError(
            f"The config contradicts the definitions of the stored dates: {'; '.join(conflicts)}.\n"
            "Nothing was changed. Remove those settings to add dates with the stored definitions. To change the "
            "definitions, rebuild the output from the whole log by omitting --from and --to."
        )
    return settings.override(manifest.definitions)
