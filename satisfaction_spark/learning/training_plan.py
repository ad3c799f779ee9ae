"""Selects the tasks to train, and builds the dataset and the split of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from satisfaction_spark.core.errors import suggest_name
from satisfaction_spark.learning import datasets
from satisfaction_spark.learning.datasets import TrainingDataset
from satisfaction_spark.learning.model import Model
from satisfaction_spark.learning.search_context import SearchContext
from satisfaction_spark.learning.splits import Split, UnsupportedTaskError
from satisfaction_spark.learning.switching.weak_labels import build_switch_dataset
from satisfaction_spark.learning.tasks.task import get_task, list_tasks
from satisfaction_spark.learning.training_samples import sample_queries, sample_rated_users, sample_users


@dataclass(frozen=True)
class SkippedTask:
    name: str
    reason: str


@dataclass(frozen=True)
class TrainingPlan:
    datasets: list[tuple[TrainingDataset, Split]]
    skipped: dict[str, str]  # The reason, by task.


def plan_training(context: SearchContext, tasks: Sequence[str] | None) -> TrainingPlan:
    """Plan `tasks`, by default those of `list_default_tasks`."""
    return _split_datasets(list(_build_datasets(context, tasks)))


def plan_training_from_switches(context: SearchContext, reason_model: Model) -> TrainingPlan:
    """Plan `session_satisfaction` with weak labels from `reason_model`, a model of `switch_reason`."""
    feature_context = sample_users(context, [reason_model.task])
    return _split_datasets([build_switch_dataset(feature_context, reason_model, context.extent.end_us)])


def _build_datasets(context: SearchContext, tasks: Sequence[str] | None) -> Iterator[TrainingDataset | SkippedTask]:
    for name in set(context.labelled_tasks) - set(list_tasks()):
        yield SkippedTask(name[:40], f"there is no such task. {suggest_name(name, list_tasks())}")
    names = tasks or list_default_tasks(context.labelled_tasks)
    rated_tasks = [name for name in names if (get_task(name).label_task or name) in context.labelled_tasks]
    logged_tasks = [name for name in names if name not in rated_tasks and get_task(name).label is not None]
    for name in names:
        if name not in rated_tasks + logged_tasks:
            yield SkippedTask(name, "it needs a label file with rows for it")
    if per_user_tasks := [name for name in logged_tasks if not get_task(name).is_per_query]:
        feature_context = sample_users(context, per_user_tasks)
    for name in logged_tasks:
        try:
            task_context = feature_context if name in per_user_tasks else sample_queries(context)
            yield datasets.build_log_dataset(name, task_context, context.extent.end_us)
        except UnsupportedTaskError as error:
            yield SkippedTask(name, str(error))
    if rated_tasks and context.labels is not None:
        feature_context, labels = sample_rated_users(context, context.labels, rated_tasks)
        for name in rated_tasks:
            yield from datasets.build_file_datasets(name, feature_context, labels)


def _split_datasets(candidates: Sequence[TrainingDataset | SkippedTask]) -> TrainingPlan:
    skip_reasons = {task.name: task.reason for task in candidates if isinstance(task, SkippedTask)}
    planned_datasets = []
    for dataset in (candidate for candidate in candidates if isinstance(candidate, TrainingDataset)):
        try:
            planned_datasets.append((dataset, dataset.build_split()))
        except UnsupportedTaskError as error:
            hint = f" ({dataset.unmatched_count:,} labels matched nothing: check their times and zone)"
            skip_reasons[dataset.name] = f"{error}{hint if dataset.unmatched_count else ''}"
    return TrainingPlan(planned_datasets, skip_reasons)


def list_default_tasks(labelled_tasks: Sequence[str]) -> list[str]:
    """Return the tasks in the label file, and the log-labelled ones that are not `is_opt_in`."""
    tasks = {name: get_task(name) for name in list_tasks()}
    return [
        name for name, task in tasks.items() if name in labelled_tasks or not (task.label is None or task.is_opt_in)
    ]
