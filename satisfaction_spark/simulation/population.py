"""Simulates users, with latent traits that are not logged, and their information needs."""

from dataclasses import dataclass
from datetime import UTC, date, datetime

import numpy as np
import polars as pl

from satisfaction_spark.core.tables import SIMULATED_PREFIX
from satisfaction_spark.simulation import shop
from satisfaction_spark.simulation.column_sampler import ColumnSampler, if_else

SWITCH_HABIT_STD, SWITCH_STYLE_STD = 1.1, 0.7  # In log-odds of switching engines.


@dataclass(frozen=True)
class SimulationConfig:
    user_count: int = 3_000
    day_count: int = 28
    seed: int = 0
    first_date: date = date(2026, 1, 5)
    has_faults: bool = True
    has_habits: bool = True  # Whether users differ in the rate and the trigger of their engine switches.
    rater_count: int = 250  # The number of users, counted from the first, who also provide labels.
    has_reasons: bool = True  # Whether labels of abandonment and switching include a reason.
    has_regression: bool = False  # Whether one category starts to fail in the last week.


def simulate_users(rng: np.random.Generator, user_numbers: range, config: SimulationConfig) -> pl.DataFrame:
    sampler = ColumnSampler(rng, len(user_numbers))
    return pl.DataFrame({"number": user_numbers}).with_columns(
        user_id=pl.format(SIMULATED_PREFIX + "{}", "number"),
        is_rater=pl.col("number") < config.rater_count,
        skill=sampler.normal(0.5),
        time_scale=sampler.normal(0.35).exp(),
        click_bias=sampler.normal(0.5),
        rating_bias=sampler.normal(0.4),
        is_advanced=sampler.bernoulli(0.06),
        device=sampler.choice(shop.DEVICES),
        market=sampler.choice(shop.MARKETS),
        browser=sampler.choice(shop.BROWSERS),
        arm=sampler.choice(["a", "b"]),
        switch_bias=sampler.normal(SWITCH_HABIT_STD) * config.has_habits,
        switch_cue_weight=sampler.normal(SWITCH_STYLE_STD) * config.has_habits,
        account_id=if_else(sampler.bernoulli(0.35), pl.format("account-{}", "number")),
        alternates_engines=sampler.bernoulli(0.05),
        logs_cursor=sampler.bernoulli(0.25),
        sessions=(sampler.lognormal(config.day_count / 8, 0.7) + 0.5).ceil().cast(pl.Int64),
    )


def simulate_needs(rng: np.random.Generator, users: pl.DataFrame, config: SimulationConfig) -> pl.DataFrame:
    """Return one row per session: the product that the user needs, its `difficulty`, and the start time `clock_s`."""
    sampler = ColumnSampler(rng, users)
    # Users with a low success rate are the most likely to move to the other engine permanently.
    is_defector = sampler.bernoulli_logit(-3 - 3 * pl.col("skill") + 0.7 * pl.col("switch_bias"))
    users = users.with_columns(defection_day=if_else(is_defector, sampler.integers(config.day_count)))
    needs = users.with_columns(day=pl.int_ranges("sessions")).explode("day")
    needs = needs.with_columns(day=ColumnSampler(rng, needs).integers(config.day_count))
    needs = needs.unique(["number", "day"], keep="first", maintain_order=True)
    midnight_s = datetime.combine(config.first_date, datetime.min.time(), UTC).timestamp()
    sampler = ColumnSampler(rng, needs)
    product_names = pl.Series([name for names in shop.PRODUCTS.values() for name in names])
    categories = pl.Series([category for category, names in shop.PRODUCTS.items() for _ in names])
    # The first products of each category are the most popular.
    product_number = sampler.integers(len(shop.PRODUCTS)) * 8 + (sampler.uniform() ** 1.9 * 8).cast(pl.Int64)
    has_defected = (pl.col("day") >= pl.col("defection_day")).fill_null(False)
    uses_other_engine = has_defected | (pl.col("alternates_engines") & sampler.bernoulli(0.5))
    return needs.with_columns(product_number=product_number).with_columns(
        need_id=pl.int_range(pl.len()),
        product=pl.lit(product_names).gather("product_number"),
        category=pl.lit(categories).gather("product_number"),
        engine=if_else(uses_other_engine, pl.lit(shop.OTHER_ENGINE), pl.lit(shop.OWN_ENGINE)),
        intent=sampler.choice({"find": 0.72, "explore": 0.16, "ask": 0.12}),
        question=sampler.choice(shop.QUESTIONS),
        difficulty=sampler.normal(0.6),
        clock_s=midnight_s + pl.col("day") * 86_400 + ((14 + sampler.normal(4.5)) % 23) * 3_600,
        frustration=0.0,
        next_query=pl.lit(None, pl.String),
    )
