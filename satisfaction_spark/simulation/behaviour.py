"""Simulates the searches of each information need. Latent satisfaction drives every logged event, with noise."""

import numpy as np
import polars as pl

from satisfaction_spark.simulation import shop
from satisfaction_spark.simulation.column_sampler import ColumnSampler, if_else
from satisfaction_spark.simulation.population import SimulationConfig

_MAX_SEARCHES, _MAX_CLICKS = 8, 3
_TYPO_RATES = {"swap": 0.011, "drop": 0.006, "wrong_key": 0.006, "no_space": 0.004, "extra_space": 0.003}
_OTHER_ERROR_RATES = {"synonym": 0.03, "address": 0.001, "broken_address": 0.001, "random_keys": 0.002}
_LETTERS = list("abcdefghijklmnopqrstuvwxyz")

is_satisfied, clock_s, intent = pl.col("satisfied"), pl.col("clock_s"), pl.col("intent")


def simulate_searches(
    rng: np.random.Generator, needs: pl.DataFrame, config: SimulationConfig
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return one row per search with its latent state, and one row per event, with `is_useful` on clicks."""
    searches, events = [], []
    for search_number in range(1, _MAX_SEARCHES + 1):
        sampler = ColumnSampler(rng, needs)
        rows = _add_query(needs.with_columns(search_number=search_number), sampler)
        rows, action_events = _simulate_actions(_add_results(rows, sampler, config), sampler)
        rows = _add_continuation(rows, sampler)
        searches.append(rows)
        events += [*action_events, _build_events(rows, ~pl.col("continues") & sampler.bernoulli(0.5), "exit")]
        needs = rows.filter("continues").select(needs.columns)
    return pl.concat(searches).sort("need_id", "search_number"), pl.concat(events, how="diagonal_relaxed")


def _build_events(rows: pl.DataFrame, condition: pl.Expr, action: str, **values: pl.Expr | str | int) -> pl.DataFrame:
    columns = {"time_s": clock_s, "action": pl.lit(action), "is_logged": condition} | values
    return rows.select("user_id", "is_rater", "need_id", "account_id", **columns).filter("is_logged").drop("is_logged")


def _add_query(rows: pl.DataFrame, sampler: ColumnSampler) -> pl.DataFrame:
    modifier_rates = ((0.5, shop.STYLES), (0.15, shop.BRANDS))
    modifiers = [if_else(sampler.bernoulli(rate), sampler.choice(options)) for rate, options in modifier_rates]
    modifiers.append(if_else(sampler.bernoulli(0.05), pl.concat_str(sampler.choice(shop.SYLLABLES) for _ in range(3))))
    purpose = if_else(sampler.bernoulli(0.15), sampler.choice(shop.PURPOSES))
    words = pl.concat_str(*modifiers, "product", purpose, separator=" ", ignore_nulls=True)
    words = if_else(pl.col("is_advanced") & sampler.bernoulli(0.4), '"' + words + '"', words)
    template_parts = pl.col("question").str.split("{}")
    question = pl.concat_str(template_parts.list.first(), "product", template_parts.list.last())
    new_query = if_else((intent == "ask") & (pl.col("search_number") == 1), question, words)
    return _add_typed_query(rows.with_columns(meant=pl.coalesce("next_query", new_query)), sampler)


def _add_typed_query(rows: pl.DataFrame, sampler: ColumnSampler) -> pl.DataFrame:
    """Add `query`, from the intended query `meant`, and `error_type`, null without an error. A retry has no error."""
    rates, text, index = _TYPO_RATES | _OTHER_ERROR_RATES, pl.col("meant"), pl.col("error_index")
    rows = rows.with_columns(
        error_type=if_else(pl.col("next_query").is_null(), sampler.choice(rates | {"": 1 - sum(rates.values())})),
        error_index=1 + sampler.integers(text.str.len_chars() - 2),
    )
    head, letter, tail = text.str.head(index), text.str.slice(index, 1), text.str.slice(index + 1)
    variants = {
        "swap": head + tail.str.head(1) + letter + tail.str.slice(1),
        "drop": head + tail,
        "wrong_key": head + sampler.choice(_LETTERS) + tail,
        "no_space": text.str.replace(" ", ""),
        "extra_space": (head + " " + letter + tail).str.replace("  ", " "),
        "synonym": text.str.replace_many(shop.SYNONYMS),
        "address": "www." + sampler.choice(shop.BRANDS) + ".com",
        "broken_address": "www," + sampler.choice(shop.BRANDS) + ".con",
        "random_keys": pl.concat_str(sampler.choice(list("sdfghjkl")) for _ in range(7)),
    }
    query = pl.coalesce(*(if_else(pl.col("error_type") == kind, variant) for kind, variant in variants.items()), text)
    rows = rows.with_columns(query=query)
    return rows.with_columns(error_type=if_else(pl.col("query") != text, pl.col("error_type")))


def _add_results(rows: pl.DataFrame, sampler: ColumnSampler, config: SimulationConfig) -> pl.DataFrame:
    is_mistyped, term_count = pl.col("error_type").is_not_null(), pl.col("query").str.count_matches(" ") + 1
    is_overspecified = (intent != "ask") & (term_count > 4) & sampler.bernoulli(0.08)
    is_corrected = pl.col("error_type").is_in(list(_TYPO_RATES)).fill_null(False) & sampler.bernoulli(0.5)
    match_count = sampler.lognormal(600 / term_count**2, 0.9).ceil()
    rows = rows.with_columns(is_corrected=is_corrected, search_s=clock_s).with_columns(
        suggestion=if_else("is_corrected", pl.col("meant")),
        result_count=if_else(~pl.col("is_corrected") & (is_mistyped | is_overspecified), 0, match_count).cast(pl.Int64),
        answer_shown=(intent == "ask") & ~is_mistyped & (pl.col("search_number") == 1) & sampler.bernoulli(0.8),
    )
    is_regression_day = pl.col("day") >= config.day_count - shop.REGRESSION_DAYS
    has_regressed = (pl.col("category") == shop.REGRESSED_CATEGORY) & is_regression_day
    fault_effect = pl.sum_horizontal(shop.INJECTED_FAULTS.values()) * shop.FAULT_LOG_ODDS * config.has_faults
    fault_effect += has_regressed * shop.REGRESSION_LOG_ODDS * config.has_regression
    is_other_engine = pl.col("engine") == shop.OTHER_ENGINE
    engine_effect = pl.col("category").replace_strict(shop.OTHER_ENGINE_LOG_ODDS, default=0.0) * is_other_engine
    is_success = sampler.bernoulli_logit(1.3 + pl.col("skill") - pl.col("difficulty") + fault_effect + engine_effect)
    return rows.with_columns(satisfied=is_success & (pl.col("result_count") > 0))


def _simulate_actions(rows: pl.DataFrame, sampler: ColumnSampler) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    attributes = ("device", "market", "browser", "category", "arm", "engine")
    query_columns = {name: name for name in ("query", "result_count", "suggestion", "answer_shown", *attributes)}
    has_results, time_scale = pl.col("result_count") > 0, pl.col("time_scale")
    events = [_build_events(rows, pl.lit(True), "query", page=1, suggestion_applied="is_corrected", **query_columns)]
    click_log_odds = if_else(is_satisfied, if_else("answer_shown", -1.8, 2.8), -0.3) + pl.col("click_bias")
    scan_s = 2.5 + sampler.lognormal(if_else(is_satisfied, 4, 8) * time_scale, 0.6)
    is_clicked = has_results & sampler.bernoulli_logit(click_log_odds)
    rows = rows.with_columns(
        scan_s=scan_s,
        clicks=if_else(is_clicked, 1 + (sampler.uniform() ** 3 * _MAX_CLICKS).cast(pl.Int64), 0),
        has_page_turn=(pl.col("result_count") > 10) & sampler.bernoulli(if_else(is_satisfied, 0.03, 0.15)),
        position=pl.lit(0),
    )
    events += _simulate_cursor_events(rows, sampler)
    rows = rows.with_columns(clock_s=clock_s + pl.col("scan_s"))
    events.append(_build_events(rows, pl.col("has_page_turn"), "query", page=2, **query_columns))
    page_turn_s = pl.col("has_page_turn") * sampler.lognormal(6, 0.5)
    rows = rows.with_columns(clock_s=clock_s + page_turn_s, position=10 * pl.col("has_page_turn"))
    for click_number in range(1, _MAX_CLICKS + 1):
        has_click, is_useful = pl.col("clicks") >= click_number, pl.col("is_useful")
        useful_rate = if_else(is_satisfied, if_else(pl.col("clicks") == click_number, 0.92, 0.35), 0.08)
        rows = rows.with_columns(is_useful=sampler.bernoulli(useful_rate))
        # Answers to questions take longer to read, so no single dwell threshold suits every click.
        median_dwell_s = if_else(is_useful, 62, 11) * time_scale * if_else(intent == "ask", 1.8, 1)
        rows = rows.with_columns(
            position=pl.col("position") + 1 + (sampler.uniform() ** 2 * if_else(is_useful, 3, 6)).cast(pl.Int64),
            dwell_s=sampler.lognormal(median_dwell_s, 0.75).clip(1, 900),
        )
        result_id = pl.format("p{}-{}", "product_number", "position")
        events.append(
            _build_events(rows, has_click, "click", position="position", result_id=result_id, is_useful="is_useful")
        )
        is_purchase = has_click & is_useful & (intent == "find") & sampler.bernoulli(0.15)
        price, purchase_s = sampler.lognormal(45, 0.8).round(2), clock_s + pl.col("dwell_s") / 2
        events.append(_build_events(rows, is_purchase, "convert", time_s=purchase_s, result_id=result_id, value=price))
        rows = rows.with_columns(clock_s=clock_s + has_click * pl.col("dwell_s"))
    return rows, events


def _simulate_cursor_events(rows: pl.DataFrame, sampler: ColumnSampler) -> list[pl.DataFrame]:
    """Return move, hover and scroll events. An unsatisfied user scans further down the page."""
    is_logged = pl.col("logs_cursor") & (pl.col("device") == "desktop")
    depth = sampler.lognormal(if_else(is_satisfied, 2, 4), 0.5)
    can_hover = is_logged & (pl.col("result_count") > 0)
    events = []
    for progress in (0.25, 0.5, 0.75):
        time_s, y = clock_s + progress * pl.col("scan_s"), (100 + 110 * depth * progress).round()
        position = (depth * progress).ceil().cast(pl.Int64)
        events += [
            _build_events(rows, is_logged, "move", time_s=time_s, x=(400 + sampler.normal(120)).round(), y=y),
            _build_events(rows, can_hover, "hover", time_s=time_s + 0.1, position=position),
            _build_events(rows, is_logged & (y > 450), "scroll", time_s=time_s + 0.2, y=y - 450),
        ]
    return events


def _add_continuation(rows: pl.DataFrame, sampler: ColumnSampler) -> pl.DataFrame:
    is_empty = pl.col("result_count") == 0
    continue_rate = if_else(is_satisfied, if_else(intent == "explore", 0.72, 0.1), if_else(is_empty, 0.85, 0.62))
    return rows.with_columns(
        continues=sampler.bernoulli(continue_rate) & (pl.col("search_number") < _MAX_SEARCHES),
        next_query=if_else(is_empty, if_else(pl.col("error_type").is_null(), pl.col("product"), pl.col("meant"))),
        frustration=if_else(is_satisfied, pl.col("frustration") / 3, pl.col("frustration") + 1),
        clock_s=clock_s + sampler.lognormal(2, 0.5),
    )
