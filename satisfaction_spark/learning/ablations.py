"""Retrains and evaluates a task with alternative sets of feature families."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
from pyspark.sql import SparkSession

from satisfaction_spark.core.documents import Estimate
from satisfaction_spark.core.documents.models import Ablation, FamilyCombination, RegressionEstimate
from satisfaction_spark.learning import measures, trainer
from satisfaction_spark.learning.calibration import fit_calibration
from satisfaction_spark.learning.datasets import TrainingDataset
from satisfaction_spark.learning.model import EnsembleConfig, Model, build_features
from satisfaction_spark.learning.splits import Split

_MAX_FEATURE_SET_TREES = 12  # These models are only evaluated, and each level of each tree costs a Spark job.


def run_ablation(
    spark: SparkSession, dataset: TrainingDataset, split: Split, reference: trainer.HeldOutPredictions
) -> dict[str, Ablation]:
    """Return the quality without each family, and a paired interval for the loss relative to `reference`."""
    ablations = {}
    for family in dataset.families:
        families = [name for name in dataset.families if name != family]
        _, variant = trainer.train_model(spark, dataset.task, dataset.examples, families, split)
        score_arrays = [reference.raw_scores, variant.raw_scores]
        qualities = measures.bootstrap_quality(reference.y, score_arrays, reference.users, reference.graded)
        loss_interval = measures.compute_interval(qualities[:, 0] - qualities[:, 1])
        ablations[family] = Ablation(value=variant.compute_quality(variant.raw_scores), loss_interval=loss_interval)
    return ablations


def evaluate_feature_sets(spark: SparkSession, dataset: TrainingDataset, split: Split) -> dict[str, Estimate]:
    """Return the quality of each of the task's `feature_sets`. The baseline is excluded: it may use other signals."""
    examples, fold = dataset.examples, split.folds[0]
    settings = examples.context.settings.training
    settings = settings.model_copy(update={"max_trees": min(settings.max_trees, _MAX_FEATURE_SET_TREES)})
    rows = np.flatnonzero(fold.test_mask)

    def evaluate_families(families: Sequence[str]) -> Estimate:
        train_examples = examples.restrict_to(fold.train_mask)
        ensemble, states, _ = trainer.fit_families(spark, train_examples, families, examples.is_graded, settings)
        margins = ensemble.predict(build_features(examples.context, examples.task, families, states)[rows])
        users = examples.map_to_units(examples.user_indices)[rows]
        return measures.estimate_quality(examples.y[rows], margins, users, examples.is_graded)

    feature_sets = examples.task.feature_sets
    with ThreadPoolExecutor(len(feature_sets)) as pool:
        return dict(zip(feature_sets, pool.map(evaluate_families, feature_sets.values()), strict=True))


def evaluate_combinations(spark: SparkSession, dataset: TrainingDataset, split: Split) -> list[FamilyCombination]:
    """Evaluate the linear model and the trees separately, with each subset of the task's `compared_families`."""
    examples, fold = dataset.examples, split.folds[0]
    candidates = [family for family in examples.task.compared_families if family in dataset.families]
    max_trees = examples.context.settings.training.max_trees
    configs = {"linear": EnsembleConfig(0, (0, 1, 0)), "trees": EnsembleConfig(max_trees, (1, 0, 0))}
    labels, graded = examples.y[fold.test_mask], examples.is_graded
    users = examples.map_to_units(examples.user_indices)[fold.test_mask]
    results = []
    for subset in (names for count in range(len(candidates) + 1) for names in combinations(candidates, count)):
        families = [family for family in dataset.families if family in subset or family not in candidates]
        model, _ = trainer.fit_model(spark, dataset.task, examples.restrict_to(fold.train_mask), families, graded)
        estimates = {}
        for name, margins in zip(configs, model.predict_margins(examples.context, list(configs.values())), strict=True):
            scores = margins[fold.test_mask]
            if not split.refit:  # Only a time split has validation units that are excluded from the fit.
                calibration = fit_calibration(margins[fold.validation_mask], examples.y[fold.validation_mask], graded)
                scores = calibration.compute_scores(scores)
            estimate = measures.estimate_quality(labels, scores, users, graded)
            rmse = np.sqrt(np.mean((labels - scores) ** 2))
            estimates[name] = RegressionEstimate(**estimate.to_dict(), rmse=float(rmse))
        results.append(FamilyCombination(added=list(subset), **estimates))
    return results


def get_top_coefficients(model: Model, labels: np.ndarray) -> dict[str, float]:
    """Return the ten largest coefficients, in label standard deviations per log-scaled feature standard deviation."""
    betas = zip(model.linear.design.names, np.array(model.linear.coefficients) / np.nanstd(labels), strict=True)
    return {name: float(beta) for name, beta in sorted(betas, key=lambda pair: -abs(pair[1]))[:10]}
