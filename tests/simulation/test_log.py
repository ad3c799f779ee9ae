"""Tests the determinism and the latent state of simulated logs."""

import polars as pl

from satisfaction_spark import simulate
from satisfaction_spark.simulation.log import USERS_PER_BLOCK, simulate_block
from satisfaction_spark.simulation.population import SimulationConfig
from satisfaction_spark.spark.arrow import collect_frame
from tests.support import run_user_pass


def test_a_seed_gives_the_same_log_with_and_without_spark(spark):
    expected = simulate_block(0, SimulationConfig(user_count=50, seed=3))["events"].drop("date")
    actual = collect_frame(simulate(spark, users=50, seed=3)["events"])
    assert actual.sort("timestamp").equals(expected.sort("timestamp"))
    assert not simulate_block(0, SimulationConfig(user_count=50, seed=4))["events"].drop("date").equals(expected)


def test_blocks_share_no_user():
    user_ids = simulate_block(1, SimulationConfig(user_count=USERS_PER_BLOCK + 1))["events"]["user_id"]
    assert user_ids.str.strip_suffix("-second").unique().to_list() == [f"simulated-{USERS_PER_BLOCK}"]


def test_latent_satisfaction_predicts_failure_with_noise(simulated_tables):
    searches = run_user_pass(simulated_tables["events"])["searches"].join(
        simulated_tables["truth"], on=["user_id", "timestamp"]
    )
    assert len(searches) + searches["repeats"].sum() > 0.99 * len(simulated_tables["truth"])
    assert 0.75 < searches.select((pl.col("failed") != pl.col("satisfied")).mean()).item() < 0.93
