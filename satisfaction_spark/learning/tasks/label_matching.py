"""Matches the rows of a label file to searches, clicks and sessions by user and timestamp."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.features.units import get_unit_keys
from satisfaction_spark.learning.tasks.task import Scale, Task

# The maximum time between a label and its unit, since spreadsheets truncate fractional seconds.
_TOLERANCE_US = 999_999


@dataclass(frozen=True)
class MatchedLabels:
    y: np.ndarray  # For each unit; NaN if it has no label.
    reasons: pl.Series
    unmatched_count: int


def match_labels(labels: pl.DataFrame, context: FeatureContext, unit: Unit) -> MatchedLabels:
    """Match `labels` (`user_id`, `timestamp`, `label`, `reason`; in file order) to units, keeping each one's latest."""
    keys, time = get_unit_keys(context, unit), pl.col("timestamp").dt.epoch("us")
    start_us = time - 7 * 86_400 * 10**6 + 1 if unit == Unit.USER else time
    if unit == Unit.SEARCH:
        end_us = time + pl.lit((context.searches["folded_s"] * 1e6).round().cast(pl.Int64))
    else:
        end_us = pl.col("session_end").dt.epoch("us") if unit == Unit.SESSION else time
    spans = keys.select("user_id", start=start_us, end=end_us).with_row_index("unit").sort("start", "unit")
    rows = labels.with_row_index("line").with_columns(time=time).sort("time", "line")
    candidates = pl.concat(
        rows.join_asof(spans, left_on="time", right_on="start", by="user_id", strategy=side, check_sortedness=False)
        for side in ("backward", "forward")
    )
    # A truncated timestamp precedes its unit, so a tie resolves to the later unit.
    distance = pl.max_horizontal(pl.col("start") - pl.col("time"), pl.col("time") - pl.col("end"), 0)
    candidates = candidates.drop_nulls("unit").filter(distance <= _TOLERANCE_US)
    matches = candidates.sort(distance, "start", descending=[False, True]).unique("line", keep="first")
    last_rows = matches.sort("time", "line").unique("unit", keep="last")
    unit_labels = np.full(len(keys), np.nan)
    unit_labels[last_rows["unit"].to_numpy()] = last_rows["label"].to_numpy()
    reasons = pl.repeat(None, len(keys), dtype=pl.String, eager=True).scatter(last_rows["unit"], last_rows["reason"])
    return MatchedLabels(unit_labels, reasons, len(labels) - len(matches))


def get_external_labels(context: FeatureContext, task: str, unit: Unit) -> np.ndarray:
    return match_labels(context.external_labels.filter(task=task), context, unit).y


def get_click_grades(context: FeatureContext) -> np.ndarray | None:
    return get_external_labels(context, "click_grade", Unit.CLICK) if len(context.external_labels) else None


def apply_label_scale(labels: np.ndarray, name: str, task: Task, threshold: float | None) -> np.ndarray:
    """Binarize `labels` at `threshold`, if set and `task` is not graded. Raise if a binary task has other values."""
    if threshold is not None and task.scale != Scale.GRADED:
        return np.where(np.isnan(labels), np.nan, labels >= threshold)
    if task.scale == Scale.BINARY and not np.isin(labels[~np.isnan(labels)], (0, 1)).all():
        raise UserError(
            f"The labels of {name} range from {np.nanmin(labels):g} to {np.nanmax(labels):g}; expected 0 or 1. "
            f"Set the minimum rating that maps to 1 in the config, as in labels: {{thresholds: {{{name}: 4}}}}."
        )
    return labels
