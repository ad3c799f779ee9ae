"""Times the trainer on `search_failure` against other learners on the same features. Usage: fit.py [USERS] [SEED]

The trainer is timed from the stateless features to a selected, calibrated and tested model. Each other learner is timed
for one fit on the training and validation rows. All are tested on the same latest rows. The log is simulated.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import polars as pl
from pyspark.ml.classification import GBTClassifier
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.sql import DataFrame, SparkSession
from xgboost.spark import SparkXGBClassifier

import satisfaction_spark as satisfaction
from satisfaction_spark.learning import encoders, measures, trainer
from satisfaction_spark.learning.features.extraction import compute_features
from satisfaction_spark.learning.model import build_features
from satisfaction_spark.learning.search_context import SearchContext
from satisfaction_spark.learning.training_plan import plan_training
from satisfaction_spark.spark.arrow import collect_frame, distribute_frame
from satisfaction_spark.spark.session import get_spark, open_persist_scope


def time_call[T](function: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    return function(), time.perf_counter() - started


def build_vector_frame(spark: SparkSession, matrix: np.ndarray, labels: np.ndarray) -> DataFrame:
    features = pl.Series(np.ascontiguousarray(matrix)).arr.to_list()
    rows = pl.DataFrame({"features": features, "label": labels}).with_row_index("row").cast({"row": pl.Int64})
    frame = distribute_frame(spark, rows).select("row", "label", array_to_vector("features").alias("features"))
    return frame.repartition(spark.sparkContext.defaultParallelism).localCheckpoint()


def main(user_count: int = 120_000, seed: int = 0) -> None:
    spark, settings = get_spark(), satisfaction.Settings(training={"max_searches": 10**7})
    searches = satisfaction.sessionize(satisfaction.simulate(spark, user_count, seed=seed)["events"]).searches
    with open_persist_scope() as persist:
        dataset, split = plan_training(SearchContext(searches, settings, persist), ["search_failure"]).datasets[0]
    examples = dataset.examples
    context, task, fold = examples.context, examples.task, split.folds[0]
    compute_features(context, task.unit, [name for name in dataset.families if name not in encoders.list_encoders()])
    (model, held_out), trainer_s = time_call(
        lambda: trainer.train_model(spark, dataset.task, examples, dataset.families, split)
    )

    matrix = model.linear.design.transform(build_features(context, task, model.families, model.states))
    fit_rows = np.flatnonzero(examples.has_label & (examples.map_to_units(fold.train_mask) | fold.validation_mask))
    training, test = (build_vector_frame(spark, matrix[rows], examples.y[rows]) for rows in (fit_rows, held_out.rows))
    print(f"Simulated: {len(fit_rows):,} rows to fit on, {len(held_out.rows):,} to test on, {matrix.shape[1]} features")
    print(f"{'trainer':16} {trainer_s:6.1f} s   AUC {held_out.compute_quality(held_out.raw_scores):.4f}")
    learners = {
        "GBT, 100 trees": GBTClassifier(maxIter=100, seed=0),
        "xgboost.spark": SparkXGBClassifier(num_workers=spark.sparkContext.defaultParallelism),
    }
    for name, learner in learners.items():
        fitted, seconds = time_call(lambda learner=learner: learner.fit(training))
        scored = collect_frame(fitted.transform(test).select("row", vector_to_array("probability")[1].alias("score")))
        scores = scored.sort("row")["score"].to_numpy()
        qualities = measures.bootstrap_quality(held_out.y, [held_out.raw_scores, scores], held_out.users, graded=False)
        low, high = measures.compute_interval(qualities[:, 0] - qualities[:, 1])
        print(
            f"{name:16} {seconds:6.1f} s   AUC {held_out.compute_quality(scores):.4f}   "
            f"the trainer is {seconds / trainer_s:.1f} times as fast, and leads by {low:+.4f} to {high:+.4f}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
