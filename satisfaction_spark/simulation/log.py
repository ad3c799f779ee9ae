"""Simulates one block of users and returns the tables that `simulate` writes."""

import numpy as np
import polars as pl

from satisfaction_spark.core.tables import UTC_DATETIME, build_schema
from satisfaction_spark.ingest.schema import OPTIONAL_COLUMNS
from satisfaction_spark.simulation import behaviour, population, ratings, results, switching
from satisfaction_spark.simulation.catalogue import Catalogue
from satisfaction_spark.simulation.population import SimulationConfig

USERS_PER_BLOCK = 15_000

_KEYS = {"user_id": pl.String, "timestamp": UTC_DATETIME}
_NATIVE_COLUMNS = (
    *("query", "page", "result_count", "result_ids", "suggestion", "suggestion_applied", "answer_shown"),
    *("position", "result_id", "value", "x", "y"),
)
_NATIVE_TYPES = {name: OPTIONAL_COLUMNS[name] for name in _NATIVE_COLUMNS}
_ATTRIBUTES = dict.fromkeys(("device", "market", "browser", "category", "arm", "engine", "account_id"), pl.String)
# On a session's last search before any switch: the true log-odds of one, and its user-independent terms.
_SWITCH_TRUTH = dict.fromkeys(("switch_log_odds", "switch_pull", "switch_cue"), pl.Float64)
SIMULATED_SCHEMAS = {
    "events": build_schema({**_KEYS, "action": pl.String, **_NATIVE_TYPES, **_ATTRIBUTES, "date": pl.Date}),
    "labels": build_schema({"task": pl.String, **_KEYS, "label": pl.Float64, "reason": pl.String, "date": pl.Date}),
    # One row per search: its latent state.
    "truth": build_schema({**_KEYS, "satisfied": pl.Boolean, "meant": pl.String, **_SWITCH_TRUTH, "date": pl.Date}),
    # Only block 0 has rows of these two tables, dated `first_date`.
    "products": build_schema(dict.fromkeys(("result_id", "title", "description"), pl.String), {"date": pl.Date}),
    "judgments": build_schema({"query": pl.String, "result_id": pl.String, "grade": pl.Int32, "date": pl.Date}),
}


def simulate_block(block_index: int, config: SimulationConfig) -> dict[str, pl.DataFrame]:
    """Return the tables of `SIMULATED_SCHEMAS`. The seed includes `block_index`, so any cluster gives the same log."""
    rng = np.random.default_rng([config.seed, block_index])
    user_numbers = range(block_index * USERS_PER_BLOCK, min((block_index + 1) * USERS_PER_BLOCK, config.user_count))
    users = population.simulate_users(rng, user_numbers, config)
    needs = population.simulate_needs(rng, users, config)
    rounds = [behaviour.simulate_searches(rng, needs, config)]
    device_needs = switching.simulate_other_device_needs(rng, rounds[0][0], needs.columns)
    rounds.append(behaviour.simulate_searches(rng, device_needs, config))
    searches, events = (pl.concat(parts, how="diagonal_relaxed") for parts in zip(*rounds, strict=True))
    session_ends = switching.simulate_session_ends(rng, searches)
    engine_needs = switching.simulate_other_engine_needs(rng, session_ends, needs.columns)
    engine_searches, engine_events = behaviour.simulate_searches(rng, engine_needs, config)
    searches = pl.concat([searches, engine_searches]).sort("need_id", "search_s")
    switched_need_ids = session_ends.filter("has_switch")["need_id"].implode()
    events = events.filter((pl.col("action") != "exit") | ~pl.col("need_id").is_in(switched_need_ids))
    events = pl.concat([events, switching.build_switch_events(session_ends), engine_events], how="diagonal_relaxed")
    catalogue = Catalogue.generate(config)
    # Use a separate generator, so that a change to the result lists does not change the users' behaviour.
    results_rng = np.random.default_rng([config.seed, block_index, 1])
    events = results.add_result_ids(results_rng, events, searches, catalogue, config.has_faults)
    duplicates = events.filter(rng.random(len(events)) < 0.002)
    switch_truth = session_ends.select("need_id", "search_s", *_SWITCH_TRUTH)
    outputs = {
        "events": pl.concat([events, duplicates]).sort("time_s", maintain_order=True),
        "labels": ratings.simulate_labels(rng, searches, events, session_ends, config.has_reasons),
        "truth": searches.join(switch_truth, on=["need_id", "search_s"], how="left").with_columns(time_s="search_s"),
    }
    timestamp = ((pl.col("time_s") * 1000).cast(pl.Int64) * 1000).cast(UTC_DATETIME)
    outputs = {name: rows.with_columns(timestamp=timestamp, date=timestamp.dt.date()) for name, rows in outputs.items()}
    for name, rows in (("products", catalogue.build_documents()), ("judgments", catalogue.build_judgments(config))):
        outputs[name] = (rows.clear() if block_index else rows).with_columns(date=config.first_date)
    return {name: outputs[name].select(schema.names()).cast(schema) for name, schema in SIMULATED_SCHEMAS.items()}
