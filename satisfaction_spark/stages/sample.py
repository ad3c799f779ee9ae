"""The `sample` command: writes `to_label.csv`, a labelling sheet of whole sessions."""

import itertools
from collections.abc import Sequence

import polars as pl
from pyspark.sql import functions as F

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.labelling_sheet import build_labelling_sheet, encode_csv
from satisfaction_spark.spark.arrow import collect_frame
from satisfaction_spark.spark.partitioning import WIDE_ROWS_PER_PARTITION
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state.lineage import stage_lineage
from satisfaction_spark.stages.state.stored import read_searches

DEFAULT_TASKS = ("query_satisfaction", "session_satisfaction")


def sample(job: Job, sessions: int, tasks: Sequence[str] | None = None, seed: int = 0) -> str:
    """Return the address of the new sheet. An existing sheet is never overwritten, because it may contain labels."""
    with job.start_step("Sampling sessions"):
        stored = read_searches(job)
        sampled_sessions = job.out.read("sessions").orderBy(F.xxhash64("session_id", F.lit(seed))).limit(sessions)
        session_ids = collect_frame(sampled_sessions.select("session_id")).to_series()
        is_in_sample = pl.col("session_id").is_in(session_ids.implode())
        searches = stored.read_dates(stored.dates, WIDE_ROWS_PER_PARTITION).filter(is_in_sample).collect()
        if searches.is_empty():
            raise UserError(f"{job.out.location} has no sessions to sample.")
        names = (f"to_label{f'_{number}' if number > 1 else ''}.csv" for number in itertools.count(1))
        name = next(name for name in names if not job.out.exists(name))
        sheet = build_labelling_sheet(FeatureContext(searches, stored.settings), tasks or DEFAULT_TASKS)
        job.out.stage_bytes(name, encode_csv(sheet))
        stage_lineage(job, stored, name, [name], "sample")
        job.out.publish()
    return job.out.get_address(name)
