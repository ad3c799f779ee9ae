"""Selects the searches that rates and the fix list cover, and detects which outcomes they have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl
from pyspark.sql import DataFrame

from satisfaction_spark.core import privacy
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.rollups.query_totals import QueryTotals
from satisfaction_spark.sessions.outcomes import mask_untracked_failures
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame, partition_searches
from satisfaction_spark.spark.partitioning import NARROW_ROWS_PER_PARTITION
from satisfaction_spark.spark.session import PersistFunction

_UNUSED_COLUMNS = (
    "trail",
    "cursor",
    "result_ids",
    "session_id",
    "goal_id",
)  # By every function that takes a DataFrame.


@dataclass(frozen=True)
class Coverage:
    """The input of an analysis. Both frames are partitioned by user, and have the column `privacy.PERSON`."""

    searches: PartitionedFrame  # On the site's own engines.
    all_searches: PartitionedFrame  # On every engine.
    settings: Settings
    persist: PersistFunction
    own_engines: Sequence[str]
    other_engines: Mapping[str, float]  # Each excluded engine, with its share of all searches.
    counts: Mapping[str, int]  # Of `searches`: see `_build_count_columns`.

    @property
    def search_count(self) -> int:
        return self.counts["searches"]

    @property
    def has_click_outcomes(self) -> bool:
        """Whether `failed` can be both true and false."""
        return self.counts["tracked"] > 0

    @property
    def has_only_result_counts(self) -> bool:
        """Whether the log has result counts and no clicks."""
        return self.counts["result_counts"] > 0 and not (self.counts["click_counts"] or self.has_click_outcomes)

    @property
    def is_mostly_untracked(self) -> bool:
        return 2 * self.counts["tracked"] < self.search_count

    @cached_property
    def query_totals(self) -> QueryTotals:
        """The one aggregation of `searches` by query. It is computed by the first action that reads it."""
        return QueryTotals.from_searches(self.searches, self.counts["accounts"] > 0, self.settings, self.persist)

    def mask_failures(self, searches: PartitionedFrame) -> PartitionedFrame:
        """Without click tracking, a search with no results counts as failed, unless most searches have no tracking.

        Those certain failures would then outnumber the searches that could have succeeded, and inflate every rate.
        """
        return searches.pipe(mask_untracked_failures) if self.is_mostly_untracked else searches

    def replace_searches(self, searches: PartitionedFrame) -> Self:
        """Return the coverage of the same rows with other columns, such as `failed` by another outcome."""
        return self if searches is self.searches else replace(self, searches=searches)

    def select_minable_searches(self) -> PartitionedFrame:
        """Return the searches to mine. Without clicks, `failed` means no results, so `result_count` is set to null."""
        if not self.has_only_result_counts:
            return self.searches
        return self.searches.with_columns(failed=pl.col("result_count") == 0, result_count=pl.lit(None, pl.Int64))


def cover_dataframe(
    searches: DataFrame, settings: Settings, persist: PersistFunction, all_engines: bool = False
) -> Coverage:
    rows = partition_searches(searches.drop(*_UNUSED_COLUMNS), NARROW_ROWS_PER_PARTITION, persist)
    return select_covered_searches(rows, settings, persist, all_engines)


def select_covered_searches(
    searches: PartitionedFrame, settings: Settings, persist: PersistFunction, all_engines: bool = False
) -> Coverage:
    """Select the searches on the site's own engines, or on every engine if `all_engines` is true."""
    columns, limit = _build_count_columns(searches.columns), settings.limits.attribute_values
    engine = pl.col("engine") if "engine" in searches.columns and not all_engines else pl.lit(None)

    def sum_by_engine(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.group_by("engine").sum().head(limit + 1)

    flags = searches.select(*(flag.cast(pl.Int64).alias(name) for name, flag in columns.items()), engine=engine)
    counts = flags.with_columns(pl.col("engine").cast(pl.String)).reduce(sum_by_engine)
    if len(counts) > limit:
        raise UserError(
            f"The column `engine` has over {limit:,} values. Map it to another name with input.columns, or raise "
            "limits.attribute_values."
        )
    search_counts = dict(
        counts.sort("searches", "engine", descending=[True, False]).select("engine", "searches").rows()
    )
    other_engines = {} if all_engines else find_other_engines(search_counts, settings)
    is_other_engine = pl.col("engine").is_in(list(other_engines)).fill_null(False)
    own_counts = counts.filter(~is_other_engine).drop("engine").sum()
    totals = own_counts.row(0, named=True) | {"accounts": int(counts["accounts"].sum())}
    if privacy.PERSON not in searches.columns:  # First, because the search with the account may be on another engine.
        searches = searches.with_columns(privacy.build_person(has_accounts=totals["accounts"] > 0))
    else:
        totals["accounts"] = max(totals["accounts"], 1)
    own_searches = searches.filter(~is_other_engine) if other_engines else searches
    own_engines = sorted(set(filter(None, search_counts)) - other_engines.keys())
    coverage = Coverage(own_searches, searches, settings, persist, own_engines, other_engines, totals)
    return coverage.replace_searches(coverage.mask_failures(own_searches))


def select_earlier_searches(searches: PartitionedFrame, coverage: Coverage) -> PartitionedFrame:
    """Return the `searches` from before the window of `coverage` that are on the site's own engines.

    Those are the window's, except on a date when none of them was in use, as before a change of engine.
    """
    if "engine" not in searches.columns:
        return coverage.mask_failures(searches)
    keys, settings = ["date", "engine"], coverage.settings

    def find_excluded_engines(search_counts: dict[str | None, int]) -> set[str]:
        if settings.input.own_engine is not None:  # A null engine keeps a date without them from being an error.
            return set(find_other_engines({None: 0} | search_counts, settings))
        engines, other_engines = set(filter(None, search_counts)), set(find_other_engines(search_counts, settings))
        is_in_use = not (engines - other_engines).isdisjoint(coverage.own_engines)
        return engines.difference(coverage.own_engines) if is_in_use else other_engines

    counts = searches.select(*keys, searches=pl.lit(1, pl.Int64)).reduce(lambda rows: rows.group_by(keys).sum())
    excluded_keys = [
        (day, engine)
        for (day,), rows in counts.group_by("date")
        for engine in find_excluded_engines(dict(rows.select("engine", "searches").rows()))
    ]
    exclusions = pl.DataFrame(excluded_keys, counts.select(keys).schema, orient="row")
    return coverage.mask_failures(searches.pipe(lambda rows: rows.join(exclusions.lazy(), on=keys, how="anti")))


def _build_count_columns(columns: list[str]) -> dict[str, pl.Expr]:
    """Return whether a search counts in each of `Coverage.counts`. `accounts` is counted over every engine."""

    def is_known(name: str) -> pl.Expr:
        return pl.col(name).is_not_null() if name in columns else pl.lit(False)

    return {
        "searches": pl.repeat(True, pl.len()),
        "judged": is_known("failed"),
        "tracked": is_known("abandoned" if "abandoned" in columns else "failed"),
        "result_counts": is_known("result_count"),
        "click_counts": is_known("clicks"),
        "accounts": is_known("account_id"),
    }


def find_other_engines(search_counts: Mapping[str | None, int], settings: Settings) -> dict[str, float]:
    """Return the share of searches of each engine that is not an own engine. A null engine counts as own."""
    search_count = sum(search_counts.values())
    shares = {engine: count / search_count for engine, count in search_counts.items() if engine is not None}
    if (configured_engines := settings.input.own_engine) is None:
        own_engines = {engine for engine, share in shares.items() if share >= settings.audit.own_engine_share}
    else:
        own_engines = {engine for engine in shares if engine.lower() in map(str.lower, configured_engines)}
    if shares and not own_engines and None not in search_counts:
        if configured_engines is not None:
            raise UserError(f"input.own_engine is {configured_engines}, and no search has such a value of `engine`.")
        return {}
    return {engine: share for engine, share in shares.items() if engine not in own_engines}
