"""Infers weak session satisfaction labels from engine switches."""

import numpy as np

from satisfaction_spark.learning.datasets import TrainingDataset, mask_unsettled_labels
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.features.units import get_unit_rows
from satisfaction_spark.learning.model import Model
from satisfaction_spark.learning.switching.masking import get_masked_sessions
from satisfaction_spark.learning.tasks.task import get_task


def build_switch_dataset(context: FeatureContext, reason_model: Model, log_end_us: int) -> TrainingDataset:
    """Label `session_satisfaction` 1 without a switch, and 0 if `reason_model` attributes one to dissatisfaction."""
    name, masked_context = "session_satisfaction", get_masked_sessions(context)
    switch_labels = masked_context.searches["_switched"][get_unit_rows(masked_context, Unit.SESSION)].to_numpy()
    is_dissatisfied = (switch_labels == 1) & (reason_model.predict(context) >= reason_model.calibration.threshold)
    labels = np.select([is_dissatisfied, switch_labels == 0], [0, 1], np.nan)
    labels = mask_unsettled_labels(labels, context, get_task(name), log_end_us)
    examples = Examples(masked_context, get_task(name), labels)
    return TrainingDataset(name, name, examples, ("session", "markov", "query"), "weak")
