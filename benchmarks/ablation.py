"""Cross-validates each task without each of its default families, and with each other family that it could use.

Usage: ablation.py STUDY TASK[,TASK]
"""

import sys

import numpy as np
from ratings import load_study

from satisfaction_spark.learning import datasets, measures, trainer
from satisfaction_spark.spark.session import get_spark

NOT_ABLATED = ("cursor", "sensors", "results", "attributes")
ADDITIONS = [["habits", "personal", "cohorts"], ["so_far", "earlier", "reformulation"]]


def predict_held_out(spark, dataset, families):
    return trainer.train_model(spark, dataset.task, dataset.examples, families, dataset.build_split())[1]


def main(study, tasks):
    spark = get_spark()
    context, labels = load_study(spark, study)
    for name in tasks.split(","):
        dataset = datasets.build_file_datasets(name, context, labels)[0]
        full = predict_held_out(spark, dataset, dataset.families)
        baselines = ", ".join(f"{key} {full.compute_quality(values):.3f}" for key, values in full.baselines.items())
        low, high = measures.estimate_quality(full.y, full.raw_scores, full.users, full.graded).interval
        print(f"{name}: {full.compute_quality(full.raw_scores):.3f} ({low:.3f} to {high:.3f}); {baselines}", flush=True)
        removable = [family for family in dataset.families if family not in NOT_ABLATED]
        trials = {f"without {removed}": [kept for kept in dataset.families if kept != removed] for removed in removable}
        trials |= {f"with {', '.join(added)}": list(dict.fromkeys([*dataset.families, *added])) for added in ADDITIONS}
        for trial, families in trials.items():
            variant = predict_held_out(spark, dataset, families)
            systems = [full.raw_scores, variant.raw_scores]
            changes = np.diff(measures.bootstrap_quality(full.y, systems, full.users, full.graded))
            low, high = measures.compute_interval(changes)
            change = full.compute_quality(variant.raw_scores) - full.compute_quality(full.raw_scores)
            print(f"  {trial}: {change:+.3f} ({low:+.3f} to {high:+.3f})", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
