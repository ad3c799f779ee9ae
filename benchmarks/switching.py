"""Savenkov's comparison of switch detectors, on simulated logs with personal habits and without.

Usage: switching.py [USERS]
"""

import sys

import numpy as np
import polars as pl
from scipy.special import expit

from satisfaction_spark import sessionize, train
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.learning import measures
from satisfaction_spark.learning.model import EnsembleConfig, build_features
from satisfaction_spark.learning.tasks.task import get_task
from satisfaction_spark.simulation.population import SWITCH_HABIT_STD, SWITCH_STYLE_STD, SimulationConfig
from satisfaction_spark.simulation.simulator import build_simulation
from satisfaction_spark.simulation.switching import ENGINE_QUERY_SHARE
from satisfaction_spark.spark.arrow import collect_frame
from satisfaction_spark.spark.session import get_spark

HISTORY_RANGES = [(0, 2), (3, 5), (6, 10), (11, 20), (21, 999)]


def compute_upper_bounds(sessions, truth, config):
    """Return switch probabilities from the true satisfaction, with user habits inferred, ignored or known."""
    truth = truth.drop_nulls("switch_pull").sort("timestamp")
    rows = sessions.with_row_index("unit").sort("timestamp")
    rows = rows.join_asof(truth, on="timestamp", by="user_id", strategy="forward", check_sortedness=False).sort("unit")
    # A session entirely on the rival engine has no final row in `truth`, and cannot switch.
    rows = rows.with_columns(pl.col("switch_pull", "switch_log_odds").fill_null(-99), pl.col("switch_cue").fill_null(0))
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    habit, style = (
        grid.ravel() * config.has_habits for grid in np.meshgrid(nodes * SWITCH_HABIT_STD, nodes * SWITCH_STYLE_STD)
    )
    pull, cue = (rows[name].to_numpy()[:, None] for name in ("switch_pull", "switch_cue"))
    probabilities = expit(pull + habit + style * cue)
    log_likelihoods = np.log(np.where(rows["y"].to_numpy()[:, None] == 1, probabilities, 1 - probabilities).clip(1e-9))
    cumulative = np.cumsum(log_likelihoods, axis=0) - log_likelihoods
    first_rows = rows.select(pl.col("unit").min().over("user_id")).to_series().to_numpy()
    posterior = np.exp(cumulative - cumulative[first_rows]) * np.outer(weights, weights).ravel()
    inferred = (posterior * probabilities).sum(axis=1) / posterior.sum(axis=1)
    by_assumption = {
        "ceiling: habits inferred": inferred,
        "ceiling: habits ignored": expit(rows["switch_pull"].to_numpy()),
        "ceiling: habits known": expit(rows["switch_log_odds"].to_numpy()),
    }
    # A query for the rival's name reveals the switch, to both the model and the upper bounds.
    return {
        name: np.where(rows["names_rival"], 1, values * (1 - ENGINE_QUERY_SHARE) / (1 - values * ENGINE_QUERY_SHARE))
        for name, values in by_assumption.items()
    }


def compare_detectors(spark, config):
    tables = build_simulation(spark, config).build_tables(lambda blocks: blocks.localCheckpoint())
    searches = sessionize(tables["events"].drop("date")).searches.localCheckpoint()
    global_families = [family for family in get_task("switch").families if family != "switch_personal"]
    full, impersonal = (
        train(searches, tasks=["switch"], settings=Settings(training={"families": families}))[0]["switch"]
        for families in ({}, {"switch": global_families})
    )
    examples, held_out = full.dataset.examples, full.held_out
    features = build_features(examples.context, examples.task, full.model.families, full.model.states)
    names_rival = examples.map_to_units((examples.context.searches["query"] == "rival").to_numpy())
    sessions = examples.keys.select("user_id", "timestamp").with_columns(y=examples.y, names_rival=names_rival)
    # Exclude the baseline, because the best one is the user's switch rate, a personal feature.
    no_baseline = EnsembleConfig(impersonal.model.size.trees, (0.25, 0.75, 0))
    impersonal_margins = impersonal.model.predict_margins(examples.context, [no_baseline], held_out.rows)[0]
    systems = {
        "number of queries": held_out.baselines["more_searches"],
        "duration": held_out.baselines["duration"],
        "the user's rate": held_out.baselines["users_switch_rate"],
        "global Markov": features["switch_global.timed_markov"].to_numpy()[held_out.rows],
        "personal Markov": features["switch_personal.timed_markov"].to_numpy()[held_out.rows],
        "model without personal features": impersonal_margins,
        "full model": held_out.raw_scores,
    }
    bounds = compute_upper_bounds(sessions, collect_frame(tables["truth"]), config)
    systems |= {name: values[held_out.rows] for name, values in bounds.items()}
    qualities = measures.bootstrap_quality(held_out.y, list(systems.values()), held_out.users, False)
    resampled = dict(zip(systems, qualities.T, strict=True))
    print(f"\nSimulated, habits {'on' if config.has_habits else 'off'}: AUC on the last {len(held_out.y):,} sessions")
    for name, values in systems.items():
        low, high = measures.compute_interval(resampled[name])
        lead = measures.compute_interval(resampled["full model"] - resampled[name])
        print(
            f"  {name:32} {held_out.compute_quality(values):.3f} ({low:.3f} to {high:.3f})"
            f"   full model's lead {lead[0]:+.3f} to {lead[1]:+.3f}"
        )
    session_counts = features["switch_personal.sessions"].to_numpy()[held_out.rows]
    for min_count, max_count in HISTORY_RANGES:
        rows = (session_counts >= min_count) & (session_counts <= max_count)
        aucs = [measures.compute_quality(held_out.y[rows], systems[name][rows], False) for name in list(systems)[5:8]]
        print(
            f"  {min_count} to {max_count} earlier sessions ({rows.sum():,}): "
            f"without {aucs[0]:.3f}, full {aucs[1]:.3f}, ceiling {aucs[2]:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    user_count = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    for has_habits in (True, False):
        compare_detectors(get_spark(), SimulationConfig(user_count=user_count, day_count=84, has_habits=has_habits))
