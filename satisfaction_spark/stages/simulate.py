"""The `simulate` command: writes the simulated tables `events`, `labels` and `truth`."""

from satisfaction_spark.simulation.population import SimulationConfig
from satisfaction_spark.simulation.simulator import build_simulation
from satisfaction_spark.stages.job import Job


def simulate(job: Job, config: SimulationConfig) -> None:
    with job.start_step(f"Simulating {config.user_count:,} users over {config.day_count} days"):
        job.out.stage_transform(build_simulation(job.spark, config), None)
        job.out.publish()
