"""Estimates the share of rows for which each boolean flag is true, with intervals clustered by user."""

from collections.abc import Iterable, Mapping

import polars as pl

from satisfaction_spark.core.documents import Share
from satisfaction_spark.core.statistics import USER_SUMS, add_intervals, build_user_sums
from satisfaction_spark.core.tables import build_schema

SHARE_SUMS_SCHEMA = build_schema({"name": pl.String, "index": pl.Int32}, USER_SUMS)


def build_indicators(value: pl.Expr, options: Iterable[str], prefix: str) -> dict[str, pl.Expr]:
    return {prefix + option: value == option for option in options}


def compute_share_sums(rows: pl.DataFrame, flags: Mapping[str, pl.Expr]) -> pl.DataFrame:
    """Return one row of additive sums per flag. `rows` must contain all the rows of each of its users."""
    users = rows.select("user_id", **flags).group_by("user_id")
    totals = users.agg(pl.all().sum().name.suffix(" y"), pl.all().count().name.suffix(" n"))
    return pl.concat(
        totals.select(name=pl.lit(name), index=index, **build_user_sums(pl.col(f"{name} y"), pl.col(f"{name} n")))
        for index, name in enumerate(flags)
    )


def sum_shares(sums: pl.DataFrame) -> pl.DataFrame:
    """Merge rows of `SHARE_SUMS_SCHEMA` into one per flag."""
    return sums.group_by("name").agg(pl.col("index").min(), pl.col(USER_SUMS.names()).sum())


def estimate_shares(sums: pl.DataFrame) -> dict[str, dict[str, Share]]:
    """Total the `SHARE_SUMS_SCHEMA` rows of flags named `PART/ANSWER`, omitting flags that are always null."""
    totals = sum_shares(sums)
    shares: dict[str, dict[str, Share]] = {}
    for row in add_intervals(totals.filter(pl.col("n") > 0).sort("index", "name")).to_dicts():
        part, _, answer = row["name"].partition("/")
        shares.setdefault(part, {})[answer] = Share.model_validate(row)
    return shares
