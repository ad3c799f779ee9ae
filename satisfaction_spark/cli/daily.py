"""The wheel's entry point for a daily Databricks job, whose parameters can pass a date but not subtract from it."""

import argparse
from collections.abc import Sequence
from datetime import date, timedelta

from satisfaction_spark.cli import summary
from satisfaction_spark.cli.job import open_job
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import load_settings
from satisfaction_spark.stages.run import run


def main(arguments: Sequence[str] | None = None) -> None:
    """Do the nightly run, `run --from --to`, on the latest dates. Raise on failure."""
    parser = argparse.ArgumentParser("daily", description=main.__doc__)
    parser.add_argument("--input", action="append", required=True)
    parser.add_argument("--out", required=True)
    parser.add_argument("--before", type=date.fromisoformat, required=True, help="The first date that is excluded.")
    parser.add_argument("--days", type=int, required=True, help="How many dates to rebuild.")
    parser.add_argument("--labels")
    parser.add_argument("--config")
    flags = parser.parse_args(arguments)
    if flags.days < 1:
        raise UserError(f"--days is {flags.days}; expected at least 1.")
    with open_job(flags.out, load_settings(flags.config), "daily") as job:
        dates = flags.before - timedelta(flags.days), flags.before - timedelta(1)
        summary.show_findings(job, run(job, flags.input, flags.labels, dates=dates))
