"""Builds the per-user pass that outputs one row per engine switch, and the sums of the shares that describe them."""

from collections.abc import Sequence
from datetime import date
from functools import partial

import polars as pl

from satisfaction_spark.analysis.shares import SHARE_SUMS_SCHEMA, build_indicators, compute_share_sums
from satisfaction_spark.core import tables, text
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import get_next, get_previous
from satisfaction_spark.learning.switching.session_summaries import extract_session_edges
from satisfaction_spark.spark.multi_output import MultiOutputTransform
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

SWITCHES_SCHEMA = tables.build_schema(
    {"user_id": pl.String, "timestamp": tables.UTC_DATETIME, "search_id": pl.String, "query_change": pl.String},
    {"method": pl.String, "failed_before": pl.Boolean, "paid_off": pl.Boolean, "date": pl.Date},
)

_ENGINE_NAMES = ["google", "bing", "yahoo", "yandex", "baidu", "duckduckgo", "ecosia", "naver", "sogou"]
_MAX_NAVIGATION_S = 30
_MIN_DEFECTION_WEEKS = 2
_INPUT_COLUMNS = (
    *("search_id", "session_id", "user_id", "timestamp", "search_number", "normalized_query", "reformulation"),
    *("reformulated", "switched", "failed", "trail", "session_start", "session_end", "date"),
)


def build_switching_pass(
    searches: PartitionedFrame, window_dates: Sequence[date], has_engines: bool, settings: Settings
) -> MultiOutputTransform:
    """Return the pass with the outputs `switches`, and `share_sums`, which covers `window_dates` and is not stored."""
    rows = searches.select(
        *_INPUT_COLUMNS, engine="engine" if "engine" in searches.columns else pl.lit(None, pl.String)
    )
    transform = partial(_build_outputs, window_dates=window_dates, has_engines=has_engines, settings=settings)
    schemas = {"share_sums": SHARE_SUMS_SCHEMA, "switches": SWITCHES_SCHEMA}
    return MultiOutputTransform(rows, transform, schemas, temporary_tables=["share_sums"])


def _build_outputs(
    searches: pl.DataFrame, window_dates: Sequence[date], has_engines: bool, settings: Settings
) -> dict[str, pl.DataFrame]:
    sessions, is_in_window = build_engine_sessions(searches), pl.col("date").is_in(window_dates)
    rows = searches.join(sessions.filter("switched"), on="session_id", how="semi", maintain_order="left")
    switches = extract_switches(FeatureContext(rows, settings)) if len(rows) else SWITCHES_SCHEMA.to_frame()
    sums = sum_switch_shares(sessions.filter(is_in_window), switches.filter(is_in_window), has_engines)
    return {"share_sums": sums, "switches": switches}


def build_engine_sessions(searches: pl.DataFrame) -> pl.DataFrame:
    """Return one row per session, with its `first_engine` and `last_engine`, and whether it had a switch."""
    first_columns = ["user_id", "session_start", "date", "switched"]
    rows = searches.with_columns(pl.col("switched").max().over("session_id"))
    return extract_session_edges(
        rows.select("session_id", "search_number", "engine", *first_columns), first_columns, ["engine"]
    )


def sum_switch_shares(sessions: pl.DataFrame, switches: pl.DataFrame, has_engines: bool) -> pl.DataFrame:
    """Return the `SHARE_SUMS_SCHEMA` rows of sessions, switches and users by category."""
    session_flags = {"sessions/within_session": pl.col("switched")}
    switch_flags = {
        **build_indicators(pl.col("query_change"), ["same", "related", "different"], "query_change/"),
        **build_indicators(pl.col("method"), ["browser", "navigation", "query_for_engine"], "method/"),
        "outcome/failed_before": pl.col("failed_before"),
        "outcome/paid_off": pl.when("failed_before").then("paid_off"),
    }
    sums = [compute_share_sums(switches, switch_flags)]
    if has_engines:
        previous_engine = pl.col("last_engine").shift().over("user_id", order_by="session_start")
        session_flags["sessions/between_sessions"] = pl.col("first_engine") != previous_engine
        user_flags = build_indicators(pl.col("kind"), ["loyal", "oscillating", "defected"], "users/")
        sums.append(compute_share_sums(classify_user_loyalty(sessions), user_flags))
    return pl.concat([*sums, compute_share_sums(sessions, session_flags)]).cast(SHARE_SUMS_SCHEMA)


def classify_user_loyalty(sessions: pl.DataFrame) -> pl.DataFrame:
    """Classify users by the engine on which most of each week's sessions began (White et al. 2010).

    `kind` is `loyal` if that engine never changes, `defected` (a long-term switch) if it changed once and then stayed
    for two active weeks, and otherwise `oscillating`. It is null for users with under three active weeks.
    """
    engine, week = pl.col("first_engine"), pl.col("date").dt.truncate("1w").alias("week")
    counts = sessions.drop_nulls("first_engine").group_by("user_id", week, engine).len()
    weeks = counts.sort("week", "len", engine).unique(["user_id", "week"], keep="last", maintain_order=True)
    weeks = weeks.with_columns(changes=engine.rle_id().over("user_id"))
    changes = pl.col("changes")
    users = weeks.group_by("user_id").agg(changes.max(), weeks=pl.len(), changed_weeks=(changes > 0).sum())
    kind = (
        pl.when(changes == 0).then(pl.lit("loyal"))
        .when(changes == 1, pl.col("changed_weeks") >= _MIN_DEFECTION_WEEKS).then(pl.lit("defected"))
        .otherwise(pl.lit("oscillating"))
    )  # fmt: skip
    return users.select("user_id", kind=pl.when(pl.col("weeks") > _MIN_DEFECTION_WEEKS).then(kind))


def extract_switches(context: FeatureContext) -> pl.DataFrame:
    """Return one row per search that ended in a switch. Columns about the destination are null if it was not logged."""
    action, engine = pl.col("action"), pl.col("_engine")
    query, next_query = pl.col("normalized_query"), pl.col("next_query")
    action_times = context.steps.group_by("row").agg(
        switch_s=pl.col("after_s").filter(action == "switch").min(),
        visits_s=pl.col("after_s").filter(action == "visit"),
    )
    rows = context.searches.with_columns(has_destination=get_next(engine) != engine)
    rows = rows.with_columns(
        next_query=pl.when("has_destination").then(get_next(query)),
        paid_off=pl.when("has_destination").then(~get_next(pl.col("failed"))),
        destination=pl.when("has_destination").then(get_next(engine)).str.to_lowercase(),
        earlier_query=get_previous(query),
        failed_earlier=get_previous(pl.col("failed")),
    )
    rows = rows.filter("switched").join(action_times, on="row", how="left", maintain_order="left")
    name = query.str.replace_all(r"^(?:https?://)?(?:www\.)?|\.[a-z.]{2,6}/?$| search$", "")
    is_engine_query = (name == pl.col("destination")).fill_null(False) | name.is_in(_ENGINE_NAMES)
    # A query for the other engine's name is only navigation, so the switch is attributed to the previous search.
    source_query = pl.when(is_engine_query).then("earlier_query").otherwise(query)
    source_terms, next_terms = text.extract_content_terms(source_query), text.extract_content_terms(next_query)
    change = (
        pl.when(next_query == source_query).then(pl.lit("same"))
        .when(source_terms.list.set_intersection(next_terms).list.len() > 0).then(pl.lit("related"))
        .when(next_query != source_query).then(pl.lit("different"))
    )  # fmt: skip
    lead_s = pl.col("switch_s") - pl.col("visits_s")
    method = (
        pl.when(is_engine_query).then(pl.lit("query_for_engine"))
        .when(lead_s.list.eval(pl.element().is_between(0, _MAX_NAVIGATION_S)).list.any()).then(pl.lit("navigation"))
        .otherwise(pl.lit("browser"))
    )  # fmt: skip
    failed_before = pl.when(is_engine_query).then("failed_earlier").otherwise("failed")
    rows = rows.with_columns(query_change=change, method=method, failed_before=failed_before)
    return rows.select(SWITCHES_SCHEMA.names()).cast(SWITCHES_SCHEMA)
