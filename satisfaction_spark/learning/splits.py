"""Splits a task's units into training, validation and test sets, by user or by time."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.family import Unit

_MIN_CLASS_LABELS = 5  # Required in each of the training, validation and test sets.
MIN_LABELS, _MIN_USERS = 30, 3


class UnsupportedTaskError(Exception):
    """The log or its labels cannot support the task. The message completes "skipped, because"."""


@dataclass(frozen=True)
class Fold:
    train_mask: np.ndarray  # Per search.
    predict_mask: np.ndarray  # Per unit, like the following masks.
    validation_mask: np.ndarray
    test_mask: np.ndarray


@dataclass(frozen=True)
class Split:
    name: str
    folds: list[Fold]
    refit: bool  # Whether the published model is fitted again, on every label.


def require_min_labels(examples: Examples) -> None:
    labels = examples.y[examples.has_label]
    user_count = len(np.unique(examples.map_to_units(examples.user_indices)[examples.has_label]))
    if len(labels) < MIN_LABELS or user_count < _MIN_USERS:
        counts = f"{len(labels):,} labels from {user_count:,} users"
        raise UnsupportedTaskError(f"it has {counts}, and needs {MIN_LABELS} from {_MIN_USERS}")
    if not has_label_variation(labels):
        raise UnsupportedTaskError(f"fewer than {_MIN_CLASS_LABELS} of its labels differ from the rest")


def has_label_variation(labels: np.ndarray) -> bool:
    return len(labels) > 0 and len(labels) - int(np.unique(labels, return_counts=True)[1].max()) >= _MIN_CLASS_LABELS


def split_by_user(examples: Examples) -> Split:
    """Hold out each user once. A fold's ensemble config and calibration are selected on the other folds."""
    settings, has_label = examples.context.settings.training, examples.has_label
    fold_ids = examples.assign_folds(settings.folds, settings.seed)
    test_masks = [(index, has_label & examples.map_to_units(fold_ids == index)) for index in range(settings.folds)]
    folds = [Fold(fold_ids != index, mask, has_label & ~mask, mask) for index, mask in test_masks if mask.any()]
    return Split("user", folds, refit=True)


def split_by_time(examples: Examples) -> Split:
    """Train on the earliest sessions, validate on the next, and test on the latest.

    A session that is still open at the start of the next period is excluded, because its labels were not yet known.
    """
    settings, has_label = examples.context.settings, examples.has_label
    times = examples.context.searches.select(pl.col("session_start", "session_end").dt.epoch("us"))
    start_us = times["session_start"].to_numpy()
    settled_us = times["session_end"].to_numpy() + settings.sessions.gap_minutes * 60e6
    horizon_us, test_share = examples.task.horizon_days * 86_400e6, settings.training.test_share
    if examples.task.unit == Unit.USER:
        start_us = examples.context.searches["week_end"].dt.epoch("us").to_numpy()
        settled_us = start_us + horizon_us
    labelled_starts = examples.map_to_units(start_us)[has_label]
    validation_us, test_us = np.quantile(labelled_starts, [1 - 2 * test_share, 1 - test_share], method="higher")
    validation_us = min(validation_us, test_us - horizon_us)
    periods = [settled_us <= validation_us, (start_us >= validation_us) & (settled_us <= test_us), start_us >= test_us]
    train, validation, test = (examples.map_to_units(period) & has_label for period in periods)
    if not all(has_label_variation(examples.y[mask]) for mask in (train, validation, test)):
        reason = f"its early, middle and late periods do not each have {_MIN_CLASS_LABELS} labels of both kinds"
        raise UnsupportedTaskError(reason)
    return Split("time", [Fold(periods[0], validation | test, validation, test)], refit=False)
