"""Trains and evaluates the tasks of a plan, each on a sample in the driver's memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from satisfaction_spark.core.documents.models import Evaluation
from satisfaction_spark.core.settings import DEFAULT_SETTINGS, Settings
from satisfaction_spark.learning import ablations, trainer
from satisfaction_spark.learning.action_patterns import find_frequent_patterns
from satisfaction_spark.learning.datasets import TrainingDataset
from satisfaction_spark.learning.evaluation import evaluate_model
from satisfaction_spark.learning.model import Model
from satisfaction_spark.learning.search_context import SearchContext
from satisfaction_spark.learning.splits import Split
from satisfaction_spark.learning.training_plan import plan_training
from satisfaction_spark.spark.session import open_persist_scope


@dataclass(frozen=True)
class TrainingResult:
    dataset: TrainingDataset
    model: Model
    held_out: trainer.HeldOutPredictions
    evaluation_document: Evaluation

    @property
    def evaluation(self) -> dict[str, Any]:
        """`evaluation_document` as a dictionary, for callers of the public `train`."""
        return self.evaluation_document.to_dict()


def train_and_evaluate(
    spark: SparkSession, dataset: TrainingDataset, split: Split, ablation: bool = False
) -> TrainingResult:
    examples = dataset.examples
    model, held_out = trainer.train_model(spark, dataset.task, examples, dataset.families, split)
    evaluation = evaluate_model(model, held_out, dataset, split)
    optional_fields: dict[str, object] = {}
    if dataset.name in ("query_satisfaction", "session_satisfaction") and dataset.label_source == "file":
        optional_fields["patterns"] = find_frequent_patterns(examples)
    if examples.task.compared_families:
        optional_fields["combinations"] = ablations.evaluate_combinations(spark, dataset, split)
        optional_fields["coefficients"] = ablations.get_top_coefficients(model, examples.y)
    if examples.task.feature_sets:
        optional_fields["feature_sets"] = ablations.evaluate_feature_sets(spark, dataset, split)
    if ablation:
        optional_fields["ablation"] = ablations.run_ablation(spark, dataset, split, held_out)
    return TrainingResult(dataset, model, held_out, evaluation.model_copy(update=optional_fields))


def train(
    searches: DataFrame,
    labels: DataFrame | None = None,
    tasks: Sequence[str] | None = None,
    settings: Settings = DEFAULT_SETTINGS,
    ablation: bool = False,
) -> tuple[dict[str, TrainingResult], dict[str, str]]:
    """Return the result of each trained task, and the reason for each skipped task. Nothing is logged to MLflow."""
    with open_persist_scope() as persist:
        plan = plan_training(SearchContext.from_dataframes(searches, labels, settings, persist), tasks)
        results = [train_and_evaluate(searches.sparkSession, *pair, ablation) for pair in plan.datasets]
        return {result.dataset.name: result for result in results}, plan.skipped
