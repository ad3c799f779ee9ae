"""Evaluates the trainer on users' ratings with nested cross-validation over five folds of users.

For each fold, the trainer runs on the other users' labels only, including its inner cross-validation and its selection
between model and baseline. The published model then scores the fold.

Usage: ratings.py STUDY TASK[,TASK] [--without FAMILY] [--seed N], where STUDY holds events.csv[.gz] and labels.csv
"""

import argparse

import numpy as np

from satisfaction_spark.core.settings import DEFAULT_SETTINGS
from satisfaction_spark.ingest.events import read_log
from satisfaction_spark.ingest.label_files import read_labels
from satisfaction_spark.ingest.log_profile import profile_log
from satisfaction_spark.learning import datasets, measures, splits, trainer
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.model import BASELINE_ONLY, build_baseline_signals
from satisfaction_spark.sessions.sessionizer import sessionize_log
from satisfaction_spark.spark.arrow import collect_frame
from satisfaction_spark.spark.session import get_spark, open_persist_scope

FOLD_COUNT = 5


def load_study(spark, study):
    with open_persist_scope() as persist:
        log = read_log(spark, [f"{study}/events.*"], DEFAULT_SETTINGS, persist)
        result = sessionize_log(log, profile_log(log, persist), lambda transform: transform.build_tables(persist))
        labels = collect_frame(read_labels(spark, f"{study}/labels.csv", DEFAULT_SETTINGS, persist))
        return FeatureContext(collect_frame(result.searches), DEFAULT_SETTINGS), labels.sort("line").drop("line")


def cross_validate(spark, dataset, families, seed):
    examples = dataset.examples
    fold_ids, scores, fallback_count = examples.assign_folds(FOLD_COUNT, seed), np.zeros(len(examples.y)), 0
    for index in range(FOLD_COUNT):
        training, mask = examples.restrict_to(fold_ids != index), examples.map_to_units(fold_ids == index)
        model, _ = trainer.train_model(spark, dataset.task, training, families, splits.split_by_user(training))
        scores[mask] = model.predict(examples.context)[mask]
        fallback_count += model.size == BASELINE_ONLY
    rows = examples.has_label
    labels, model_scores = examples.y[rows], scores[rows]
    users = examples.map_to_units(examples.user_indices)[rows]
    fold_masks = [examples.map_to_units(fold_ids)[rows] == index for index in range(FOLD_COUNT)]

    def format_auc(values):
        estimate = measures.estimate_quality(labels, values, users, False)
        low, high = estimate.interval
        fold_auc = np.nanmean([measures.compute_quality(labels[mask], values[mask], False) for mask in fold_masks])
        return f"AUC {estimate.value:.3f} ({low:.3f} to {high:.3f}), within folds {fold_auc:.3f}"

    summary = f"{format_auc(model_scores)}; a baseline was published in {fallback_count} folds"
    print(f"{dataset.name}, {len(labels)} labels: {summary}")
    for baseline in examples.task.baselines:
        signal = build_baseline_signals(examples.context, examples.task, baseline, {}).to_series()
        baseline_scores = signal.fill_null(strategy="mean").to_numpy()[rows]
        resampled = measures.bootstrap_quality(labels, [model_scores, baseline_scores], users, False)
        low, high = measures.compute_interval(resampled[:, 0] - resampled[:, 1])
        p_value = measures.run_permutation_test(labels, model_scores, baseline_scores, users, False)
        difference = f"lead {low:+.3f} to {high:+.3f}, p = {p_value:.3f}"
        print(f"  {baseline.name}: {format_auc(baseline_scores)}; {difference}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("tasks")
    parser.add_argument("--without", action="append", default=[])
    parser.add_argument("--seed", type=int, default=2024)
    arguments, spark = parser.parse_args(), get_spark()
    context, labels = load_study(spark, arguments.study)
    for name in arguments.tasks.split(","):
        dataset = datasets.build_file_datasets(name, context, labels)[0]
        families = [family for family in dataset.families if family not in arguments.without]
        cross_validate(spark, dataset, families, arguments.seed)


if __name__ == "__main__":
    main()
