"""Tests of failure group mining on synthetic searches."""

import numpy as np
import polars as pl
import pytest

from satisfaction_spark import mine
from satisfaction_spark.analysis.coverage import select_covered_searches
from satisfaction_spark.analysis.groups.items import Itemizer
from satisfaction_spark.analysis.groups.members import select_members
from satisfaction_spark.analysis.groups.mining import find_groups
from satisfaction_spark.core.attributes import AttributeProfile
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.spark.arrow import collect_frame, distribute_frame
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.spark.session import open_persist_scope
from tests.support import START_TIME

WORDS = ["sofa", "lamp", "rug", "desk", "mobile", "bora bora", "chair", "shelf", "table", "bed"]
device, market, query = pl.col("device"), pl.col("market"), pl.col("query")
is_mobile = device == "mobile"


def generate_searches(failure_rate, seed=0, user_count=1_500, user_effect_std=0.4, text=query):
    """Return one row per search. Each user has one device and market, a random search count and a log-odds offset."""
    rng = np.random.default_rng(seed)
    user_indices = np.repeat(np.arange(user_count), rng.geometric(0.1, user_count))
    searches = pl.DataFrame(
        {
            "user_id": user_indices.astype(str),
            "device": rng.choice(["mobile", "desktop", "tablet"], user_count)[user_indices],
            "market": rng.choice(list("abcde"), user_count)[user_indices],
            "query": rng.choice(WORDS, len(user_indices)),
            "noise": rng.normal(0, user_effect_std, user_count)[user_indices] + rng.logistic(size=len(user_indices)),
        }
    ).with_columns(query=text)
    return searches.with_columns(
        search_id=pl.int_range(pl.len()).cast(pl.String),
        normalized_query=query,
        timestamp=START_TIME,
        date=START_TIME.date(),
        result_count=50,
        failed=pl.col("noise") < (failure_rate / (1 - failure_rate)).log(),
    ).drop("noise")


def mine_groups(spark, searches, **mining_settings):
    return collect_frame(mine(distribute_frame(spark, searches), Settings(mining=mining_settings))).sort("rank")


def build_failure_rate(*cases):
    return pl.coalesce(*(pl.when(condition).then(rate) for condition, rate in cases), 0.25)


@pytest.mark.parametrize("sample_searches", [400_000, 6_000])
def test_only_injected_groups_are_found_with_exact_counts(spark, sample_searches):
    injected_groups = {
        ("device=mobile", "market=a"): is_mobile & (market == "a"),
        ("device=mobile", "term=mobile"): is_mobile & (query == "mobile"),
        ("term=bora",): query == "bora bora",
    }
    searches = generate_searches(build_failure_rate(*((condition, 0.8) for condition in injected_groups.values())))
    groups, baseline_rate = mine_groups(spark, searches, sample_searches=sample_searches), searches["failed"].mean()
    assert set(map(tuple, groups["conditions"])) == set(injected_groups)
    assert groups["excess_failures"].is_sorted(descending=True)
    for group in groups.iter_rows(named=True):
        group_searches = searches.filter(injected_groups[tuple(group["conditions"])])
        assert (group["searches"], group["users"], group["failures"]) == (
            len(group_searches),
            group_searches["user_id"].n_unique(),
            group_searches["failed"].sum(),
        )
        assert (group["baseline_rate"], group["excess_failures"]) == pytest.approx(
            (baseline_rate, group_searches["failed"].sum() - baseline_rate * len(group_searches))
        )
        assert baseline_rate < group["ci_low"] < group["failure_rate"] < group["ci_high"]
        assert set(group["examples"]) <= set(group_searches["query"])


@pytest.mark.parametrize("seed", range(4))
def test_variance_between_users_produces_no_group(spark, seed):
    assert mine_groups(
        spark, generate_searches(pl.lit(0.3 + seed / 8), seed, user_count=100 * 2**seed, user_effect_std=2)
    ).is_empty()


def test_a_subgroup_is_kept_only_if_its_failure_rate_exceeds_its_parent(spark):
    assert mine_groups(spark, generate_searches(build_failure_rate((is_mobile, 0.55))))["conditions"].to_list() == [
        ["device=mobile"]
    ]
    groups = mine_groups(
        spark, generate_searches(build_failure_rate((is_mobile & (query == "sofa"), 0.95), (is_mobile, 0.55)))
    )
    assert groups["conditions"].to_list() == [["device=mobile"], ["device=mobile", "term=sofa"]]


def test_a_long_popular_query_is_one_group(spark):
    long_query = " ".join(f"word{letter}{letter}" for letter in "abcdefghijklmnopqrstuvwxyzαβ")
    searches = generate_searches(
        build_failure_rate((query == long_query, 0.9999)), text=query.replace("rug", long_query)
    )
    assert mine_groups(spark, searches).select("searches", "examples").rows() == [
        ((searches["query"] == long_query).sum(), [long_query])
    ]


def test_one_heavy_user_is_not_a_group(spark):
    searches = generate_searches(pl.lit(0.25))
    heavy_user_searches = searches.head(900).with_columns(
        user_id=pl.lit("heavy"), search_id="h" + pl.col("search_id"), market=pl.lit("z"), failed=True
    )
    assert mine_groups(spark, pl.concat([searches, heavy_user_searches])).is_empty()


def test_a_popularity_group_is_counted_and_selected_across_partitions(spark):
    index = pl.row_index()
    is_rare = index % 4 == 0
    text = pl.when(is_rare).then(pl.format("item{}", index // 8)).otherwise(query.replace("bora bora", "bora"))
    searches = generate_searches(build_failure_rate((is_rare, 0.7)), user_count=500, text=text)
    rare_searches, fix_lists = searches.filter(is_rare), []
    with open_persist_scope() as persist:
        for partition_count in (1, 4):
            rows = PartitionedFrame.from_spark(distribute_frame(spark, searches), partition_count).persist(persist)
            coverage = select_covered_searches(rows, Settings(), persist)
            fix_lists.append(find_groups(coverage, coverage.searches).groups)
        itemizer = Itemizer(AttributeProfile(["device"]), "UTC")
        members = select_members(coverage, coverage.searches, ("device=mobile", "popularity=rare"), itemizer)
        assert set(members.select("search_id").collect()["search_id"]) == set(
            rare_searches.filter(is_mobile)["search_id"]
        )
    assert fix_lists[0].equals(fix_lists[1])
    assert fix_lists[1].select("conditions", "searches", "failures", "examples").rows() == [
        (["popularity=rare"], len(rare_searches), rare_searches["failed"].sum(), [])
    ]
