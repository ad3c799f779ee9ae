"""Builds each task's training dataset from a sample of users, with labels from a label file or from the log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import polars as pl

from satisfaction_spark.core import discovery
from satisfaction_spark.core.errors import UserError, suggest_name
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.learning import encoders, splits
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features import families as stateless_families
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.extraction import evaluate_expressions, get_family
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.features.units import get_unit_keys
from satisfaction_spark.learning.switching.masking import get_masked_sessions
from satisfaction_spark.learning.tasks import label_matching
from satisfaction_spark.learning.tasks.task import Task, get_task

_LABEL_TASKS = {
    Unit.CLICK: "click_satisfaction",
    Unit.SEARCH: "query_satisfaction",
    Unit.SESSION: "session_satisfaction",
}
_MAX_REASONS, _MIN_LABELS_PER_REASON = 6, 10


@dataclass(frozen=True)
class TrainingDataset:
    name: str  # The model name: `TASK` or `TASK_reason_REASON`.
    task: str
    examples: Examples
    families: Sequence[str]
    label_source: str  # `file`, `log` or `weak`.
    unmatched_count: int = 0

    def build_split(self) -> splits.Split:
        splits.require_min_labels(self.examples)
        by_user = self.label_source == "file" or self.examples.task.is_per_query  # Its `user_id` is the query.
        return (splits.split_by_user if by_user else splits.split_by_time)(self.examples)


def resolve_families(name: str, settings: Settings) -> Sequence[str]:
    """Return the feature families of task `name`, after checking that each is available at prediction time."""
    task, encoder_names = get_task(name), encoders.list_encoders()
    family_names = [*discovery.list_modules(stateless_families.__name__), *encoder_names]
    for family in (families := settings.training.families.get(name, task.families)):
        if family not in family_names:
            hint = suggest_name(family, family_names)
            raise UserError(f"training.families: there is no feature family '{family}'. {hint}")
        spec = encoders.get_encoder(family) if family in encoder_names else get_family(family)
        required_unit = spec.unit if family in encoder_names or spec.unit == Unit.CLICK else None
        needs_labels = family == "switch_personal" and not task.hides_switches
        if spec.available_at > task.moment or required_unit not in (None, task.unit) or needs_labels:
            raise UserError(
                f"training.families: '{family}' is not known for a {task.unit} when {name} predicts. Remove it."
            )
    return list(dict.fromkeys(families))


def build_file_datasets(name: str, context: FeatureContext, label_rows: pl.DataFrame) -> list[TrainingDataset]:
    """Return the dataset of task `name`, then one per frequent reason. `label_rows` holds the labels of all tasks."""
    task = get_task(name)
    matches = _match_task_labels(task.label_task or name, context, label_rows)
    satisfaction = {
        unit: _match_task_labels(label_task, context, label_rows).y
        for unit, label_task in _LABEL_TASKS.items()
        if label_task in label_rows["task"]
    }
    if task.hides_switches:
        examples = Examples(get_masked_sessions(context), task, matches.y)
    else:
        examples = Examples(context, task, matches.y, satisfaction)
    families = resolve_families(name, context.settings)
    dataset = TrainingDataset(name, name, examples, families, "file", matches.unmatched_count)
    return [dataset, *_build_reason_datasets(dataset, matches.reasons)] if task.has_reasons else [dataset]


def _match_task_labels(name: str, context: FeatureContext, label_rows: pl.DataFrame) -> label_matching.MatchedLabels:
    task, threshold = get_task(name), context.settings.labels.thresholds.get(name)
    matches = label_matching.match_labels(label_rows.filter(task=name), context, task.unit)
    return replace(matches, y=label_matching.apply_label_scale(matches.y, name, task, threshold))


def _build_reason_datasets(dataset: TrainingDataset, reasons: pl.Series) -> list[TrainingDataset]:
    counts = reasons.drop_nulls().alias("reason").value_counts().sort("count", "reason", descending=True)
    # A reason becomes part of a model name, so free text is excluded.
    is_identifier = pl.col("reason").str.contains(r"^[a-z_]{1,30}$")
    counts = counts.filter(pl.col("count") >= _MIN_LABELS_PER_REASON, is_identifier)
    datasets = []
    for reason in counts["reason"].head(_MAX_REASONS):
        examples = replace(dataset.examples, y=(reasons == reason).cast(pl.Float64).to_numpy())
        datasets.append(replace(dataset, name=f"{dataset.name}_reason_{reason}", examples=examples, unmatched_count=0))
    return datasets


def build_log_dataset(name: str, context: FeatureContext, log_end_us: int) -> TrainingDataset:
    task = get_task(name)
    assert task.label is not None
    has_switches = context.searches["switched"].count() or len(context.external_labels.filter(task="switch"))
    if task.hides_switches and not has_switches:
        raise splits.UnsupportedTaskError("the log has no switches, and no label file marks any")
    input_context = get_masked_sessions(context) if task.hides_switches else context
    if isinstance(task.label, pl.Expr):
        label_unit = Unit.CLICK if task.unit == Unit.CLICK else Unit.SEARCH
        labels = evaluate_expressions(input_context, task.unit, {"y": task.label}, label_unit)["y"]
    else:
        labels = task.label(input_context).cast(pl.Float32)
    if not labels.count():
        raise splits.UnsupportedTaskError("the log does not record what its label needs")
    examples = Examples(input_context, task, mask_unsettled_labels(labels.to_numpy(), context, task, log_end_us))
    if task.weak_families:
        return TrainingDataset(name, name, examples, task.weak_families, "weak")
    return TrainingDataset(name, name, examples, resolve_families(name, context.settings), "log")


def mask_unsettled_labels(labels: np.ndarray, context: FeatureContext, task: Task, log_end_us: int) -> np.ndarray:
    """Set a label to NaN if, at `log_end_us`, its session was still open or its horizon had not been reached."""
    keys, gap = get_unit_keys(context, task.unit), timedelta(minutes=context.settings.sessions.gap_minutes)
    horizon = timedelta(days=task.horizon_days)
    settled_at = keys["timestamp"] + horizon if task.horizon_days else keys["session_end"] + gap
    return np.where(settled_at.dt.epoch("us") < log_end_us, labels.astype(float), np.nan)
