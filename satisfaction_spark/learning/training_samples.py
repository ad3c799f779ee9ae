"""Collects samples of whole users, or of queries, that fit in the driver's memory."""

from collections.abc import Sequence

import polars as pl
from pyspark.sql import DataFrame

from satisfaction_spark.core.privacy import PERSON
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.learning.datasets import resolve_families
from satisfaction_spark.learning.features.context import FeatureContext, build_labeled_context, mask_unshared_history
from satisfaction_spark.learning.search_context import SearchContext
from satisfaction_spark.learning.splits import UnsupportedTaskError
from satisfaction_spark.learning.switching.engine_comparison import compare_engines, find_main_engine
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.session import get_driver_heap_bytes

_UNLABELLED_SEARCHES = 30_000  # Sampled in addition to the labelled users, for unsupervised encoders.
_MAX_QUERIES = 50_000
_HEAP_BYTES_PER_SEARCH = 6_000  # JVM heap bytes needed to transfer one search to Python, with a safety margin.


def sample_users(context: SearchContext, tasks: Sequence[str]) -> FeatureContext:
    share = _get_search_limit(context) / max(context.extent.search_count, 1)
    sample = _enrich_searches(context, tasks).sample_users(share, context.settings.training.seed)
    return _build_context(sample.collect(), context.settings)


def sample_rated_users(
    context: SearchContext, labels: DataFrame, tasks: Sequence[str]
) -> tuple[FeatureContext, pl.DataFrame]:
    """Return a sample of the users in `labels` and of the other users, and the labels of that sample."""
    seed, search_count, limit = context.settings.training.seed, context.extent.search_count, _get_search_limit(context)
    label_rows = PartitionedFrame.from_spark(labels, context.searches.partition_count).persist(context.history.persist)
    rated_count = context.searches.join(label_rows, "user_id", "semi").count() if search_count > limit else search_count
    rated_share = limit / max(rated_count, labels.count() // 10, 1)
    searches = _enrich_searches(context, tasks)
    rated_rows = searches.join(label_rows, "user_id", "semi").sample_users(rated_share, seed)
    other_rows = searches.join(label_rows, "user_id", "anti").sample_users(
        _UNLABELLED_SEARCHES / max(search_count, 1), seed
    )
    sample = rated_rows.pipe(lambda *parts: pl.concat(parts), other_rows).collect()
    sampled_labels = label_rows.sample_users(rated_share, seed).collect()
    return _build_context(sample, context.settings), sampled_labels.sort("line").drop("line")


def sample_queries(context: SearchContext) -> FeatureContext:
    """Return the first search of each query issued on two engines. `user_id` is the query, so folds group by query."""
    searches, settings, query = context.searches, context.settings, pl.col("normalized_query")
    if (main_engine := find_main_engine(searches)) is None:
        raise UnsupportedTaskError("the log shows only one engine")
    comparisons = compare_engines(context.add_person(), main_engine, settings).filter(pl.col("z") != 0)
    comparisons = comparisons.reduce(
        lambda rows: rows.sort(-pl.col("other_users").cast(pl.Int64), query).head(_MAX_QUERIES)
    )
    rows = searches.filter(query.is_in(comparisons["normalized_query"].implode()))
    first_searches = rows.reduce(lambda rows: rows.sort("timestamp", "search_id").filter(query.is_first_distinct()))
    labels = comparisons.select(query, _other_is_better=pl.col("z") > 0)
    keys = dict.fromkeys(("user_id", "session_id", "goal_id"), query)
    # Each query has at least `privacy.min_users` people, so it may count as one person.
    keys |= {"search_number": pl.lit(1, pl.Int32), PERSON: query.hash().reinterpret(signed=True)}
    return _build_context(first_searches.join(labels, on="normalized_query").with_columns(**keys), settings)


def _get_search_limit(context: SearchContext) -> float:
    """Return `training.max_searches`, or less if the driver's heap is small, as with spark-submit's default of 1 GB."""
    heap_limit = get_driver_heap_bytes(context.searches.spark) / _HEAP_BYTES_PER_SEARCH
    return min(context.settings.training.max_searches, heap_limit)


def _enrich_searches(context: SearchContext, tasks: Sequence[str]) -> PartitionedFrame:
    return context.enrich_searches([family for task in tasks for family in resolve_families(task, context.settings)])


def _build_context(sample: pl.DataFrame, settings: Settings) -> FeatureContext:
    return mask_unshared_history(build_labeled_context(sample, settings))
