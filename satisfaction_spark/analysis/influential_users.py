"""Finds the users who alone shift the failure rate."""

import polars as pl

from satisfaction_spark.core.documents.audit import InfluentialUser
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

_MAX_INFLUENTIAL_USERS = 10


def find_influential_users(searches: PartitionedFrame, min_shift: float) -> list[InfluentialUser]:
    """Return `searches`, `failures` and `shift` of each user whose removal shifts the failure rate by `min_shift`."""
    failed, shift = pl.col("failed"), pl.col("shift")
    counts = {"searches": failed.count().cast(pl.Int64), "failures": failed.sum().cast(pl.Int64)}
    users = searches.pipe(lambda rows: rows.group_by("user_id").agg(**counts).drop("user_id"))
    search_count, failure_count = users.reduce(pl.DataFrame.sum).row(0)
    if not search_count:
        return []
    rate_without_user = (failure_count - pl.col("failures")) / (search_count - pl.col("searches"))
    users = users.with_columns(shift=(failure_count / search_count - rate_without_user).fill_nan(None).round(4))

    def select_top_users(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.sort(-shift.abs(), *rows.columns).head(_MAX_INFLUENTIAL_USERS)

    return InfluentialUser.parse_rows(users.filter(shift.abs() >= min_shift).reduce(select_top_users))
