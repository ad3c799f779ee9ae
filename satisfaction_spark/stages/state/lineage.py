"""Records what each result was computed from, and decides whether a stored result is still current."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import Any

from satisfaction_spark.core.dates import format_dates
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.release import RELEASE
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state.results import FILE_SETTINGS, OPTIONAL_SOURCES, RESULT_OUTPUTS, SETTINGS_BY_COMMAND
from satisfaction_spark.stages.state.stored import StoredSearches, read_evaluations
from satisfaction_spark.storage.manifest import Lineage, ModelReference, compute_digest
from satisfaction_spark.tracking.registry import ModelVersion


def stage_lineage(
    job: Job,
    stored: StoredSearches,
    name: str,
    outputs: Sequence[str] | None = None,
    command: str | None = None,
    upstream: Collection[str] = (),
    **fields: Any,
) -> None:
    """Stage the manifest with the lineage of result `name`, and the removal of outputs that it no longer has.

    `outputs` and `command` default to those of the command `name`. `fields` are further fields of `Lineage`.
    """
    manifest, command = stored.manifest, command or name
    outputs = list(RESULT_OUTPUTS[name] if outputs is None else outputs)
    previous_outputs = manifest.results[name].outputs if name in manifest.results else RESULT_OUTPUTS.get(name, ())
    for output in filter(job.out.is_managed, set(previous_outputs) - set(outputs)):
        job.out.stage_removal(output)
    lineage = manifest.record_result(
        name,
        outputs=outputs,
        command=command,
        simulated=stored.is_simulated,
        settings=job.settings.select_values(SETTINGS_BY_COMMAND[command.split()[0]]),
        upstream={source: compute_digest(manifest.results[source]) for source in sorted(upstream)},
        plan_digest=_digest_plan(stored, name) if name in RESULT_OUTPUTS else None,
        **fields,
    )
    manifest.outcome = lineage.outcome or manifest.outcome
    manifest.stage(job.out)


def _digest_plan(stored: StoredSearches, name: str) -> str:
    sources = [stored.manifest.results.get(source) for source in OPTIONAL_SOURCES.get(name, ())]
    settings = stored.settings.select_values(SETTINGS_BY_COMMAND[name])
    return compute_digest([RELEASE, list(map(stored.digest_date, stored.dates)), settings, sources])


def is_up_to_date(job: Job, stored: StoredSearches, name: str, arguments: Mapping[str, object]) -> bool:
    """Return whether running the command `name` with `arguments` and `job.settings` would change nothing."""
    if (lineage := stored.manifest.results.get(name)) is None or any(map(lineage.settings.get, FILE_SETTINGS)):
        return False
    has_same_arguments = all(lineage.arguments.get(key) == value for key, value in arguments.items())
    return has_same_arguments and lineage.plan_digest == _digest_plan(stored, name) and is_current(job, stored, name)


def find_stale_dates(job: Job, stored: StoredSearches, name: str, date_digests: Mapping[date, str]) -> list[date]:
    """Return the dates of the table `name` to compute or remove, so that it has the inputs in `date_digests`."""
    lineage = stored.manifest.results.get(name)
    stored_digests = lineage.date_digests if lineage and job.out.exists(name) else {}
    return sorted(day for day in {*date_digests, *stored_digests} if date_digests.get(day) != stored_digests.get(day))


def is_current(job: Job, stored: StoredSearches, name: str) -> bool:
    return name in stored.manifest.results and explain_out_of_date(job, stored, name) is None


def explain_out_of_date(job: Job, stored: StoredSearches, name: str) -> str | None:
    """Return why the result is out of date, or None if it is current."""
    manifest = stored.manifest
    if (lineage := manifest.results.get(name)) is None:
        return "the manifest does not record what it was computed from"
    if changed_dates := manifest.find_changed_dates(lineage):
        return f"the searches of {format_dates(changed_dates)} have changed"
    if lineage.definitions != compute_digest(manifest.definitions):
        return "the definitions of sessions and searches have changed"
    if missing_outputs := [output for output in lineage.outputs if not job.out.exists(output)]:
        return f"{missing_outputs[0]} is missing"
    for key, value in job.settings.select_values(lineage.settings, only_explicit=True).items():
        if value != lineage.settings[key]:
            return f"it was computed with another value of {key}"
    if lineage.outcome and lineage.outcome != manifest.outcome:
        outcome, latest_outcome = json.dumps(lineage.outcome), json.dumps(manifest.outcome)
        return f"its outcome is {outcome}, and that of later results is {latest_outcome}"
    if name.startswith("scores/") and lineage.model:
        return _explain_champion_change(job, stored, name.removeprefix("scores/"), lineage.model)
    for source, digest in lineage.upstream.items():
        if not is_current(job, stored, source) or compute_digest(manifest.results[source]) != digest:
            return f"it was computed from {source}, which has changed or is out of date"
    return None


def _explain_champion_change(job: Job, stored: StoredSearches, task: str, model: ModelReference) -> str | None:
    if champion := find_champion_if_reachable(job, task, stored.is_simulated):
        version, is_same_run = champion.number, model.run_id in (None, champion.run_id)
    else:
        evaluation = read_evaluations(job, stored.is_simulated).get(task)
        version, is_same_run = evaluation.version if evaluation else model.version, True
    if version == model.version and is_same_run:
        return None
    return f"it is from version {model.version} of the model, and another, version {version}, is now the champion"


def find_champion_if_reachable(job: Job, task: str, allow_simulated: bool) -> ModelVersion | None:
    """Return the champion, or None if there is none or the registry is unreachable: `report` must run without it."""
    tracker = job.parent.tracker
    if tracker.has_store and not tracker.is_unreachable:
        with suppress(UserError), tracker.translate_errors():
            return job.registry.find_champion(task, allow_simulated)
    return None


def restore_settings(job: Job, lineage: Lineage | None) -> Job:
    """Return `job` with the settings recorded in `lineage`, except those that are set explicitly in `job.settings`."""
    recorded_values = lineage.settings if lineage else {}
    explicit_values = job.settings.select_values(recorded_values, only_explicit=True)
    return replace(job, settings=job.settings.override(recorded_values | explicit_values))
