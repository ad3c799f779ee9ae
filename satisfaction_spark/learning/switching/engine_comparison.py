"""Compares each query's failure rate on the main engine with its rate on the other engines."""

import math
from functools import partial

import polars as pl

from satisfaction_spark.core import privacy, tables
from satisfaction_spark.core.privacy import PERSON
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

_MIN_SEARCHES = 5
_QUERY, _SIDES = "normalized_query", ("main", "other")
# Users' rates are summed in fixed point, which is independent of row order, and exact for up to 40 searches per user.
_RATE_SCALE = math.lcm(*range(1, 41))

COMPARISON_SCHEMA = tables.build_schema(
    {_QUERY: pl.String},
    *({f"{side}_searches": pl.Int64, f"{side}_users": pl.Int64, f"{side}_failure_rate": pl.Float64} for side in _SIDES),
    {"z": pl.Float64},
)


def find_main_engine(searches: PartitionedFrame) -> str | None:
    """Return the engine with the most searches, or None if the log has fewer than two engines."""
    if "engine" not in searches.columns:
        return None
    engines = searches.select("engine", searches=pl.lit(1, pl.Int64)).filter(pl.col("engine").is_not_null())
    counts = engines.reduce(lambda rows: rows.group_by("engine").sum())
    return counts.sort("searches", "engine", descending=[True, False])["engine"][0] if len(counts) > 1 else None


def compare_engines(searches: PartitionedFrame, main_engine: str, settings: Settings) -> PartitionedFrame:
    """Return `main_*` and `other_*` counts and failure rates per query with `privacy.min_users` users on each side.

    `z` is the main engine's excess failure rate in standard errors, counting each user once. Every query also has at
    least `privacy.min_users` people. `searches` is partitioned by user and has `PERSON`.
    """
    min_users = settings.privacy.min_users
    sums = searches.pipe(partial(_sum_queries, main_engine=main_engine, min_users=min_users))
    return sums.repartition(_QUERY).pipe(partial(_compare_sums, min_users=min_users))


def _sum_queries(searches: pl.LazyFrame, main_engine: str, min_users: int) -> pl.LazyFrame:
    """Return additive sums per query and side, and up to `min_users` of the query's people."""
    is_main = pl.col("is_main")
    rows = searches.drop_nulls(["engine", "failed"]).with_columns(is_main=pl.col("engine") == main_engine)
    users = rows.group_by(_QUERY, is_main, "user_id").agg(pl.col("failed").sum(), pl.col(PERSON).min(), count=pl.len())
    count = pl.col("count").cast(pl.Int64)
    values = {"searches": count, "users": 1, "rate_sum": pl.col("failed").cast(pl.Int128) * _RATE_SCALE // count}
    columns = {
        f"{side}_{name}": is_side.cast(pl.Int64) * value
        for side, is_side in zip(_SIDES, (is_main, ~is_main), strict=True)
        for name, value in values.items()
    }
    queries = users.select(_QUERY, PERSON, **columns).group_by(_QUERY)
    return queries.agg(pl.col(*columns).sum(), privacy.sample_people(min_users))


def _compare_sums(sums: pl.LazyFrame, min_users: int) -> pl.LazyFrame:
    main_users, other_users = pl.col("main_users"), pl.col("other_users")
    queries = sums.drop(PERSON).group_by(_QUERY).sum()
    queries = queries.filter(
        pl.min_horizontal(main_users, other_users) >= min_users,
        pl.min_horizontal("main_searches", "other_searches") >= _MIN_SEARCHES,
    )
    people = sums.select(_QUERY, PERSON).join(queries, on=_QUERY, how="semi").explode(PERSON, empty_as_null=False)
    shared_queries = people.unique().group_by(_QUERY).len().filter(pl.col("len") >= min_users)

    def compute_rate(*sides: str) -> pl.Expr:
        rate_sum, user_count = (pl.sum_horizontal(f"{side}_{name}" for side in sides) for name in ("rate_sum", "users"))
        return (rate_sum // user_count).cast(pl.Float64) / _RATE_SCALE

    rate, rates = compute_rate(*_SIDES), {f"{side}_failure_rate": compute_rate(side) for side in _SIDES}
    std_error = (rate * (1 - rate) * (1 / main_users + 1 / other_users)).sqrt()
    z_score = ((compute_rate("main") - compute_rate("other")) / std_error).fill_nan(None)
    queries = queries.join(shared_queries, on=_QUERY, how="semi").with_columns(**rates, z=z_score)
    return queries.select(COMPARISON_SCHEMA.names())
