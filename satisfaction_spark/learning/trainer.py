"""Trains any task: fits each fold, selects an ensemble config, calibrates, and compares with the baselines."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from pyspark.sql import SparkSession
from threadpoolctl import threadpool_limits

from satisfaction_spark.core.settings import TrainingSettings
from satisfaction_spark.learning import encoders
from satisfaction_spark.learning.boosting import fit_trees
from satisfaction_spark.learning.calibration import fit_calibration
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.extraction import compute_features
from satisfaction_spark.learning.leaf_refitting import refit_leaves
from satisfaction_spark.learning.linear import LinearModel
from satisfaction_spark.learning.measures import compute_quality
from satisfaction_spark.learning.model import (
    BASELINE_ONLY,
    Ensemble,
    EnsembleConfig,
    Model,
    build_baseline_signals,
    build_features,
)
from satisfaction_spark.learning.splits import Split

type Baselines = dict[str, tuple[LinearModel, np.ndarray]]  # By name: the fitted model, and its raw score per unit.

_INNER_FOLDS = 5
# The weights of the trees, the linear model and the baseline.
_BLEND_WEIGHTS = [(0.25, 0.75, 0.0), (0.25, 0.25, 0.5), (0.6, 0.4, 0.0), (1.0, 0.0, 0.0)]
_NOISE_SCALE = 0.15  # Divided by sqrt(minority count): about one standard error between two configs.
_MAJORITY_ROWS, _MAJORITY_RATIO = 20_000, 15  # Majority rows beyond both limits add almost no information.
_CONCURRENT_TASKS = 2  # Each holds its feature matrix in the driver's memory.
_CONCURRENT_FITS = 3  # A small fit mostly waits for Spark's scheduler.
_MAX_REGRESSOR_TREES = 12  # A regressor has few features, and each level of each tree costs a Spark job.
_FEATURE_CACHE_LOCK = threading.Lock()


@dataclass(frozen=True)
class HeldOutPredictions:
    """Predictions for the units in `rows`, each made without its label."""

    rows: np.ndarray
    y: np.ndarray
    users: np.ndarray
    scores: np.ndarray
    # The input of quality metrics. For a binary label, the uncalibrated margins: they rank each fold like `scores`,
    # without the calibration offsets between folds that would lower a pooled AUC.
    raw_scores: np.ndarray
    predicted_labels: np.ndarray
    baselines: dict[str, np.ndarray]
    graded: bool

    def compute_quality(self, values: np.ndarray) -> float:
        return compute_quality(self.y, values, self.graded)


@contextmanager
def open_training_pool() -> Iterator[ThreadPoolExecutor]:
    """Yield a pool for whole tasks, so that one computes on the driver while Spark fits the trees of another.

    BLAS is limited to one thread, because its idle threads busy-wait on the cores that the other fits need.
    """
    pool = ThreadPoolExecutor(_CONCURRENT_TASKS)
    with threadpool_limits(1, user_api="blas"):
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def _list_configs(tree_count: int) -> list[EnsembleConfig]:
    """Return the candidates, lowest variance first. One fit serves all, since each uses a prefix of the trees."""
    counts = sorted({max(1, tree_count // divisor) for divisor in (1, 2, 4)}, reverse=True)
    return [EnsembleConfig(count, weights) for weights in _BLEND_WEIGHTS for count in counts]


def train_model(
    spark: SparkSession, name: str, examples: Examples, families: Sequence[str], split: Split
) -> tuple[Model, HeldOutPredictions]:
    """Return the model to publish, or the best baseline if that is no worse, and the held-out predictions."""
    context, labels, graded = examples.context, examples.y, examples.is_graded
    stateless_families = [family for family in families if family not in encoders.list_encoders()]
    with _FEATURE_CACHE_LOCK:  # Fill the cache that all folds and concurrent tasks share.
        compute_features(context, examples.task.unit, stateless_families)
    subsets = [examples.restrict_to(fold.train_mask) for fold in split.folds] + [examples] * split.refit
    with ThreadPoolExecutor(_CONCURRENT_FITS) as pool:
        fits = pool.map(lambda subset: fit_model(spark, name, subset, families, graded), subsets)
        models, fitted_baselines = zip(*fits, strict=True)
    configs = _list_configs(max(len(model.trees.trees) for model in models))
    margins = np.zeros((len(configs), len(labels)))
    baselines = {baseline.name: np.zeros(len(labels)) for baseline in examples.task.baselines}
    for fold, model, fold_baselines in zip(split.folds, models, fitted_baselines, strict=False):
        margins[:, fold.predict_mask] = model.predict_margins(context, configs, np.flatnonzero(fold.predict_mask))
        for baseline_name, (_, values) in fold_baselines.items():
            baselines[baseline_name][fold.predict_mask] = values[fold.predict_mask]
    held_out = _predict_held_out(examples, split, margins, baselines)
    best_baseline = max(baselines, key=lambda key: held_out.compute_quality(held_out.baselines[key]))
    model, validation = models[-1], np.any([fold.validation_mask for fold in split.folds], axis=0)
    min_quality = max(held_out.compute_quality(held_out.baselines[best_baseline]), 0.0 if graded else 0.5)
    if held_out.compute_quality(held_out.raw_scores) > min_quality:
        best_index = _select_config(margins[:, validation], labels[validation], graded)
        model, best_margins = replace(model, size=configs[best_index]), margins[best_index, validation]
    else:
        model = replace(model, baseline_name=best_baseline, baseline=fitted_baselines[-1][best_baseline][0])
        best_margins = model.predict_margins(context, [BASELINE_ONLY], np.flatnonzero(validation))[0]
    trees = replace(model.trees, trees=model.trees.trees[: model.size.trees])
    calibration = fit_calibration(best_margins, labels[validation], graded)
    seen_until_us = int(examples.keys["timestamp"].dt.epoch("us").to_numpy()[validation].max())
    return replace(model, trees=trees, calibration=calibration, seen_until_us=seen_until_us), held_out


def _predict_held_out(
    examples: Examples, split: Split, margins: np.ndarray, baselines: dict[str, np.ndarray]
) -> HeldOutPredictions:
    """Predict each fold's test units with the config and calibration selected on its validation units."""
    labels, graded = examples.y, examples.is_graded
    test_margins, scores, predictions = np.zeros(len(labels)), np.zeros(len(labels)), np.zeros(len(labels), bool)
    for fold in split.folds:
        validation, test = fold.validation_mask, fold.test_mask
        best_margins = margins[_select_config(margins[:, validation], labels[validation], graded)]
        calibration = fit_calibration(best_margins[validation], labels[validation], graded)
        test_margins[test], scores[test] = best_margins[test], calibration.compute_scores(best_margins[test])
        predictions[test] = scores[test] >= calibration.threshold
    rows = np.flatnonzero(np.any([fold.test_mask for fold in split.folds], axis=0))
    users, raw_scores = examples.map_to_units(examples.user_indices)[rows], (scores if graded else test_margins)[rows]
    baselines = {name: values[rows] for name, values in baselines.items()}
    return HeldOutPredictions(rows, labels[rows], users, scores[rows], raw_scores, predictions[rows], baselines, graded)


def _select_config(margins: np.ndarray, labels: np.ndarray, graded: bool) -> int:
    """Return the index of the first config within noise of the best. With few labels, the maximum overfits."""
    scores = (fit_calibration(row, labels, graded).compute_scores(row) if graded else row for row in margins)
    qualities = np.array([compute_quality(labels, config_scores, graded) for config_scores in scores])
    minority_count = len(labels) / 2 if graded else min(labels.sum(), len(labels) - labels.sum())
    return int(np.argmax(qualities >= qualities.max() - _NOISE_SCALE / max(minority_count, 1) ** 0.5))


def fit_model(
    spark: SparkSession, name: str, examples: Examples, families: Sequence[str], graded: bool
) -> tuple[Model, Baselines]:
    """Return an untruncated, uncalibrated model and its baselines, fitted on the visible labels."""
    context, baseline_encoders = examples.context, [spec.encoder for spec in examples.task.baselines if spec.encoder]
    (linear, trees), states, rows = fit_families(spark, examples, families, graded, context.settings.training)
    for family in baseline_encoders:
        if family not in states:
            states[family] = encoders.get_encoder(family).fit(_split_periods(examples)[0])
    baselines = _fit_baselines(examples, states, graded)
    best_name = max(baselines, key=lambda key: compute_quality(examples.y[rows], baselines[key][1][rows], graded))
    model = Model(name, list(families), states, linear, trees, best_name, baselines[best_name][0], BASELINE_ONLY)
    return replace(model, hides_switches="_switched" in context.searches, requires_shared_history=True), baselines


def fit_families(
    spark: SparkSession, examples: Examples, families: Sequence[str], graded: bool, settings: TrainingSettings
) -> tuple[Ensemble, dict[str, object], np.ndarray]:
    """Return the ensemble for `families`, the states of their encoders, and the indices of the units in the fit."""
    context, task = examples.context, examples.task
    encoder_names = [family for family in families if family in encoders.list_encoders()]
    encoder_examples, model_examples = _split_periods(examples)
    sample = _downsample_rows(model_examples.y, graded, settings)
    is_capped = not graded and len(sample) == settings.max_fit_rows
    rows = np.flatnonzero(model_examples.has_label) if is_capped else sample
    states = {family: encoders.get_encoder(family).fit(encoder_examples) for family in encoder_names}
    label_encoders = [family for family in encoder_names if encoders.get_encoder(family).uses_labels]
    cross_fit = [] if task.statistics_share else label_encoders
    features = build_features(context, task, [family for family in families if family not in cross_fit], states)[rows]
    columns = [column for family in cross_fit for column in encode_out_of_fold(family, examples, rows)]
    labels, sample_mask = examples.y[rows], np.isin(rows, sample) if is_capped else None
    return fit_ensemble(spark, features.hstack(columns), labels, graded, settings, sample_mask), states, rows


def fit_ensemble(
    spark: SparkSession,
    features: pl.DataFrame,
    labels: np.ndarray,
    graded: bool,
    settings: TrainingSettings,
    mask: np.ndarray | None,
) -> Ensemble:
    """Fit on every row, or on the rows in `mask` and then refit the leaves on every row."""
    is_sampled = np.ones(len(labels), bool) if mask is None else mask
    linear = LinearModel.fit(features.filter(is_sampled), labels[is_sampled], graded)
    matrix = linear.design.transform(features)
    trees = fit_trees(spark, matrix[is_sampled], labels[is_sampled], graded, settings)
    return Ensemble(linear, trees if mask is None else refit_leaves(trees, matrix, labels))


def fit_regressor(
    spark: SparkSession, features: pl.DataFrame, labels: np.ndarray, settings: TrainingSettings
) -> Ensemble:
    settings = settings.model_copy(update={"max_trees": min(settings.max_trees, _MAX_REGRESSOR_TREES)})
    return fit_ensemble(spark, features, labels, True, settings, None)


def _split_periods(examples: Examples) -> tuple[Examples, Examples]:
    """Return the examples for the encoders and for the model: disjoint periods if `statistics_share` is set."""
    if not examples.task.statistics_share:
        return examples, examples
    start_us = examples.context.searches["session_start"].dt.epoch("us").to_numpy()
    cutoff_us = np.quantile(examples.map_to_units(start_us)[examples.has_label], examples.task.statistics_share)
    is_early = start_us < cutoff_us
    return examples.restrict_to(is_early), examples.restrict_to(~is_early)


def _downsample_rows(labels: np.ndarray, graded: bool, settings: TrainingSettings) -> np.ndarray:
    """Return at most `max_fit_rows` indices of labelled rows. The minority class may fill up to half of the limit."""
    rng, indices = np.random.default_rng(settings.seed), np.flatnonzero(~np.isnan(labels))
    classes = [indices] if graded else sorted((indices[labels[indices] == label] for label in (0, 1)), key=len)
    sampled_rows: list[int] = []
    for index, rows in enumerate(classes):
        quota = (settings.max_fit_rows - len(sampled_rows)) // (len(classes) - index)
        limit = min(quota, max(_MAJORITY_ROWS, _MAJORITY_RATIO * len(classes[0])))
        sampled_rows += rng.permutation(rows)[:limit].tolist()
    return np.sort(sampled_rows)


def encode_out_of_fold(family: str, examples: Examples, rows: np.ndarray) -> pl.DataFrame:
    """Return the features of encoder `family` for `rows`, each from a fit that excludes the row's user."""
    search_folds = examples.assign_folds(_INNER_FOLDS, examples.context.settings.training.seed + 1)
    row_folds, parts = examples.map_to_units(search_folds)[rows], []
    for fold in np.unique(row_folds):
        state = encoders.get_encoder(family).fit(examples.restrict_to(search_folds != fold))
        values = encoders.apply_encoder(family, state, examples.context, examples.task)
        fold_rows = rows[row_folds == fold]
        parts.append(pl.DataFrame([pl.Series("row", fold_rows), *(column[fold_rows] for column in values)]))
    return pl.concat(parts, how="diagonal").sort("row").drop("row")


def _fit_baselines(examples: Examples, states: Mapping[str, object], graded: bool) -> Baselines:
    results, rows = {}, np.flatnonzero(examples.has_label)
    for baseline in examples.task.baselines:
        signals = build_baseline_signals(examples.context, examples.task, baseline, states)
        linear = LinearModel.fit(signals[rows], examples.y[rows], graded, is_baseline=True)
        # Evaluate a single signal unfitted where possible: refitting it on each fold would only add noise.
        is_single = not graded and signals.width == 1 and not signals[rows].to_series().has_nulls()
        if is_single and compute_quality(examples.y[rows], signals[rows].to_series().to_numpy(), graded) >= 0.45:
            results[baseline.name] = linear, signals.to_series().fill_null(strategy="mean").to_numpy().astype(float)
        else:
            results[baseline.name] = linear, linear.predict(signals)
    return results
