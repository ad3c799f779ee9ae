"""Aggregates searches by query, once for all the analyses that need totals across users."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from satisfaction_spark.core import privacy
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.tables import QUERY, build_schema
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.session import PersistFunction

# `judged` searches have a known `failed`. `unanswered` ones have at most `no_answer.few_results` results. `exemplary`
# ones succeeded without a suggestion, so their terms are spelled correctly.
_COUNT_NAMES = ("searches", "users", "judged", "failures", "result_counts", "unanswered", "exemplary")
_COUNTS_SCHEMA = build_schema({QUERY: pl.String}, dict.fromkeys(_COUNT_NAMES, pl.UInt32))
_TOTALS_SCHEMA = build_schema(_COUNTS_SCHEMA, {"is_shared": pl.Boolean})  # Typed by `privacy.min_users` people.


@dataclass(frozen=True)
class QueryTotals:
    rows: PartitionedFrame  # With `_TOTALS_SCHEMA`, persisted, and partitioned as by `repartition(QUERY)`.

    @staticmethod
    def from_searches(
        searches: PartitionedFrame, has_accounts: bool, settings: Settings, persist: PersistFunction
    ) -> "QueryTotals":
        """Without accounts, a person is a user. Users are in one partition each, so their counts add up."""

        def get_column(name: str, dtype: type[pl.DataType]) -> pl.Expr:
            return pl.col(name) if name in searches.columns else pl.lit(None, dtype)

        failed, result_count = pl.col("failed"), get_column("result_count", pl.Int64)
        flags = searches.select(
            QUERY,
            *[privacy.PERSON] * has_accounts,
            searches=True,
            users=(pl.col(QUERY).hash(1) ^ pl.col("user_id").hash(2)).is_first_distinct(),
            judged=failed.is_not_null(),
            failures=failed,
            result_counts=result_count.is_not_null(),
            unanswered=result_count <= settings.no_answer.few_results,
            exemplary=~failed & (get_column("suggestion", pl.String).fill_null("") == ""),
        )
        min_people = settings.privacy.min_users
        people_schema = {privacy.PERSON: pl.List(pl.Int64)} if has_accounts else {}
        counts = flags.map(
            partial(_count_partition, min_people=min_people), build_schema(_COUNTS_SCHEMA, people_schema)
        )
        totals = counts.repartition(QUERY).map(partial(_merge_counts, min_people=min_people), _TOTALS_SCHEMA)
        return QueryTotals(totals.persist(persist))

    def look_up(self, queries: pl.Series) -> pl.DataFrame:
        """Return the totals of those of `queries` that were typed."""
        return self.rows.filter(pl.col(QUERY).is_in(queries.implode())).collect()

    def select_top(self, count_name: str, limit: int, condition: pl.Expr | bool = True) -> pl.DataFrame:
        """Return the totals of the `limit` queries that meet `condition` and have the highest `count_name`."""
        return _collect_top_rows(self.rows.filter(condition), QUERY, count_name, limit)


def collect_top_counts(counts: PartitionedFrame, key: str, limit: int) -> pl.DataFrame:
    """Return the `limit` values of `key` with the highest total of `searches`, in descending order of that total."""

    def sum_by_key(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.group_by(key).agg(pl.col("searches").cast(pl.Int64).sum())

    schema = pl.Schema({key: pl.String, "searches": pl.Int64})
    totals = counts.map(sum_by_key, schema).repartition(key).map(sum_by_key, schema)
    return _collect_top_rows(totals, key, "searches", limit)


def _collect_top_rows(totals: PartitionedFrame, key: str, count_name: str, limit: int) -> pl.DataFrame:
    """Return the `limit` rows with the highest `count_name`, sorted. Ties go to the lowest `key`."""

    def select_rows(rows: pl.DataFrame) -> pl.DataFrame:
        min_count = rows[count_name].top_k(limit).min() or 0
        higher_rows = rows.filter(pl.col(count_name) > min_count)
        tied_rows = rows.filter(pl.col(count_name) == min_count)
        return pl.concat([higher_rows, tied_rows.sort(key).head(limit - len(higher_rows))])

    return totals.reduce(select_rows).sort(count_name, key, descending=[True, False])


def _count_partition(flags: pl.DataFrame, min_people: int) -> pl.DataFrame:
    people = [privacy.sample_people(min_people)] * (privacy.PERSON in flags)
    return flags.group_by(QUERY).agg(pl.col(_COUNT_NAMES).sum(), *people)


def _merge_counts(counts: pl.DataFrame, min_people: int) -> pl.DataFrame:
    totals = (
        counts.group_by(QUERY).agg(pl.col(_COUNT_NAMES).sum()).with_columns(is_shared=pl.col("users") >= min_people)
    )
    if privacy.PERSON not in counts:
        return totals
    people = counts.select(QUERY, privacy.PERSON).explode(privacy.PERSON, empty_as_null=True)
    person_counts = people.group_by(QUERY).agg(people=privacy.count_people())
    return totals.join(person_counts, on=QUERY).with_columns(is_shared=pl.col("people") >= min_people)
