"""Pairs a person's consecutive sessions that continue one search task on different devices.

Pairs are found from a few narrow columns. Trails are then read, and measures computed, for the paired sessions only.
"""

from collections.abc import Callable
from functools import partial

import polars as pl

from satisfaction_spark.core import tables, text
from satisfaction_spark.core.privacy import PERSON
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.learning.features.context import build_labeled_context
from satisfaction_spark.learning.switching.session_summaries import (
    SESSION_MEASURES,
    SESSION_SUMMARY_SCHEMA,
    SummaryFunction,
    extract_session_edges,
    select_context_columns,
    summarize_sessions,
)
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.partitioning import WIDE_ROWS_PER_PARTITION

_EDGE_COLUMNS = ("user_id", "account_id", "device", "session_start", "session_end", PERSON)
# One row per pair and side. `pair_id`, `pair_user_id` and `PERSON` are those of the later session.
_MEMBER_SCHEMA = tables.build_schema(
    dict.fromkeys(["session_id", "user_id", "device", "pair_id", "pair_user_id"], pl.String),
    {PERSON: pl.Int64, "gap_s": pl.Int64},
)
_MEASURED_MEMBER_SCHEMA = tables.build_schema(_MEMBER_SCHEMA, SESSION_SUMMARY_SCHEMA)


def find_device_pairs(
    searches: PartitionedFrame,
    settings: Settings,
    context_rows: PartitionedFrame | None = None,
    summarize: SummaryFunction = summarize_sessions,
    has_accounts: bool = True,
) -> PartitionedFrame:
    """Return one row per pair, partitioned by `PERSON`. The columns of the earlier session are named `before_*`.

    `searches` has `PERSON`. `summarize` is applied to `context_rows`, by default `searches`: the same searches, with
    any labels from `add_external_labels`. If `has_accounts` is false, nothing is shuffled.
    """
    members = _measure_members(searches, context_rows or searches, summarize, settings, has_accounts)
    return (members.repartition(PERSON) if has_accounts else members).pipe(_join_members)


def build_device_features(searches: PartitionedFrame, settings: Settings) -> PartitionedFrame:
    """Return one row per later session of a pair, with `_before_NAME` for each measure of the earlier session.

    The result is partitioned as `searches` is, by the bucket of the later session's `user_id`.
    """
    nulls = {PERSON: pl.lit(None, pl.Int64)} | ({} if "device" in searches.columns else {"device": pl.lit(None, str)})
    members = _measure_members(searches.with_columns(**nulls), searches, summarize_sessions, settings, True)
    pairs = members.repartition_by_bucket("pair_user_id", searches.partition_count).pipe(_join_members)
    features = {f"_before_{name}": f"before_{name}" for name in (*SESSION_MEASURES, "device")}
    return pairs.select("session_id", **features, _before_gap_s="gap_s", _before_next_device="device")


def _measure_members(
    searches: PartitionedFrame,
    context_rows: PartitionedFrame,
    summarize: SummaryFunction,
    settings: Settings,
    has_accounts: bool,
) -> PartitionedFrame:
    """Return both sessions of each pair with their measures, each in the partition of its own user."""
    rows = searches.select("session_id", "search_number", "normalized_query", *_EDGE_COLUMNS)
    extract_edges = partial(extract_session_edges, first_columns=_EDGE_COLUMNS, edge_columns=["normalized_query"])
    edge_schema, has_account = extract_edges(rows.schema.to_frame()).schema, pl.col("account_id").is_not_null()

    def pair_by(key: str) -> Callable[[pl.DataFrame], pl.DataFrame]:
        return partial(_pair_sessions, key=key, settings=settings)

    anonymous_rows = rows.filter(~has_account) if has_accounts else rows
    members = anonymous_rows.map(extract_edges, edge_schema).map(pair_by("user_id"), _MEMBER_SCHEMA)
    if has_accounts:
        edges = rows.filter(has_account).map(extract_edges, edge_schema).repartition("account_id")
        account_members = edges.map(pair_by("account_id"), _MEMBER_SCHEMA)
        account_members = account_members.repartition_by_bucket("user_id", searches.partition_count)
        members = members.pipe(lambda *parts: pl.concat(parts), account_members)
    return members.pipe(partial(_add_measures, summarize=summarize, settings=settings), context_rows)


def _pair_sessions(edges: pl.DataFrame, key: str, settings: Settings) -> pl.DataFrame:
    """Return the members of each pair: a session that continues the previous session of its `key` on another device.

    The previous session has ended, and its last query and the new first query share at least half the terms of the
    shorter one.
    """
    order = edges.select(pl.arg_sort_by(pl.col(key).hash(), "session_start", "session_id")).to_series()
    gap_s = pl.col("session_start").dt.epoch("s") - pl.col("session_end").dt.epoch("s").shift()
    timeline = edges.select(key, "device", "session_start", "session_end")[order]
    candidates = timeline.with_columns(after=order, before=order.shift(), gap_s=gap_s).filter(
        pl.col(key) == pl.col(key).shift(),
        pl.col("device") != pl.col("device").shift(),
        pl.col("gap_s").is_between(0, settings.switching.device_gap_hours * 3600),
    )
    candidates = candidates.with_columns(
        last=edges["last_normalized_query"][candidates["before"]],
        first=edges["first_normalized_query"][candidates["after"]],
    )
    candidates = candidates.with_columns(
        text.extract_content_terms(pl.col(name)).alias(name) for name in ("first", "last")
    )
    first_terms, last_terms = pl.col("first"), pl.col("last")
    shared_count = first_terms.list.set_intersection(last_terms).list.len()
    min_count = pl.min_horizontal(first_terms.list.len(), last_terms.list.len())
    pairs = candidates.filter(shared_count > 0, 2 * shared_count >= min_count)
    pair_keys = edges[pairs["after"]].select(PERSON, pair_id="session_id", pair_user_id="user_id", gap_s=pairs["gap_s"])
    sessions = edges.select("session_id", "user_id", "device")
    return pl.concat(sessions[pairs[side]].hstack(pair_keys) for side in ("before", "after"))


def _add_measures(
    lazy_members: pl.LazyFrame, context_rows: pl.LazyFrame, summarize: SummaryFunction, settings: Settings
) -> pl.LazyFrame:
    """Join the measures to the members. `context_rows` is filtered as it is read, so it is never in memory whole."""
    if (members := lazy_members.collect(engine="in-memory")).is_empty():
        return _MEASURED_MEMBER_SCHEMA.to_frame(eager=False)
    # A label is matched to the nearest of all its user's sessions or clicks.
    key = "user_id" if "_label" in context_rows.collect_schema() else "session_id"
    rows = select_context_columns(context_rows).filter(pl.col(key).is_in(members[key].implode()))
    searches = rows.collect(engine="in-memory")
    chunk_indices = searches["user_id"].hash() % (len(searches) // WIDE_ROWS_PER_PARTITION + 1)
    chunks = searches.with_columns(_chunk=chunk_indices).partition_by("_chunk", include_key=False)
    summaries = pl.concat(summarize(build_labeled_context(chunk, settings)) for chunk in chunks)
    return members.join(summaries, on="session_id").lazy()


def _join_members(members: pl.LazyFrame) -> pl.LazyFrame:
    is_later = pl.col("session_id") == pl.col("pair_id")
    before_columns = pl.col("session_id", "user_id", "device", *SESSION_MEASURES).name.prefix("before_")
    earlier_sessions = members.filter(~is_later).select("pair_id", before_columns)
    return members.filter(is_later).join(earlier_sessions, on="pair_id").drop("pair_id", "pair_user_id")
