"""Fits MLlib's gradient-boosted trees, and exports them so that scoring needs neither Spark nor Java.

Trees are parsed from `toDebugString` because PySpark exposes no nodes, and `save` writes them from the executors, to
storage that the driver must share.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from pyspark.ml.classification import GBTClassifier
from pyspark.ml.functions import array_to_vector
from pyspark.ml.regression import GBTRegressor
from pyspark.sql import SparkSession

from satisfaction_spark.core.settings import TrainingSettings
from satisfaction_spark.learning.model import BoostedTrees, Node
from satisfaction_spark.spark.arrow import distribute_frame
from satisfaction_spark.spark.session import activate_session, get_core_count

_ROWS_PER_TASK = 25_000


@dataclass(frozen=True)
class TreeHyperparameters:
    max_depth: int
    learning_rate: float
    min_leaf_rows: int
    feature_share: float
    tree_share: float = 1.0  # Of `training.max_trees`.


def _select_hyperparameters(row_count: int) -> TreeHyperparameters:
    """Prefer few trees and a high learning rate, because MLlib runs one Spark job per level of each tree."""
    if row_count < 3_000:
        return TreeHyperparameters(2, 0.24, max(5, row_count // 50), 0.3, tree_share=0.5)
    if row_count < 30_000:
        return TreeHyperparameters(3, 0.25, 30, 0.5)
    return TreeHyperparameters(5, 0.35, 100, 0.5) if row_count < 150_000 else TreeHyperparameters(5, 0.2, 500, 0.6)


def fit_trees(
    spark: SparkSession, matrix: np.ndarray, labels: np.ndarray, graded: bool, settings: TrainingSettings
) -> BoostedTrees:
    parameters, offset = _select_hyperparameters(len(labels)), float(labels.mean()) if graded else 0.0
    if not matrix.shape[1] or np.ptp(labels) == 0:
        return BoostedTrees([], offset, [0.0] * matrix.shape[1])
    weights = np.ones(len(labels)) if graded else np.where(labels == 1, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))
    features = pl.Series(np.ascontiguousarray(matrix)).arr.to_list()
    rows = distribute_frame(spark, pl.DataFrame({"features": features, "label": labels - offset, "weight": weights}))
    partition_count = min(max(1, len(labels) // _ROWS_PER_TASK), get_core_count(spark))
    rows = rows.select(array_to_vector(rows["features"]).alias("features"), "label", "weight")
    # Truncate the lineage, or every job of the fit would serialize the source rows into its tasks again.
    rows = rows.repartition(partition_count).localCheckpoint()
    activate_session(spark)
    estimator_class: Any = GBTRegressor if graded else GBTClassifier
    spark_model = estimator_class(
        maxIter=math.ceil(settings.max_trees * parameters.tree_share),
        maxDepth=parameters.max_depth,
        # MLlib's squared loss has twice the usual gradient.
        stepSize=parameters.learning_rate / 2 if graded else parameters.learning_rate,
        minInstancesPerNode=parameters.min_leaf_rows,
        featureSubsetStrategy=str(parameters.feature_share),
        weightCol="weight",
        seed=settings.seed,
    ).fit(rows)
    # The log-odds of MLlib's classifier are twice the sum of the trees.
    trees = list(parse_trees(spark_model.toDebugString, 1 if graded else 2))
    return BoostedTrees(trees, offset, spark_model.featureImportances.toArray().tolist())


def parse_trees(description: str, scale: float) -> Iterator[Node]:
    """Yield each tree with its leaves multiplied by `scale`. MLlib prints in prefix order, at full precision."""
    for weight, body in re.findall(r"Tree \d+ \(weight (\S+)\):\n((?:\s+(?:If|Else|Predict).*\n?)+)", description):
        lines = re.findall(r"If \(feature (\d+) <= (\S+)\)|Predict: (\S+)", body)
        yield _parse_node(iter(lines), scale * float(weight))


def _parse_node(lines: Iterator[tuple[str, str, str]], weight: float) -> Node:
    feature, threshold, value = next(lines)
    if value:
        return weight * float(value)
    return [int(feature), float(threshold), _parse_node(lines, weight), _parse_node(lines, weight)]
