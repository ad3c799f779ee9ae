"""Compares a ranker fitted on one group's searches with one fitted on all searches (Hassan et al. 2013).

The dates are split into three consecutive periods: for features, for fitting and for testing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from pyspark.sql import SparkSession

from satisfaction_spark.analysis.periods import get_training_end
from satisfaction_spark.analysis.queries.behaviour import filter_by_queries
from satisfaction_spark.analysis.relevance import ndcg
from satisfaction_spark.analysis.relevance.click_judgments import select_listed_searches
from satisfaction_spark.analysis.relevance.impressions import build_impressions
from satisfaction_spark.analysis.relevance.position_bias import QUERY_RESULT_KEY, PositionBias
from satisfaction_spark.analysis.relevance.ranker_features import GOOD_ABANDONMENT_COLUMN, add_features
from satisfaction_spark.analysis.relevance.reference_data import read_judgments
from satisfaction_spark.core.documents.rankers import RankerComparison, RankerSummary
from satisfaction_spark.core.hashing import is_sampled
from satisfaction_spark.core.settings import Settings, TrainingSettings
from satisfaction_spark.core.tables import QUERY, SEARCHES, build_schema
from satisfaction_spark.learning.features.dcg import compute_gain
from satisfaction_spark.learning.model import Ensemble
from satisfaction_spark.learning.trainer import fit_regressor
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

MISSING_DAYS = {"days": "For a ranker, log at least three days: for its features, for fitting it and for testing it."}
MISSING_GROUPS = {
    "groups": "A ranker is made for a group of the fix list, and there is no current one: run `satisfaction mine`."
}

_RANKINGS = ("logged", "general", "specialised")
_KEY_COLUMNS = ("search_id", "user_id", *QUERY_RESULT_KEY, "date", "clicked")
_SEARCH_COLUMNS = ("search_id", "user_id", QUERY, "date")
_SAMPLE_SCHEMA = build_schema(
    {name: SEARCHES[name] for name in _SEARCH_COLUMNS},
    {"result_id": pl.String, "clicked": pl.Int32, "position": pl.Int32},
)
_MIN_CLICKED_SEARCHES = 50  # Searches with a click on a listed result, per group, in both the fit and test periods.
_SUSPECT_NDCG = 0.98


@dataclass(frozen=True)
class RankerPeriods:
    features_until: date
    fitted_until: date

    @staticmethod
    def from_dates(dates: Sequence[date]) -> "RankerPeriods | None":
        """Split the dates into a half and two quarters. Return None if there are under three."""
        first, second = get_training_end(dates, 0.5), get_training_end(dates, 0.25)
        return RankerPeriods(first, second) if first and second and first < second else None


@dataclass(frozen=True)
class RankerSampler:
    """Collects bounded samples of impressions after the feature period."""

    searches: PartitionedFrame  # Every covered search, optionally with `GOOD_ABANDONMENT_COLUMN`.
    search_count: int
    queries: pl.Series  # Only their listed searches are used.
    periods: RankerPeriods
    bias: PositionBias
    settings: Settings

    def select_rows(self, searches: PartitionedFrame) -> PartitionedFrame:
        return filter_by_queries(select_listed_searches(searches), self.queries)

    def collect_sample(self, searches: PartitionedFrame, max_search_count: int) -> pl.DataFrame:
        """Sample `searches`, which has at most `max_search_count` rows. `attention` is the position propensity."""
        depth, training = self.settings.relevance.depth, self.settings.training
        rows = self.select_rows(searches).filter(pl.col("date") > self.periods.features_until)
        if max_search_count > (sample_size := 2 * training.max_fit_rows / depth):
            search_count = int(rows.select(pl.len().cast(pl.Int64)).collect().to_series().sum())
            rows = rows.filter(is_sampled(pl.col("search_id"), sample_size / max(search_count, 1), training.seed))
        rows = rows.select(*_SEARCH_COLUMNS, "result_ids", "trail")
        sample = rows.map(partial(build_impressions, depth=depth), _SAMPLE_SCHEMA).collect()
        return sample.sort("search_id", "position").with_columns(
            attention=pl.lit(pl.Series(self.bias.propensities)).gather(pl.col("position") - 1),
            is_tested=pl.col("date") > self.periods.fitted_until,
        )

    def add_features(self, samples: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
        """Add the features of the first period to all `samples` at once."""
        searches = self.select_rows(self.searches).filter(pl.col("date") <= self.periods.features_until)
        rows = pl.concat(sample.with_columns(sample=pl.lit(name)) for name, sample in samples.items())
        rows = add_features(rows, searches, self.bias, self.settings.relevance.depth)
        return {name: rows.filter(sample=name).drop("sample") for name in samples}


def _has_enough_clicks(sample: pl.DataFrame) -> bool:
    search_counts = sample.filter(clicked=1).group_by("is_tested").agg(pl.col("search_id").n_unique())["search_id"]
    return (search_counts >= _MIN_CLICKED_SEARCHES).sum() == 2


def compare_first_eligible_group(
    sampler: RankerSampler,
    groups: list[dict[str, Any]],
    requested_members: dict[int, PartitionedFrame],
    read_members: Callable[[int], PartitionedFrame],
) -> tuple[RankerComparison | None, dict[str, str]]:
    """Compare rankers for the first of `groups` with enough clicks. Also return the advice for a missing input.

    If `requested_members` maps a rank to that group's searches, only that group is a candidate.
    """
    groups_by_rank = {row["rank"]: row for row in groups}
    eligible_ranks = sorted(row["rank"] for row in groups if row["searches"] >= 2 * _MIN_CLICKED_SEARCHES)
    for rank in requested_members or eligible_ranks:
        members = requested_members[rank] if requested_members else read_members(rank)
        sample = sampler.collect_sample(members, groups_by_rank[rank]["searches"])
        if _has_enough_clicks(sample):
            comparison = _compare_rankers(sampler, sample, groups_by_rank[rank])
            advice = "For predicted good abandonment among the features, give `train` labels for good_abandonment."
            has_scores = GOOD_ABANDONMENT_COLUMN in sampler.searches.columns
            return comparison, {} if has_scores else {"good_abandonment": advice}
    subject = f"group {rank}" if requested_members else "a group"
    return None, {
        "groups": f"For a ranker, log more: {subject} needs {_MIN_CLICKED_SEARCHES} "
        "searches with a click on a listed result in each of the last two quarters of the days."
    }


def _compare_rankers(sampler: RankerSampler, group_sample: pl.DataFrame, group_row: dict[str, Any]) -> RankerComparison:
    """Evaluate both rankers and the logged order on the group's test period, by clicks and by any judgments."""
    spark, settings, address = sampler.searches.spark, sampler.settings, sampler.settings.relevance.judgments
    judgments = read_judgments(spark, address, group_sample[QUERY].unique(), settings) if address else None
    general_sample = sampler.collect_sample(sampler.searches, sampler.search_count)
    samples = sampler.add_features({"general": general_sample, "specialised": group_sample})
    rankers = {name: _fit_ranker(spark, sample, settings.training) for name, sample in samples.items()}
    test_rows = samples["specialised"].filter("is_tested")
    scores = {name: ranker.predict(_select_features(test_rows)) for name, ranker in rankers.items()}
    test_rows = test_rows.with_columns(logged=pl.lit(0.0), **scores)
    gain_sources = {"clicks": (test_rows.with_columns(gain=pl.col("clicked") / pl.col("attention")), "user_id")}
    if judgments is not None:
        judged_rows = test_rows.join(judgments, on=QUERY_RESULT_KEY, how="left", maintain_order="left")
        gain_sources["judgments"] = (judged_rows.with_columns(gain=compute_gain(pl.col("grade").fill_null(0))), QUERY)
    tests = [
        result
        for name, (rows, unit) in gain_sources.items()
        for depth in sorted({1, settings.relevance.depth}, reverse=True)
        if (result := ndcg.compare_rankings(rows, _RANKINGS, unit, depth, name))
    ]
    counts = {name: sample.filter(is_tested=False)["search_id"].n_unique() for name, sample in samples.items()}
    return RankerComparison(
        group=group_row["rank"],
        conditions=group_row["conditions"],
        **vars(sampler.periods),
        tests=tests,
        suspect=any(test.ndcg[name].value > _SUSPECT_NDCG for test in tests[:1] for name in rankers),
        rankers={
            name: RankerSummary(searches=counts[name], importances=ranker.get_tree_importances())
            for name, ranker in rankers.items()
        },
    )


def _select_features(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.drop(*_KEY_COLUMNS, "attention", "is_tested")


def build_training_rows(rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Return a row with `label` 1 per click, and one with `label` 0 per impression with probability `attention`.

    The odds of a 1 then equal a result's attractiveness at any position. Inverse propensity weighting has the same
    expectation, but a higher variance.
    """
    is_examined = np.random.default_rng(seed).random(len(rows)) < rows["attention"].to_numpy()
    return pl.concat([rows.filter(clicked=1).with_columns(label=1.0), rows.filter(is_examined).with_columns(label=0.0)])


def _fit_ranker(spark: SparkSession, sample: pl.DataFrame, settings: TrainingSettings) -> Ensemble:
    rows = build_training_rows(sample.filter(is_tested=False), settings.seed)
    return fit_regressor(spark, _select_features(rows.drop("label")), rows["label"].to_numpy(), settings)
