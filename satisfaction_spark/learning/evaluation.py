"""Builds a model's evaluation document and its MLflow metrics, which contain no personal data."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from satisfaction_spark.core.documents import Estimate, models
from satisfaction_spark.learning import measures
from satisfaction_spark.learning.datasets import TrainingDataset
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.extraction import evaluate_expressions
from satisfaction_spark.learning.model import BASELINE_ONLY, Model
from satisfaction_spark.learning.splits import Split, has_label_variation
from satisfaction_spark.learning.trainer import HeldOutPredictions

_SUSPECT_QUALITY = 0.98
_CURVE_POINTS = 60

type _Columns = dict[str, np.ndarray]


def evaluate_model(
    model: Model, held_out: HeldOutPredictions, dataset: TrainingDataset, split: Split
) -> models.Evaluation:
    labels, users, graded = held_out.y, held_out.users, held_out.graded
    scores, raw_scores = held_out.scores, held_out.raw_scores
    qualities = measures.bootstrap_quality(labels, [raw_scores, *held_out.baselines.values()], users, graded)
    examples, value, baselines = dataset.examples, held_out.compute_quality(raw_scores), {}
    for index, (name, baseline_scores) in enumerate(held_out.baselines.items(), 1):
        baselines[name] = models.BaselineEstimate(
            value=held_out.compute_quality(baseline_scores),
            interval=measures.compute_interval(qualities[:, index]),
            gain_interval=measures.compute_interval(qualities[:, 0] - qualities[:, index]),
            p_value=measures.run_permutation_test(labels, raw_scores, baseline_scores, users, graded),
        )
    if graded:
        other_measures = measures.compute_graded_metrics(labels, scores, users)
    else:
        other_measures = measures.compute_binary_metrics(labels, scores, held_out.predicted_labels, users)
        other_measures["balanced_accuracy"] = held_out.compute_quality(held_out.predicted_labels)
    dates = examples.keys["date"].filter(examples.has_label)
    bins = measures.build_calibration_bins(labels, scores)
    reason = dataset.name.removeprefix(f"{dataset.task}_reason_")
    stage_flags = _compute_columns(held_out, examples, examples.task.stages)
    stage_labels = {name: np.where(flags == 1, labels, np.nan) for name, flags in stage_flags.items()}
    evaluation = models.Evaluation(
        question=examples.task.question if dataset.name == dataset.task else f"Was the reason '{reason}'?",
        unit=examples.task.unit.value,
        measure="r2" if graded else "auc",
        value=value,
        interval=measures.compute_interval(qualities[:, 0]),
        baselines=baselines,
        published=f"baseline {model.baseline_name}" if model.size == BASELINE_ONLY else "model",
        suspect=bool(value > _SUSPECT_QUALITY),
        labels=int(examples.has_label.sum()),
        held_out=len(labels),
        held_out_users=len(np.unique(users)),
        mean_label=float(labels.mean()),
        dates=(str(dates.min()), str(dates.max())),
        threshold=model.calibration.threshold,
        importances=dict(list(model.get_importances().items())[:15]),
        calibration=models.CalibrationBins.model_validate(bins.to_dict(as_series=False)),
        stages=_evaluate_labels(held_out, stage_labels),
        days=_evaluate_days(held_out, examples) if split.name == "time" else [],
        other_labels=_evaluate_labels(held_out, _compute_columns(held_out, examples, examples.task.other_labels)),
        measures=other_measures,
        label_source=dataset.label_source,
        split="query" if examples.task.is_per_query else split.name,
        unmatched_labels=dataset.unmatched_count,
    )
    if graded:
        return evaluation
    first_baseline = next(iter(held_out.baselines.values()))
    curves = {"model": _build_curve(labels, raw_scores), "baseline": _build_curve(labels, first_baseline)}
    return evaluation.model_copy(update={"curves": curves})


def _evaluate_labels(held_out: HeldOutPredictions, label_sets: _Columns) -> dict[str, models.SubsetEstimate]:
    """Evaluate the held-out scores against each of `label_sets`. A NaN label excludes its unit."""
    estimates = {}
    for name, labels in label_sets.items():
        if has_label_variation(labels[rows := ~np.isnan(labels)]):
            scores, users = held_out.raw_scores[rows], held_out.users[rows]
            estimate = measures.estimate_quality(labels[rows], scores, users, held_out.graded)
            baseline = _score_best_baseline(held_out, labels, rows)
            estimates[name] = models.SubsetEstimate(**estimate.to_dict(), baseline=baseline)
    return estimates


def _evaluate_days(held_out: HeldOutPredictions, examples: Examples) -> list[models.DailyQuality]:
    """Return the quality on each test date, to show how it changes with the model's age."""
    days, labels = examples.keys["date"].to_numpy()[held_out.rows], held_out.y
    return [
        models.DailyQuality(
            date=str(day),
            value=measures.compute_quality(labels[rows], held_out.raw_scores[rows], held_out.graded),
            baseline=_score_best_baseline(held_out, labels, rows),
        )
        for day in np.unique(days)
        if has_label_variation(labels[rows := days == day])
    ]


def _compute_columns(held_out: HeldOutPredictions, examples: Examples, expressions: Mapping[str, pl.Expr]) -> _Columns:
    if not expressions:
        return {}
    columns = evaluate_expressions(examples.context, examples.task.unit, dict(expressions))[held_out.rows]
    return {column.name: column.to_numpy() for column in columns}


def _score_best_baseline(held_out: HeldOutPredictions, labels: np.ndarray, rows: np.ndarray) -> float:
    baselines = held_out.baselines.values()
    return max(measures.compute_quality(labels[rows], scores[rows], held_out.graded) for scores in baselines)


def _build_curve(labels: np.ndarray, scores: np.ndarray) -> models.Curve:
    """Return the points of the ROC and precision-recall curves, in descending order of threshold."""
    counts = pl.DataFrame({"label": labels, "score": scores}).group_by("score").agg(pl.col("label").sum(), pl.len())
    true_positives, predicted_positives = pl.col("label").cum_sum(), pl.col("len").cum_sum()
    points = counts.sort("score", descending=True).select(
        recall=true_positives / labels.sum(),
        false_alarms=(predicted_positives - true_positives) / (len(labels) - labels.sum()),
        precision=true_positives / predicted_positives,
    )
    indices = np.unique(np.linspace(0, len(points) - 1, _CURVE_POINTS).astype(int))
    return models.Curve.model_validate(points[indices].select(pl.all().round(4)).to_dict(as_series=False))


def build_mlflow_metrics(evaluation: models.Evaluation) -> dict[str, float | None]:
    """Flatten `evaluation` to metric names that are the same for every task, so that runs are comparable."""
    measure = evaluation.measure
    metrics = _flatten_estimate(measure, evaluation) | dict(evaluation.measures)
    for index, (name, baseline) in enumerate(evaluation.baselines.items()):
        prefix, (low, high) = f"{name}_" if index else "baseline_", baseline.gain_interval
        metrics |= _flatten_estimate(prefix + measure, baseline)
        metrics |= {f"{prefix}p_value": baseline.p_value, f"{prefix}gain_low": low, f"{prefix}gain_high": high}
    for name, estimate in (evaluation.stages | evaluation.other_labels | evaluation.feature_sets).items():
        metrics |= _flatten_estimate(f"{measure}_{name}", estimate)
    metrics |= {f"{measure}_without_{name}": ablation.value for name, ablation in evaluation.ablation.items()}
    return metrics | evaluation.model_dump(include={"labels", "held_out", "held_out_users", "mean_label"})


def _flatten_estimate(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.interval[0], f"{name}_high": estimate.interval[1]}
