"""Evaluates `no_answer`, typo rescues and `compare` on a simulated log. Usage: fixes.py [USERS]"""

import sys

import numpy as np
import polars as pl
from rapidfuzz.distance import OSA

import satisfaction_spark as satisfaction
from satisfaction_spark.analysis.comparison.differences import compute_cross_products, compute_differences
from satisfaction_spark.analysis.metrics.rates import METRICS
from satisfaction_spark.core import text
from satisfaction_spark.report.formatting import format_estimate
from satisfaction_spark.simulation.log import simulate_block
from satisfaction_spark.simulation.population import SimulationConfig
from satisfaction_spark.spark.arrow import collect_frame, distribute_frame
from satisfaction_spark.spark.session import get_spark


def main(user_count: int) -> None:
    spark = get_spark()
    tables = simulate_block(0, SimulationConfig(user_count, seed=7, rater_count=0, has_regression=True))
    events = distribute_frame(spark, tables["events"].drop("date"))
    searches = satisfaction.sessionize(events).searches.localCheckpoint()
    rows = collect_frame(searches.select("user_id", "timestamp", "normalized_query", "failed"))
    print(f"Simulated: {user_count:,} users, {len(rows):,} searches")

    evaluation = satisfaction.train(searches, None, ["no_answer"])[0]["no_answer"].evaluation_document
    print(f"no_answer, of {evaluation.mean_label:.1%} of searches: AUC {format_estimate(evaluation)}")
    for name, result in (evaluation.baselines | evaluation.feature_sets | evaluation.other_labels).items():
        print(f"  {name}: {format_estimate(result)}")
    print("  by day:", *(f"{day.value:.3f}" for day in evaluation.days))

    typos = rows.join(tables["truth"], on=["user_id", "timestamp"]).filter("failed")
    typos = typos.filter(text.score_pairs(OSA.distance, pl.col("normalized_query"), pl.col("meant")) == 1)
    spelling_only = searches.selectExpr(
        "* except (suggestion, search_number)", "cast(null as string) suggestion", "1 search_number"
    )
    for name, log in (("all evidence", searches), ("spelling alone", spelling_only)):
        top_rewrites = collect_frame(satisfaction.rescue(log).where("rank = 1"))
        joined = typos.join(top_rewrites, left_on="normalized_query", right_on="query", how="left")
        is_correct = joined["rewrite"].eq_missing(joined["meant"])
        print(f"The right rewrite is first, with {name}, for {is_correct.sum():,} of {len(is_correct):,} failed typos")

    print("Top explanation:", satisfaction.compare(searches).explanations.first().asDict())
    user_indices, rng = rows["user_id"].rank("dense").to_numpy(), np.random.default_rng(0)
    assignments = (rng.random(user_indices.max() + 1) < 0.5 for _ in range(200))
    splits = (rows.with_columns(_is_second=is_second[user_indices]) for is_second in assignments)
    products = (compute_cross_products(split, METRICS[:1]) for split in splits)
    p_values = [compute_differences(product, METRICS[:1])["p_value"].item() for product in products]
    print(f"Significant at 5%: {sum(np.array(p_values) < 0.05)} of 200 A/A comparisons")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
