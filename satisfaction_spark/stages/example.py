"""Provides a simulated log, so that each notebook runs without input data."""

from satisfaction_spark.core.documents.audit import AUDIT_DOCUMENT, Audit
from satisfaction_spark.simulation.population import SimulationConfig
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.sessionize import sessionize
from satisfaction_spark.stages.simulate import simulate
from satisfaction_spark.stages.state.simulated import require_no_real_log


def example_log(job: Job, users: int) -> str:
    """Simulate a log of `users` users under `job.out`, and return its address."""
    require_no_real_log(job)
    simulate(job, SimulationConfig(users, has_reasons=False))
    return job.out.get_address("events")


def fill_if_empty(job: Job, users: int) -> None:
    """Sessionize a simulated log, unless `job.out` already has the table `searches`."""
    if not job.out.exists("searches"):
        sessionize(job, [example_log(job, users)])
    if (audit := job.out.read_document(AUDIT_DOCUMENT, Audit)) and audit.simulated:
        job.progress.print_note("The log is simulated, and so is every figure from it.")
