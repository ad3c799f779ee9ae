"""Generates candidate groups: the itemsets that MLlib's FPGrowth finds frequent among failed searches."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from pyspark.ml.fpm import FPGrowth
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from scipy import special

from satisfaction_spark.analysis.groups.items import TERM_PREFIX, Conditions, explode_items
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.spark.arrow import collect_frame, distribute_frame

# FPGrowth cannot cap an itemset's length, and k co-occurring items give 2^k itemsets. To bound the work, each basket
# has only the items of its search that are most associated with failure.
_MAX_BASKET_ITEMS, _MAX_BASKET_TERMS = 12, 5
# Failures are downsampled until a group at minimum support has the expected count. A candidate needs the minimum count.
_EXPECTED_COUNT, _MIN_COUNT = 60, 36
_MAX_ITEM_SHARE = 0.98


@dataclass(frozen=True)
class CandidateSet:
    candidates: list[Conditions]
    miss_probability: float  # The probability that sampling misses a group at minimum support.
    items: list[str]  # All frequent items, including those in no basket.


def generate_candidates(
    spark: SparkSession, sample: pl.DataFrame, items: pl.DataFrame, sample_rate: float, settings: Settings
) -> CandidateSet:
    """Mine the showable `items`. `sample` is `sample_rate` of all searches, and has `failed` for their `rows`."""
    support = max(settings.mining.min_support * len(sample), settings.mining.min_users * sample_rate, 1)
    keep_rate = min(1.0, _EXPECTED_COUNT / support)
    is_exact = keep_rate == 1 and sample_rate >= 1
    min_count = math.ceil(support) if is_exact else max(1, round(support * keep_rate * _MIN_COUNT / _EXPECTED_COUNT))
    ranked_items = _rank_items(sample, items, min_count)
    failed_rows = sample.with_row_index("row").filter("failed").sample(fraction=keep_rate, seed=0)["row"]
    baskets = _build_baskets(ranked_items, pl.repeat(False, len(sample), eager=True).scatter(failed_rows, True))
    names = ranked_items["item"].to_list()
    if len(baskets) < min_count:
        return CandidateSet([], 0.0, names)
    # Each further partition would get its own copy of most of the tree, and Spark measures each copy about ten times.
    miner = FPGrowth(minSupport=(min_count - 0.5) / len(baskets), numPartitions=1)
    model = miner.fit(distribute_frame(spark, baskets))
    short_itemsets = model.freqItemsets.where(F.size("items") <= settings.mining.max_conditions)
    itemsets = collect_frame(short_itemsets.select("items"))["items"].to_list()
    candidates = sorted(tuple(sorted(names[index] for index in itemset)) for itemset in itemsets)
    miss_probability = 0.0 if is_exact else float(special.pdtr(min_count - 1, support * keep_rate))
    return CandidateSet(candidates, miss_probability, names)


def _rank_items(sample: pl.DataFrame, items: pl.DataFrame, min_count: int) -> pl.DataFrame:
    """Return the items that are frequent enough, in descending order of association with failure."""
    items, failed = items.filter(pl.col("rows").list.len() >= min_count), sample["failed"].to_numpy()
    failure_counts = pl.Series([np.count_nonzero(failed[rows.to_numpy()]) for rows in items["rows"]], dtype=pl.UInt32)
    counts = items.with_columns(n=pl.col("rows").list.len(), y=failure_counts)
    searches, failures = pl.col("n"), pl.col("y")
    rate = float(failed.mean())
    frequent_items = counts.filter(failures >= min_count, searches < _MAX_ITEM_SHARE * len(sample))
    association = (failures - searches * rate) / (searches * (1 - searches / len(sample))).sqrt()
    return frequent_items.sort(-association, "item").select("item", "rows")


def _build_baskets(ranked_items: pl.DataFrame, is_mined: pl.Series) -> pl.DataFrame:
    """Return one row per search that `is_mined`, with its `items` as indices into `ranked_items`."""
    rows, is_term = explode_items(ranked_items), ranked_items["item"].str.starts_with(TERM_PREFIX)
    rows = rows.filter(is_mined.gather(rows["row"])).cast({"number": pl.Int32}).sort("row", "number")
    rows = rows.with_columns(is_term=is_term.gather(rows["number"]))
    rows = rows.filter(~pl.col("is_term") | (pl.col("is_term").cum_sum().over("row") <= _MAX_BASKET_TERMS))
    return rows.group_by("row", maintain_order=True).agg(items=pl.col("number").head(_MAX_BASKET_ITEMS)).select("items")
