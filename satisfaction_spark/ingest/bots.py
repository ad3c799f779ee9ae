"""Finds crawlers and high-volume users before the per-user pass, whose memory they would exhaust."""

from collections.abc import Sequence
from functools import partial

import polars as pl
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from satisfaction_spark.core.settings import Settings
from satisfaction_spark.spark.arrow import CHUNK_ROWS, map_partitions

# Counting every user's rows would cost a shuffle as large as the log. Rows are sampled so that a user at a limit has
# about 100 in the sample, and users with 30 are counted exactly. The false-negative probability is below 1e-16.
_SAMPLED_ROWS_AT_LIMIT, _MIN_CANDIDATE_ROWS = 100, 30


def _filter_crawlers(agents: pl.DataFrame, allowed_agents: Sequence[str]) -> pl.DataFrame:
    from crawleruseragents import CRAWLER_USER_AGENTS_DATA

    crawler_pattern = "|".join(crawler["pattern"] for crawler in CRAWLER_USER_AGENTS_DATA)
    is_allowed = pl.col("user_agent").str.contains_any(list(allowed_agents), ascii_case_insensitive=True)
    return agents.filter(pl.col("user_agent").str.contains(crawler_pattern), ~is_allowed)


def find_crawlers(rows: DataFrame, settings: Settings) -> DataFrame:
    """Return the distinct `user_agent` values of `rows` that match a known crawler."""
    transform = partial(_filter_crawlers, allowed_agents=settings.bots.allowed_agents)
    agents = rows.select("user_agent").distinct()
    return map_partitions(agents, transform, pl.Schema({"user_agent": pl.String}), CHUNK_ROWS)


def get_min_row_limit(settings: Settings) -> int:
    return min(settings.bots.max_daily_rows, settings.limits.user_events)


def _compute_sample_rate(settings: Settings) -> float:
    return min(1.0, _SAMPLED_ROWS_AT_LIMIT / get_min_row_limit(settings))


def sample_user_id(settings: Settings) -> Column:
    return F.when(F.rand(0) < _compute_sample_rate(settings), F.col("user_id"))


def find_high_volume_users(sample_counts: DataFrame, settings: Settings) -> DataFrame:
    """Return each `user_id` that may exceed a limit, from counts of sampled `rows` by `user_id` and `day`."""
    limit_scale = _compute_sample_rate(settings) * _MIN_CANDIDATE_ROWS / _SAMPLED_ROWS_AT_LIMIT
    daily_counts = sample_counts.groupBy("user_id", "day").agg(F.sum("rows").alias("rows"))
    is_candidate = F.max("rows") >= settings.bots.max_daily_rows * limit_scale
    is_candidate |= F.sum("rows") >= settings.limits.user_events * limit_scale
    users = daily_counts.groupBy("user_id").agg(is_candidate.alias("is_candidate"))
    return users.where("is_candidate").select("user_id")


def find_over_limit_days(user_days: DataFrame, settings: Settings) -> DataFrame:
    """Return each excluded `user_id` and `day` with its count (`rows`) and status (`fate`), from one row per event."""
    counts = user_days.groupBy("user_id", "day").agg(F.count("*").alias("rows"))
    max_events = settings.limits.user_events
    is_bot = F.col("rows") > settings.bots.max_daily_rows
    is_over_limit = F.sum(F.when(~is_bot, F.col("rows"))).over(Window.partitionBy("user_id")) > max_events
    status = F.when(is_bot, "bot:rows").when(is_over_limit, f"rejected:user has more than {max_events:,} events")
    return counts.withColumn("fate", status).dropna(subset="fate")
