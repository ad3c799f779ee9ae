"""Builds the fix list (after Dan et al. 2012): selects groups on a sample, then counts them over all searches."""

from dataclasses import dataclass, field
from datetime import date
from functools import partial

import polars as pl
from pyspark.sql import DataFrame

from satisfaction_spark.analysis.coverage import Coverage, cover_dataframe
from satisfaction_spark.analysis.groups.bitmaps import Bitmaps
from satisfaction_spark.analysis.groups.candidates import generate_candidates
from satisfaction_spark.analysis.groups.categories import read_categories
from satisfaction_spark.analysis.groups.counting import count_groups
from satisfaction_spark.analysis.groups.disclosure import DisclosureRule
from satisfaction_spark.analysis.groups.items import Conditions, Itemizer, build_term_items
from satisfaction_spark.analysis.groups.members import join_query_users, select_common_queries
from satisfaction_spark.analysis.groups.refinement import find_refinement
from satisfaction_spark.analysis.groups.result_table import GROUPS_SCHEMA, build_groups_table, list_groups_to_count
from satisfaction_spark.analysis.groups.selection import select_groups
from satisfaction_spark.analysis.periods import get_validation_start
from satisfaction_spark.core import tables
from satisfaction_spark.core.attributes import AttributeProfile, profile_attributes
from satisfaction_spark.core.hashing import is_sampled
from satisfaction_spark.core.privacy import PERSON
from satisfaction_spark.core.settings import DEFAULT_SETTINGS, Settings
from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.spark.arrow import distribute_frame
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.session import open_persist_scope

_INPUT_COLUMNS = ("search_id", "user_id", "timestamp", "query", "normalized_query", "result_count", "failed", "date")


@dataclass(frozen=True)
class FixList:
    groups: pl.DataFrame
    search_count: int = 0
    candidate_count: int = 0
    miss_probability: float = 0.0
    attributes: AttributeProfile = field(default_factory=AttributeProfile)
    validation_start: date | None = None  # The first date of the validation period.


def mine(searches: DataFrame, settings: Settings = DEFAULT_SETTINGS) -> DataFrame:
    """Return the `groups` table: one row per underperforming group, ranked by excess failures."""
    tables.require_columns(searches.columns, _INPUT_COLUMNS, "The searches table")
    with open_persist_scope() as persist:
        coverage = cover_dataframe(searches, settings, persist)
        groups = find_groups(coverage, coverage.select_minable_searches()).groups
    return distribute_frame(searches.sparkSession, groups)


def find_groups(coverage: Coverage, searches: PartitionedFrame, has_custom_outcome: bool = False) -> FixList:
    """Mine the fix list from the minable `searches` of `coverage`, which may have further attributes.

    `has_custom_outcome` is whether `failed` was replaced. No term of an excluded engine's name is used as a condition.
    """
    spark, settings, attributes = searches.spark, coverage.settings, tables.list_attributes(searches.columns)
    categories = read_categories(spark, settings)
    searches = searches.filter(pl.col("failed").is_not_null())
    if not (search_count := searches.count() if has_custom_outcome else _get_judged_count(coverage)):
        return FixList(GROUPS_SCHEMA.to_frame())
    common_queries = select_common_queries(coverage)
    sample_rate = min(1.0, settings.mining.sample_searches / search_count)
    sampled_rows = searches.select(*_INPUT_COLUMNS, *attributes, PERSON).filter(
        is_sampled(pl.col("search_id"), sample_rate)
    )
    sample = sampled_rows.repartition(QUERY).pipe(join_query_users, common_queries).collect().sort("search_id")
    if sample.is_empty():
        return FixList(GROUPS_SCHEMA.to_frame(), search_count)
    disclosure = DisclosureRule.from_sample(sample, coverage.searches, settings)
    itemizer = Itemizer(profile_attributes(sample, settings, attributes), settings.input.time_zone, categories)
    split_date = get_validation_start(sample["date"].unique().sort().to_list(), settings.mining.later_share)
    items = disclosure.filter_items(itemizer.build_items(sample))
    items = items.filter(~pl.col("item").is_in(build_term_items(coverage.other_engines).implode()))
    outcomes = sample.select(
        "failed", user=pl.col("user_id").hash().rank("dense"), is_later=pl.col("date") >= split_date
    )
    candidate_set = generate_candidates(spark, outcomes, items, sample_rate, settings)
    candidates, miss_probability = candidate_set.candidates, candidate_set.miss_probability
    groups = GROUPS_SCHEMA.to_frame()
    if refinements := _select_refined_groups(candidates, outcomes, items, itemizer, disclosure, settings):
        count_keys = list_groups_to_count(refinements)
        counts = count_groups(coverage, searches, common_queries, count_keys, itemizer, split_date)
        groups = build_groups_table(counts, refinements, len(candidates), settings)
    return FixList(groups, search_count, len(candidates), miss_probability, itemizer.attributes, split_date)


def _get_judged_count(coverage: Coverage) -> int:
    """Return the number of minable searches whose `failed` is not null."""
    if coverage.has_only_result_counts:
        return coverage.counts["result_counts"]
    return coverage.counts["tracked" if coverage.is_mostly_untracked else "judged"]


def _select_refined_groups(
    candidates: list[Conditions],
    outcomes: pl.DataFrame,
    items: pl.DataFrame,
    itemizer: Itemizer,
    disclosure: DisclosureRule,
    settings: Settings,
) -> dict[Conditions, Conditions]:
    """Return a mapping from each group selected among `candidates` to its refinement."""
    bitmaps = Bitmaps(items, candidates, len(outcomes))
    failed, users = outcomes["failed"].to_numpy(), outcomes["user"].to_numpy()
    prefixes = [f"{name}=" for name in ("term", *itemizer.category_names)]
    text_items = items.filter(pl.any_horizontal(pl.col("item").str.starts_with(prefix) for prefix in prefixes))

    def is_showable(group: Conditions, branch: Conditions) -> bool:
        conditions = (*group, *branch)
        return disclosure.is_showable(conditions, Bitmaps(items, [conditions], len(outcomes)))

    return {
        group: find_refinement(outcomes, text_items, bitmaps.get_indices(group), settings, partial(is_showable, group))
        for group in select_groups(candidates, bitmaps, failed, users, settings.mining, disclosure)
    }
