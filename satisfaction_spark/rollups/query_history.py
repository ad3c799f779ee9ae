"""Computes each query's cumulative totals across all users, by date, from counts that can be stored per date."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial

import numpy as np
import polars as pl

from satisfaction_spark.core import hashing
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.tables import (
    HISTORY_COUNTS,
    PAST_IS_SHARED,
    QUERY,
    QUERY_DAYS,
    THROUGH_IS_SHARED,
    build_schema,
)
from satisfaction_spark.spark.multi_output import MultiOutputTransform
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.session import PersistFunction

_KEY = [QUERY, "date"]
# Each user or person sets one of 63 bits. That can only undercount them, and unlike a distinct count it is mergeable.
_BITMAPS, _BITMAP_SIZE = ("users", "people"), 63
# One row per query and date. A search counts only if its session ended by the end of its date, so that its outcome was
# known on the next.
QUERY_DAYS_SCHEMA = build_schema(
    {QUERY: pl.String}, dict.fromkeys(_BITMAPS, pl.Int64), dict.fromkeys(HISTORY_COUNTS, pl.Int32), {"date": pl.Date}
)
_PAST_SCHEMA = build_schema({f"_past_{name}": pl.Int64 for name in HISTORY_COUNTS}, {PAST_IS_SHARED: pl.Boolean})
_HISTORY_SCHEMA = build_schema(
    {QUERY: pl.String, "date": pl.Date, "partitions": pl.List(pl.UInt16), THROUGH_IS_SHARED: pl.Boolean},
    {f"_through_{name}": pl.Int64 for name in HISTORY_COUNTS},
    _PAST_SCHEMA,
)
_MERGED_COUNTS = (pl.col(_BITMAPS).bitwise_or(), pl.col(HISTORY_COUNTS).sum())


@dataclass(frozen=True)
class QueryHistory:
    """The history of the queries of `searches`. Only counts are shuffled: the searches stay in their partitions."""

    searches: PartitionedFrame
    settings: Settings
    persist: PersistFunction
    partition_count: int  # By query.
    # Of all dates before those of `searches`: `QUERY_DAYS_SCHEMA` rows, and the pairs of `user_id` and `account_id`.
    earlier_days: PartitionedFrame | None = None
    earlier_links: PartitionedFrame | None = None

    @cached_property
    def _partial_days(self) -> PartitionedFrame:
        """`QUERY_DAYS_SCHEMA` rows for each `partition` of users, partitioned by query."""
        count_days = partial(_count_query_days, partition_count=self.searches.partition_count)
        schema = build_schema(QUERY_DAYS_SCHEMA, {"partition": pl.UInt16})
        flags = self.searches.select(_build_flags(self.searches.columns, self.settings))
        counts = flags.map(count_days, schema, *filter(None, [self.earlier_links]))
        return counts.repartition_by_bucket(QUERY, self.partition_count).persist(self.persist)

    @cached_property
    def totals(self) -> PartitionedFrame:
        """One row per query and date, with totals before that date (`_past_*`) and through it (`_through_*`).

        Totals are null until `privacy.min_users` user ids have typed the query. A served model includes them, so they
        may be used only once that many people have, which `PAST_IS_SHARED` and `THROUGH_IS_SHARED` record. Models
        without `requires_shared_history` were fitted on the totals alone.
        """
        days = self._partial_days
        if self.earlier_days:
            days = days.pipe(_prepend_earlier_totals, self.earlier_days)
        accumulate = partial(_accumulate_totals, min_users=self.settings.privacy.min_users)
        return days.map(accumulate, _HISTORY_SCHEMA).persist(self.persist)

    def build_query_days_transform(self) -> MultiOutputTransform:
        """Return the transform that produces the table `QUERY_DAYS` for the dates of `searches`."""
        return MultiOutputTransform(self._partial_days, _merge_query_days, {QUERY_DAYS: QUERY_DAYS_SCHEMA}, key=QUERY)

    def add_past_totals(self, searches: PartitionedFrame) -> PartitionedFrame:
        """Join the `_past_*` columns to `searches`, which are partitioned like `self.searches`."""
        totals = self.totals.filter(pl.col("_past_searches").is_not_null()).select(*_KEY, *_PAST_SCHEMA, "partitions")
        totals = totals.pipe(lambda rows: rows.explode("partitions", empty_as_null=False))
        totals = totals.route(lambda rows: rows["partitions"].to_numpy(), searches.partition_count)
        return searches.join(totals.select(pl.exclude("partitions")), _KEY, "left")


def _merge_counts(rows: pl.LazyFrame, keys: list[str]) -> pl.DataFrame:
    """Streaming bounds the memory for a long history, and is several times as fast for a bitwise aggregate."""
    return rows.group_by(keys).agg(*_MERGED_COUNTS).collect(engine="streaming")


def _merge_query_days(partial_days: pl.DataFrame) -> dict[str, pl.DataFrame]:
    days = _merge_counts(partial_days.lazy().filter(pl.col("searches") > 0), _KEY)
    return {QUERY_DAYS: days.select(QUERY_DAYS_SCHEMA.names()).cast(QUERY_DAYS_SCHEMA)}


def _build_flags(columns: list[str], settings: Settings) -> list[pl.Expr]:
    local_end = pl.col("session_end").dt.convert_time_zone(settings.input.time_zone).dt.replace_time_zone(None)
    date_end_s = (pl.col("date").cast(pl.Int64) + 1) * 86_400
    is_complete = local_end.dt.epoch("s") + settings.sessions.gap_minutes * 60 < date_end_s
    conditions = {
        "searches": pl.lit(True),
        "judged": pl.col("failed").is_not_null(),
        "failures": pl.col("failed"),
        "clicked": pl.col("clicks") > 0,
        "empty": pl.col("result_count") == 0,
    }
    account = pl.col("account_id") if "account_id" in columns else pl.lit(None, pl.String).alias("account_id")
    flags = ((is_complete & conditions[name]).alias(name) for name in HISTORY_COUNTS)
    return [pl.col(*_KEY, "user_id"), account, *flags]


def _count_query_days(flags: pl.DataFrame, *earlier_links: pl.DataFrame, partition_count: int) -> pl.DataFrame:
    def get_bits(ids: pl.Series) -> pl.Series:
        return pl.Series(np.int64(1) << hashing.hash_text(ids) % _BITMAP_SIZE) * ids.is_not_null()

    links = [rows.with_columns(date=date.min) for rows in earlier_links]
    logins = pl.concat([flags.select("user_id", "account_id", "date").drop_nulls(), *links])
    user_bits = get_bits(flags["user_id"])
    person_bits = get_bits(_identify_people(flags, logins)) if len(logins) else user_bits
    bits = {"users": pl.col("searches") * user_bits, "people": pl.col("searches") * person_bits}
    partition = int(hashing.assign_partitions(flags["user_id"].head(1), partition_count)[0])
    return _merge_counts(flags.lazy().with_columns(**bits), _KEY).with_columns(partition=partition)


def _identify_people(searches: pl.DataFrame, logins: pl.DataFrame) -> pl.Series:
    """Follow `privacy.build_person` with only the logins through each date, so that no later one changes that date."""
    accounts = logins.group_by("user_id", "account_id").agg(pl.col("date").min()).sort("date", "account_id")
    users = accounts.group_by("user_id").agg(
        first_account=pl.col("account_id").first(),
        linked_from=pl.col("date").first(),
        ambiguous_from=pl.col("date").slice(1).first(),
    )
    person = (
        pl.when(pl.col("account_id").is_not_null()).then("account " + pl.col("account_id"))
        .when(pl.col("date") >= pl.col("ambiguous_from")).then(None)
        .when(pl.col("date") >= pl.col("linked_from")).then("account " + pl.col("first_account"))
        .otherwise("user_id")
    )  # fmt: skip
    return searches.join(users, on="user_id", how="left", maintain_order="left").select(person).to_series()


def _prepend_earlier_totals(days: pl.LazyFrame, earlier_days: pl.LazyFrame) -> pl.LazyFrame:
    """Add one row without a date per query of `days`."""
    totals = _merge_counts(earlier_days.join(days, on=QUERY, how="semi"), [QUERY])
    return pl.concat([days, totals.lazy()], how="diagonal_relaxed")


def _accumulate_totals(days: pl.DataFrame, min_users: int) -> pl.DataFrame:
    # Most queries never reach `min_users`, and are dropped before the sort.
    queries = _merge_counts(days.lazy(), [QUERY]).filter(pl.col("users").bitwise_count_ones() >= min_users)
    rows = days.lazy().join(queries.lazy().select(QUERY).with_row_index("query_id"), on=QUERY)
    rows = rows.group_by("query_id", *_KEY).agg(*_MERGED_COUNTS, partitions="partition")
    days = rows.sort("query_id", "date").collect(engine="streaming")
    query_ids = days["query_id"]
    days = days.with_columns(
        pl.col(HISTORY_COUNTS).cast(pl.Int64).cum_sum().over(query_ids),
        *(pl.Series(name, _accumulate_bits(days[name].to_numpy(), query_ids.to_numpy())) for name in _BITMAPS),
    )
    has_users, has_people = (pl.col(name).bitwise_count_ones() >= min_users for name in _BITMAPS)
    totals = {name: pl.when(has_users).then(name) for name in HISTORY_COUNTS} | {"is_shared": has_people}
    has_previous = pl.lit(query_ids == query_ids.shift())
    days = days.with_columns(
        **{f"_through_{name}": total for name, total in totals.items()},
        **{f"_past_{name}": pl.when(has_previous).then(total.shift()) for name, total in totals.items()},
    )
    return days.drop_nulls(["date", "_through_searches"])


def _accumulate_bits(bitmaps: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Return the running bitwise OR within each run of `group_ids`. Each step doubles the rows that it covers."""
    bitmaps, offset = bitmaps.copy(), 1
    while (is_same_group := group_ids[offset:] == group_ids[:-offset]).any():
        bitmaps[offset:] |= bitmaps[:-offset] * is_same_group
        offset *= 2
    return bitmaps
