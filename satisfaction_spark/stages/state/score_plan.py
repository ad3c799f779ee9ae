"""Decides which dates to score, and whether the rollups can replace the searches of the earlier dates."""

from dataclasses import dataclass
from datetime import date, timedelta
from itertools import accumulate

from satisfaction_spark.core.release import RELEASE
from satisfaction_spark.core.tables import QUERY_DAYS, USER_DAYS
from satisfaction_spark.ingest.label_files import read_sensors
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.scoring import VersionedModels, list_families
from satisfaction_spark.learning.search_context import needs_devices
from satisfaction_spark.learning.tasks.task import get_task
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state.lineage import find_stale_dates
from satisfaction_spark.stages.state.results import SETTINGS_BY_COMMAND, SWITCH_LABELS
from satisfaction_spark.stages.state.stored import StoredSearches, digest_rows
from satisfaction_spark.storage.manifest import ModelReference, compute_digest

_WEEK_SPAN = timedelta(days=8)  # A user's week has one row, dated by its last session, which may close the next day.


@dataclass(frozen=True)
class ScorePlan:
    date_digests: dict[str, dict[date, str]]  # By table: the scores, and the rollups that later nights will need.
    dates: list[date]  # The dates to score: the first stale one and, since they are its future, all later ones.
    replaced_dates: list[date] | None  # Those and the removed dates, or None if every date is replaced.
    reads_rollups: bool  # If false, the earlier searches themselves are read.

    @property
    def is_empty(self) -> bool:
        return self.replaced_dates == []


def plan_scoring(
    job: Job, stored: StoredSearches, models: VersionedModels, references: dict[str, ModelReference]
) -> ScorePlan:
    families = list_families(models)
    reads_rollups = not (needs_devices(families) or any(model.needs_earlier_searches for model, _ in models.values()))
    search_digests = {day: compute_digest([RELEASE, stored.digest_date(day)]) for day in stored.dates}
    rollups = [USER_DAYS, *[QUERY_DAYS] * ("history" in families)] if reads_rollups else []
    date_digests = dict.fromkeys(rollups, search_digests)
    history_digests = dict(zip(search_digests, accumulate(search_digests.values(), _chain_digests), strict=True))
    for name, (model, _) in models.items():
        inputs = references[name], _digest_external_inputs(job, stored, model.families)
        lookahead = _WEEK_SPAN if get_task(model.task).unit == Unit.USER else timedelta()
        date_digests[f"scores/{name}"] = {
            day: compute_digest([inputs, history_digests[_find_last_date(history_digests, day, lookahead)]])
            for day in history_digests
        }
    stale_dates = {
        day for name, digests in date_digests.items() for day in find_stale_dates(job, stored, name, digests)
    }
    dates = [day for day in stored.dates if stale_dates and day >= min(stale_dates)]
    replaced_dates = None if dates == stored.dates else sorted(stale_dates.union(dates))
    return ScorePlan(date_digests, dates, replaced_dates, reads_rollups)


def _chain_digests(earlier_digest: str, digest: str) -> str:
    return compute_digest([earlier_digest, digest])


def _find_last_date(dates: dict[date, str], day: date, lookahead: timedelta) -> date:
    later_dates = (day + timedelta(days=offset) for offset in range(lookahead.days, -1, -1))
    return next(later_date for later_date in later_dates if later_date in dates)


def _digest_external_inputs(job: Job, stored: StoredSearches, families: list[str]) -> str:
    """Return a digest of the settings, sensor readings and labels that a model of `families` reads when it scores."""
    inputs: list[object] = [job.settings.select_values(SETTINGS_BY_COMMAND["score"])]
    if "sensors" in families and (address := job.settings.labels.sensors):
        inputs.append(digest_rows(read_sensors(job.spark, address, stored.settings, job.cache.persist)))
    if "switch_personal" in families and job.out.exists(SWITCH_LABELS):
        inputs.append(digest_rows(job.out.read(SWITCH_LABELS)))
    return compute_digest(inputs)
