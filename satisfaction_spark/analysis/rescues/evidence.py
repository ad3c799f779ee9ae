"""Generates candidate rewrites of each failing query and ranks them by evidence from the log."""

import polars as pl

from satisfaction_spark.analysis.rescues.rewrites import drop_rarest_terms, generate_respellings
from satisfaction_spark.core import text
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.tables import build_schema

# Counts of users who went from a `query` to a `rewrite`, and of searches for which the engine `suggested` it.
REWRITE_PAIRS_SCHEMA = build_schema(
    {"query": pl.String, "rewrite": pl.String}, dict.fromkeys(["tried", "succeeded", "in_goal", "suggested"], pl.Int64)
)
_RESCUES_SCHEMA = build_schema(
    {"query": pl.String, "rank": pl.Int32, "rewrite": pl.String, "kind": pl.String, "evidence": pl.String},
    dict.fromkeys(["searches", "users", "failures"], pl.Int64),
    dict.fromkeys(["retyped_users", "retyped_successes", "rewrite_searches"], pl.Int64),
    {"rewrite_success_rate": pl.Float64, "is_showable": pl.Boolean},
)

_MAX_RETYPE_GAP_S = 300
# The prior weight of each kind of rewrite, in units of users who retyped the query that way and succeeded.
_PRIORS = {"spelling": 2.5, "split": 2.5, "joined": 2.5, "suggested": 2.5, "retyped": 0.0, "shortened": 0.5}
_MIN_RETYPED_SHARE = 0.1  # Of users who retyped the query. Among many reformulations, some succeed by chance.
_MIN_GAIN = 0.2  # In success rate, for a rewrite that changes the query's meaning.
_MIN_GAIN_Z = 3
_MAX_USERS_FOR_ONE_SUCCESS = 2  # Up to this many retyping users, one success within the same goal suffices.
query, rewrite, kind, succeeded = pl.col("query"), pl.col("rewrite"), pl.col("kind"), pl.col("succeeded")


def count_rewrite_pairs(searches: pl.DataFrame, failing_queries: pl.Series) -> pl.DataFrame:
    """Return `REWRITE_PAIRS_SCHEMA` rows for `failing_queries`, from some users' sorted, complete searches."""
    columns = ("session_id", "goal_id", "timestamp", "normalized_query", "failed")
    next_search = {name: pl.col(name).shift(-1) for name in columns}
    is_within_gap = (next_search["timestamp"] - pl.col("timestamp")).dt.total_seconds() <= _MAX_RETYPE_GAP_S
    is_retyped = pl.col("failed") & (pl.col("session_id") == next_search["session_id"]) & is_within_gap
    is_retyped &= ~pl.col("switched").fill_null(False)  # Success on another engine is no evidence for this one.
    rows = searches.select(
        "user_id",
        "suggestion",
        query="normalized_query",
        rewrite=pl.when(is_retyped).then(next_search["normalized_query"]),
        succeeded=~next_search["failed"],
        in_goal=pl.col("goal_id") == next_search["goal_id"],
    ).filter(query.is_in(failing_queries.implode()))
    users = rows.drop_nulls("rewrite").group_by("query", "rewrite", "user_id").agg(pl.col("succeeded", "in_goal").any())
    retypes = users.group_by("query", "rewrite").agg(pl.col("succeeded", "in_goal").sum(), tried=pl.len())
    suggestion = text.normalize_query(pl.col("suggestion"))
    suggestions = rows.drop_nulls("suggestion").group_by(query, rewrite=suggestion).len("suggested")
    return pl.concat([retypes, suggestions], how="diagonal").fill_null(0).filter(rewrite != query, rewrite != "")


def derive_rewrites(failing_queries: pl.Series, vocabulary: pl.DataFrame) -> pl.DataFrame:
    """Return the `rewrite`s of each `query` that need only the vocabulary, with their `kind` and prior `discount`."""
    # Discount a respelling by how far its score is below the best one for its query.
    discount = ((pl.col("fit") - pl.col("fit").max().over("query")) / 2).exp()
    respellings = generate_respellings(failing_queries, vocabulary, max_edits=2).with_columns(discount=discount)
    shortened_queries = drop_rarest_terms(failing_queries, vocabulary).with_columns(kind=pl.lit("shortened"))
    return pl.concat([respellings, shortened_queries], how="diagonal")


def build_rewrite_candidates(derived_rewrites: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return one row per `query` and `rewrite`, with its `kind` and `prior`.

    `pairs` has each query's top `REWRITE_PAIRS_SCHEMA` rows, with `retyping_users`, its total of `tried`.
    """
    retyping_users = pl.col("retyping_users")
    accepts_single_user = (pl.col("in_goal") > 0) & (retyping_users <= _MAX_USERS_FOR_ONE_SUCCESS)
    is_supported = (succeeded >= _MIN_RETYPED_SHARE * retyping_users) & ((succeeded > 1) | accepts_single_user)
    candidates = [  # In order of precedence for `kind`.
        derived_rewrites.filter(kind != "shortened"),
        pairs.filter(pl.col("suggested") > 0).select(query, rewrite, kind=pl.lit("suggested")),
        derived_rewrites.filter(kind == "shortened"),
        pairs.filter(succeeded > 0, is_supported).select(query, rewrite, kind=pl.lit("retyped")),
    ]
    prior = kind.replace_strict(_PRIORS) * pl.col("discount").fill_null(1)
    rows = pl.concat(candidates, how="diagonal").with_columns(prior=prior)
    return rows.group_by("query", "rewrite").agg(kind.first(), pl.col("prior").sum())


def rank_candidates(candidates: pl.DataFrame, totals: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Return the `rescues` table from `candidates`, which has the counts of `REWRITE_PAIRS_SCHEMA`.

    `totals` has `searches`, `users`, `judged`, `failures` and `unanswered` for each `query` that was typed.
    """
    rewrite_totals = totals.select(pl.all().name.prefix("rewrite_")).rename({"rewrite_query": "rewrite"})
    rows = candidates.join(totals, on="query").join(rewrite_totals, on="rewrite", how="left")
    judged, failures = (pl.col(f"rewrite_{name}").fill_null(0) for name in ("judged", "failures"))
    rate = pl.when(judged > 0).then(1 - failures / judged)
    smoothed_rate = (judged - failures + 1) / (judged + 2)
    is_respelled = ~kind.is_in(["retyped", "shortened"])
    query_rate = 1 - pl.col("failures") / pl.col("judged")
    std_error = (0.25 / pl.col("judged") + 0.25 / judged).sqrt()
    # Some queries fail half the time by chance, so require a significant gain unless the query always fails.
    min_gain = pl.when(query_rate == 0).then(_MIN_GAIN).otherwise(pl.max_horizontal(_MIN_GAIN, _MIN_GAIN_Z * std_error))
    meets_min_gain = is_respelled | (judged == 0) | (smoothed_rate - query_rate >= min_gain)
    has_results = (2 * pl.col("rewrite_unanswered") <= pl.col("rewrite_searches")).fill_null(True)
    evidence = (
        pl.when((succeeded > 0) & (2 * succeeded >= pl.col("tried"))).then(pl.lit("retyped"))
        .when(rate >= 0.5).then(pl.lit("typed"))
        .when(rate < 0.5).then(pl.lit("failed"))
        .otherwise(pl.lit("untried"))
    )  # fmt: skip
    # A respelling that occurs in the log has twice the prior.
    weight = (pl.col("prior") * (1 + (is_respelled & (judged > 0))) + succeeded) * (1 + smoothed_rate)
    # Dropping a term only adds results, so it does not help a query that usually has results.
    lacks_results = (2 * pl.col("unanswered") >= pl.col("searches")).fill_null(True)
    is_useful = (kind != "shortened") | (succeeded > 1) | lacks_results
    rows = rows.filter(meets_min_gain, has_results, is_useful).sort(-weight, "rewrite")
    rows = rows.with_columns(
        pl.col("rewrite_searches").fill_null(0),
        rank=pl.int_range(1, pl.len() + 1).over("query"),
        evidence=evidence,
        retyped_users="tried",
        retyped_successes=succeeded,
        rewrite_success_rate=rate,
        is_showable=False,  # A placeholder, which `flag_showable_rescues` replaces.
    )
    rows = rows.filter(pl.col("rank") <= settings.rescue.max_rewrites).sort(-pl.col("failures"), "query", "rank")
    return rows.select(_RESCUES_SCHEMA.names()).cast(_RESCUES_SCHEMA)
