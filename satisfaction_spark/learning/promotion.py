"""Decides whether a newly trained model replaces the champion."""

from collections.abc import Mapping

from satisfaction_spark.learning.measures import compute_quality
from satisfaction_spark.learning.model import BASELINE_ONLY, Model
from satisfaction_spark.learning.splits import MIN_LABELS, has_label_variation
from satisfaction_spark.learning.training import TrainingResult


def should_promote_model(result: TrainingResult, champion: Model, tags: Mapping[str, str]) -> bool:
    """Compare both models on the held-out units of `result`: if possible, only those later than the champion's data.

    Otherwise the champion may have trained on those units, which biases the comparison in its favour. The new model is
    then also promoted if it matches the champion's original held-out quality, `tags["held_out"]`.
    """
    held_out, dataset, model = result.held_out, result.dataset, result.model
    if tags["label_source"] != dataset.label_source or bool(champion.calibration.limits) != held_out.graded:
        return dataset.label_source != "weak"  # The metrics are not comparable, and weak labels have lowest priority.
    new_scores = held_out.baselines[model.baseline_name] if model.size == BASELINE_ONLY else held_out.raw_scores
    champion_scores = champion.predict(dataset.examples.context)[held_out.rows]
    is_unseen = dataset.examples.keys["timestamp"].dt.epoch("us").to_numpy()[held_out.rows] > champion.seen_until_us
    if is_unseen.sum() >= MIN_LABELS and has_label_variation(labels := held_out.y[is_unseen]):
        champion_quality = compute_quality(labels, champion_scores[is_unseen], held_out.graded)
        return compute_quality(labels, new_scores[is_unseen], held_out.graded) >= champion_quality - 1e-9
    champion_quality = min(held_out.compute_quality(champion_scores), float(tags["held_out"]))
    return held_out.compute_quality(new_scores) >= champion_quality - 1e-9
