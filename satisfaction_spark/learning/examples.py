"""A task's units and labels, with masking of the labels that a fit must not use."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.features.units import get_unit_keys, get_unit_rows
from satisfaction_spark.learning.tasks.task import Task


@dataclass(frozen=True)
class Examples:
    context: FeatureContext
    task: Task
    y: np.ndarray  # Per unit; NaN if unlabelled.
    satisfaction: Mapping[Unit, np.ndarray] = field(default_factory=dict)  # Labels per click, search and session.
    visible: np.ndarray | None = None  # A mask over searches; None selects all.

    @cached_property
    def keys(self) -> pl.DataFrame:
        return get_unit_keys(self.context, self.task.unit)

    @property
    def has_label(self) -> np.ndarray:
        return ~np.isnan(self.y)

    @property
    def is_graded(self) -> bool:
        return not np.isin(self.y[self.has_label], (0, 1)).all()

    @property
    def smoothed_rate(self) -> float:
        return float((np.nansum(self.y) + 1) / (self.has_label.sum() + 2))

    def map_to_units(self, search_values: np.ndarray, unit: Unit | None = None) -> np.ndarray:
        return np.asarray(search_values[get_unit_rows(self.context, unit or self.task.unit).to_numpy()])

    def is_visible(self, unit: Unit | None = None) -> np.ndarray:
        search_mask = np.ones(len(self.context.searches), bool) if self.visible is None else self.visible
        return self.map_to_units(search_mask, unit)

    def restrict_to(self, search_mask: np.ndarray) -> "Examples":
        """Return the same units, with labels set to NaN outside `search_mask`."""

        def mask_labels(labels: np.ndarray, unit: Unit) -> np.ndarray:
            return np.where(self.map_to_units(search_mask, unit), labels, np.nan)

        satisfaction = {unit: mask_labels(labels, unit) for unit, labels in self.satisfaction.items()}
        visible_mask = search_mask if self.visible is None else search_mask & self.visible
        return replace(self, y=mask_labels(self.y, self.task.unit), satisfaction=satisfaction, visible=visible_mask)

    @property
    def user_indices(self) -> np.ndarray:
        """The zero-based user index of each search."""
        return self.context.searches["user_row"].rle_id().to_numpy()

    def assign_folds(self, fold_count: int, seed: int) -> np.ndarray:
        """Return the fold of each search's user. Labelled users are assigned round-robin, shuffled by `seed`."""
        user_ids = self.context.searches["user_id"].unique(maintain_order=True)
        has_labels = np.bincount(self.map_to_units(self.user_indices), self.has_label, len(user_ids)) > 0
        sort_keys = np.random.default_rng(seed).random(len(user_ids))
        return np.asarray(np.argsort(np.lexsort((sort_keys, ~has_labels)))[self.user_indices] % fold_count)
