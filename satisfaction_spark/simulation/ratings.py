"""Simulates the raters' labels from the latent state, each rater's `rating_bias`, and noise."""

import polars as pl
from numpy.random import Generator

from satisfaction_spark.simulation.column_sampler import ColumnSampler, if_else

is_satisfied, rating_bias = pl.col("satisfied"), pl.col("rating_bias")


def simulate_labels(
    rng: Generator, searches: pl.DataFrame, events: pl.DataFrame, session_ends: pl.DataFrame, has_reasons: bool
) -> pl.DataFrame:
    searches = searches.filter("is_rater").with_columns(time_s="search_s")
    clicks = events.filter("is_rater", action="click")
    sessions = searches.group_by("need_id", maintain_order=True).agg(
        pl.col("user_id", "time_s", "rating_bias", "difficulty").first(),
        searches=pl.len(),
        utility=1.6 * is_satisfied.last() + 1.2 * is_satisfied.mean() - 0.25 * (~is_satisfied).sum(),
        failure_share=(~is_satisfied).mean(),
    )
    search_sampler, session_sampler = ColumnSampler(rng, searches), ColumnSampler(rng, sessions)
    log_odds = if_else(is_satisfied, 2.2, -2.0) + rating_bias
    searches = searches.with_columns(is_rated_satisfied=search_sampler.bernoulli_logit(log_odds))
    rating = 1.9 + pl.col("utility") + rating_bias + session_sampler.normal(0.7)
    sessions = sessions.with_columns(rating=rating.round().clip(1, 5))
    good_reason = if_else("answer_shown", pl.lit("answer"), pl.lit("snippet"))
    reason = if_else("is_rated_satisfied", good_reason, pl.lit("poor_results"))
    is_random_reason = search_sampler.bernoulli(0.25)
    reason = if_else(is_random_reason, search_sampler.choice(["answer", "snippet", "poor_results"]), reason)
    is_struggling = session_sampler.bernoulli_logit(6 * pl.col("failure_share") - 2.8)

    switches = session_ends.filter("is_rater", "has_switch").with_columns(time_s="search_s")
    switch_sampler = ColumnSampler(rng, switches)
    is_dissatisfied = switch_sampler.bernoulli_logit(if_else(is_satisfied, -1.5, 1.5))
    other_reason = switch_sampler.choice({"coverage": 0.6, "other": 0.4})
    switches = switches.with_columns(reason=if_else(is_dissatisfied, pl.lit("dissatisfaction"), other_reason))
    is_frustrated = search_sampler.bernoulli_logit(1.5 * pl.col("frustration") - 2.4 - rating_bias)
    is_difficult = search_sampler.bernoulli_logit(2.2 * pl.col("difficulty") + 0.6 * pl.col("frustration") - 1)
    is_click_satisfied = ColumnSampler(rng, clicks).bernoulli_logit(if_else("is_useful", 2.0, -2.0))
    is_good_abandonment = if_else(pl.col("clicks") == 0, pl.col("is_rated_satisfied"))

    def build_labels(task: str, rows: pl.DataFrame, label: pl.Expr, reason: pl.Expr | None = None) -> pl.DataFrame:
        reason = reason if has_reasons and reason is not None else pl.lit(None, pl.String)
        rows = rows.select("user_id", "time_s", task=pl.lit(task), label=label.cast(pl.Float64), reason=reason)
        return rows.drop_nulls("label")

    labels = [
        build_labels("query_satisfaction", searches, pl.col("is_rated_satisfied")),
        build_labels("good_abandonment", searches, is_good_abandonment, reason),
        build_labels("frustration", searches, is_frustrated),
        build_labels("difficulty", searches, is_difficult),
        build_labels("click_satisfaction", clicks, is_click_satisfied),
        build_labels("session_satisfaction", sessions, pl.col("rating") >= 4),
        build_labels("graded_satisfaction", sessions, pl.col("rating")),
        build_labels("switch_reason", switches, pl.col("reason") == "dissatisfaction", pl.col("reason")),
        build_labels("struggling", sessions, if_else(pl.col("searches") > 1, is_struggling)),
    ]
    return pl.concat(labels)
