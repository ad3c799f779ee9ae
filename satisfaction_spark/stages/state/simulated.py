"""Prevents simulated tables, results and models from mixing with those of a real log."""

from pyspark.sql import functions as F

from satisfaction_spark.core import tables
from satisfaction_spark.core.documents.audit import AUDIT_DOCUMENT, Audit
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.ingest.events import EventLog
from satisfaction_spark.simulation.log import SIMULATED_SCHEMAS
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state.results import MODELS_DOCUMENT, SWITCH_LABELS, list_derived_outputs

_SAMPLE_ROWS = 1_000


def is_simulated_log(log: EventLog) -> bool:
    """Return whether most of the first rows are from simulated users."""
    users = log.rows.select("user_id").dropna().limit(_SAMPLE_ROWS)
    is_simulated = F.col("user_id").startswith(tables.SIMULATED_PREFIX)
    simulated_share = users.agg(F.avg(is_simulated.cast("int"))).collect()[0][0]
    return simulated_share is None or simulated_share > 0.5


def build_overwrite_error(job: Job) -> UserError:
    return UserError(f"{job.out.location} contains a real log, but the input is simulated. Choose another --out.")


def require_no_real_log(job: Job) -> None:
    stored_audit = job.out.read_document(AUDIT_DOCUMENT, Audit)
    if stored_audit and stored_audit.searches and not stored_audit.simulated:
        raise build_overwrite_error(job)


def stage_removal(job: Job) -> None:
    """Stage the removal of the simulator's tables and of everything that was derived from the stored searches."""
    output = job.out
    derived_outputs = [*output.list_score_tables(), *list_derived_outputs(output)]
    for name in filter(output.is_managed, [*SIMULATED_SCHEMAS, SWITCH_LABELS, MODELS_DOCUMENT, *derived_outputs]):
        output.stage_removal(name)


def delete_models(job: Job) -> None:
    """Delete the simulated models from the store under the output. A shared registry keeps them, unused."""
    if job.parent.tracker.is_in_output:
        job.registry.delete_simulated_models()
