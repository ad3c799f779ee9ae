"""Runs the simulator on Spark, with one task for each block of users."""

import math

import polars as pl
from pyspark.sql import DataFrame, SparkSession

from satisfaction_spark.simulation.log import SIMULATED_SCHEMAS, USERS_PER_BLOCK, simulate_block
from satisfaction_spark.simulation.population import SimulationConfig
from satisfaction_spark.spark.multi_output import MultiOutputTransform
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame


def build_simulation(spark: SparkSession, config: SimulationConfig) -> MultiOutputTransform:
    def simulate_partition(partition: pl.DataFrame) -> dict[str, pl.DataFrame]:
        return simulate_block(partition.item(), config)

    block_count = math.ceil(config.user_count / USERS_PER_BLOCK)
    schema = pl.Schema({"block": pl.Int64})
    block_indices = PartitionedFrame(spark, block_count, schema, lambda index, _: pl.LazyFrame({"block": [index]}))
    return MultiOutputTransform(block_indices, simulate_partition, SIMULATED_SCHEMAS, key=None)


def simulate(
    spark: SparkSession,
    users: int = SimulationConfig.user_count,
    days: int = SimulationConfig.day_count,
    seed: int = SimulationConfig.seed,
) -> dict[str, DataFrame]:
    """Return the simulated tables `events`, `labels`, `truth`, `products` and `judgments`."""
    simulation = build_simulation(spark, SimulationConfig(users, days, seed))
    outputs = simulation.build_tables(lambda blocks: blocks.localCheckpoint())
    return {name: frame.drop("date") for name, frame in outputs.items()}
