"""Simulates switches to the other engine at the end of a session, and needs that continue on another device."""

import numpy as np
import polars as pl

from satisfaction_spark.simulation import shop
from satisfaction_spark.simulation.column_sampler import ColumnSampler, if_else

ENGINE_QUERY_SHARE = 0.1  # The share of switches made by searching for the other engine's name.

is_satisfied, clock_s = pl.col("satisfied"), pl.col("clock_s")


def simulate_session_ends(rng: np.random.Generator, searches: pl.DataFrame) -> pl.DataFrame:
    """Return each session's last search with `has_switch`, which is sampled last, so that its log-odds are exact."""
    rows = searches.with_columns(failure_count=(~is_satisfied).sum().over("need_id")).filter(~pl.col("continues"))
    own_engine_log_odds = -3.9 + 1.6 * ~is_satisfied + 0.4 * pl.col("failure_count")
    # The sign of `switch_cue_weight` decides whether a user switches after no click or after unsatisfying clicks.
    rows = rows.with_columns(
        switch_pull=if_else(pl.col("engine") == shop.OWN_ENGINE, own_engine_log_odds, -99.0),
        switch_cue=if_else(pl.col("clicks") == 0, 1.0, -1.0),
    )
    sampler = ColumnSampler(rng, rows)
    log_odds = pl.col("switch_pull") + pl.col("switch_bias") + pl.col("switch_cue_weight") * pl.col("switch_cue")
    method_shares = {"browser": 0.7, "navigation": 0.3 - ENGINE_QUERY_SHARE, "query_for_engine": ENGINE_QUERY_SHARE}
    return rows.with_columns(
        switch_log_odds=log_odds,
        has_switch=sampler.bernoulli_logit(log_odds),
        method=sampler.choice(method_shares),
        clock_s=clock_s + 3,
    )


def build_switch_events(session_ends: pl.DataFrame) -> pl.DataFrame:
    rows, method = session_ends.filter("has_switch").with_columns(time_s=clock_s), pl.col("method")
    keys, other_engine = ["user_id", "is_rater", "time_s", "account_id"], pl.lit(shop.OTHER_ENGINE)
    attributes = ["device", "market", "browser", "category", "arm", "engine"]
    queries = rows.filter(method == "query_for_engine")
    queries = queries.select(*keys, *attributes, action=pl.lit("query"), query=other_engine)
    visits = rows.filter(method == "navigation").select(*keys, action=pl.lit("visit"), engine=other_engine)
    switches = rows.filter(method != "navigation").with_columns(time_s=clock_s + 3)
    return pl.concat([queries, visits, switches.select(*keys, action=pl.lit("switch"))], how="diagonal")


def simulate_other_engine_needs(
    rng: np.random.Generator, session_ends: pl.DataFrame, columns: list[str]
) -> pl.DataFrame:
    rows = session_ends.filter("has_switch")
    sampler = ColumnSampler(rng, rows)
    query = if_else(sampler.bernoulli(0.55), pl.col("meant"), if_else(sampler.bernoulli(0.2), pl.lit("gift ideas")))
    return rows.with_columns(engine=pl.lit(shop.OTHER_ENGINE), next_query=query, clock_s=clock_s + 8).select(columns)


def simulate_other_device_needs(rng: np.random.Generator, searches: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """Return the needs that continue hours later on the account's second device, with a lower `difficulty`."""
    is_resumed = ColumnSampler(rng, searches).bernoulli(0.2)
    rows = searches.filter(pl.col("account_id").is_not_null() & ~pl.col("continues") & is_resumed)
    rows = rows.with_columns(
        need_id=pl.col("need_id") + len(searches),
        user_id=pl.col("user_id") + "-second",
        device=if_else(pl.col("device") == "desktop", pl.lit("mobile"), pl.lit("desktop")),
        clock_s=clock_s + 3_600 + ColumnSampler(rng, rows).lognormal(5_000, 0.5),
        difficulty=pl.col("difficulty") - 0.4,
        frustration=0.0,
        next_query=None,
    )
    return rows.select(columns).cast({"next_query": pl.String})
