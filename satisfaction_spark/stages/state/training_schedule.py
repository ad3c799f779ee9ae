"""Records each attempt to train a task, and decides which tasks a nightly run trains."""

from collections.abc import Iterable
from datetime import date, timedelta

from pyspark.sql import DataFrame

from satisfaction_spark.learning.search_context import list_labelled_tasks
from satisfaction_spark.learning.tasks.task import get_task
from satisfaction_spark.learning.training_plan import list_default_tasks
from satisfaction_spark.stages.state.stored import StoredSearches, digest_rows
from satisfaction_spark.storage.manifest import TrainingAttempt


def record_attempts(stored: StoredSearches, tasks: Iterable[str], labels: DataFrame | None) -> None:
    if stored.dates:
        attempt = TrainingAttempt(last_date=stored.dates[-1], labels=None if labels is None else digest_rows(labels))
        stored.manifest.training |= dict.fromkeys(tasks, attempt)


def list_due_tasks(stored: StoredSearches, labels: DataFrame | None, last_date: date) -> list[str]:
    """Return the default tasks that were never attempted, or last on old data or with other `labels`."""
    labelled_tasks = list_labelled_tasks(labels)
    labels_digest = None if labels is None else digest_rows(labels)
    interval = timedelta(days=stored.settings.training.interval_days)

    def is_due(name: str) -> bool:
        if (attempt := stored.manifest.training.get(name)) is None:
            return True
        has_new_labels = (get_task(name).label_task or name) in labelled_tasks and attempt.labels != labels_digest
        return has_new_labels or last_date - attempt.last_date > interval

    return list(filter(is_due, list_default_tasks(labelled_tasks)))
