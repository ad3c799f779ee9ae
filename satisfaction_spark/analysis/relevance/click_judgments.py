"""Derives relevance judgments from the ratio of a result's clicks to those expected at its positions."""

import polars as pl
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from satisfaction_spark.analysis.queries.behaviour import filter_by_queries
from satisfaction_spark.analysis.relevance.impressions import HAS_RESULT_LIST, explode_results, has_result_lists
from satisfaction_spark.analysis.relevance.position_bias import QUERY_RESULT_KEY, PositionBias, count_by_position
from satisfaction_spark.core import privacy
from satisfaction_spark.core.documents.audit import Audit
from satisfaction_spark.core.documents.rankers import ClickJudgmentSummary
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.tables import QUERY, build_schema
from satisfaction_spark.spark.arrow import collect_frame
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

_ADVICE_PREFIX = "For click judgments and rankers, log"
MISSING_RESULT_CLICKS = {
    "clicks": f"{_ADVICE_PREFIX} each click's result_id as it is in result_ids, or else its position."
}
_PRIOR_CLICKS = 1  # Added to the numerator and denominator, so that a result with few impressions has a lift near 1.
_GRADE_THRESHOLDS = (0.5, 1.0, 2.0)  # A lift above these gets the grade 1, 2 or 3.
_MAX_RESULTS = 100  # Per query. The results with the most impressions are kept.
_PAIR_SCHEMA = pl.Schema(dict.fromkeys(QUERY_RESULT_KEY, pl.String))


def find_missing_signals(searches: PartitionedFrame, audit: Audit) -> dict[str, str]:
    """Return the advice for the first signal that click judgments require and the log lacks, if any."""
    if not has_result_lists(searches):
        return {"result_ids": f"{_ADVICE_PREFIX} result_ids on each query: the results shown, in order."}
    if "clicks" not in audit.signals:
        return {"clicks": f"{_ADVICE_PREFIX} clicks, each with its result_id or position."}
    return {}


def select_listed_searches(searches: PartitionedFrame) -> PartitionedFrame:
    """Return the searches with `result_ids` and tracked clicks."""
    return searches.filter(HAS_RESULT_LIST, pl.col("clicks").is_not_null())


def count_judgment_cells(searches: PartitionedFrame, depth: int) -> PartitionedFrame:
    """Return `count_by_position` with `users`, which counts each user in only one cell of a query and result."""
    is_new_user = pl.struct("user_id", *QUERY_RESULT_KEY).is_first_distinct()
    return count_by_position(searches.select("user_id", QUERY, "result_ids", "trail"), depth, users=is_new_user)


def aggregate_cells(cells: pl.LazyFrame, key: list[str], bias: PositionBias, *aggregates: pl.Expr) -> pl.LazyFrame:
    """Return `aggregates`, `mean_position`, `clicks`, `expected_clicks` and `lift` for each value of `key`."""
    impressions, position = pl.col("impressions"), pl.col("position")
    # One term per position, in a fixed order, so that the sum does not depend on the order of the cells.
    expected_clicks = pl.sum_horizontal(
        rate * (impressions * (position == index + 1)).sum() for index, rate in enumerate(bias.rates)
    )
    totals = cells.group_by(key).agg(
        *aggregates,
        mean_position=(impressions * position).sum() / impressions.sum(),
        clicks=pl.col("clicks").sum(),
        expected_clicks=expected_clicks,
    )
    lift = (pl.col("clicks") + _PRIOR_CLICKS) / (pl.col("expected_clicks") + _PRIOR_CLICKS)
    return totals.with_columns(lift=lift.round(9))


def compute_click_judgments(cells: PartitionedFrame, bias: PositionBias) -> PartitionedFrame:
    """Return one row per query and result. `grade` is null with under one expected and under two actual clicks."""
    counts = pl.col("impressions", "users").sum()
    pairs = cells.pipe(lambda rows: aggregate_cells(rows, QUERY_RESULT_KEY, bias, counts))
    grade = pl.sum_horizontal(pl.col("lift") > threshold for threshold in _GRADE_THRESHOLDS).cast(pl.Int32)
    has_evidence = (pl.col("expected_clicks").round(9) >= 1) | (pl.col("clicks") >= 2)
    return pairs.with_columns(grade=pl.when(has_evidence).then(grade))


def summarize_judgments(judgments: PartitionedFrame, bias: PositionBias) -> ClickJudgmentSummary:
    counts = judgments.select("grade", count=pl.lit(1, pl.Int64)).reduce(lambda rows: rows.group_by("grade").sum())
    grades = {str(grade): count for grade, count in counts.drop_nulls("grade").sort("grade").rows()}
    return ClickJudgmentSummary(grades=grades, attention=bias.propensities.tolist(), is_from_moves=bias.is_debiased)


def collect_showable_judgments(
    judgments: DataFrame, queries: pl.Series, searches: PartitionedFrame, settings: Settings
) -> pl.DataFrame:
    """Return the graded `judgments` of `queries` whose result was shown to at least `privacy.min_users` people."""
    depth, min_people = settings.relevance.depth, settings.privacy.min_users

    def sample_pair_people(rows: pl.DataFrame) -> pl.DataFrame:
        people = explode_results(rows, depth).group_by(QUERY_RESULT_KEY).agg(privacy.sample_people(min_people))
        return people.explode(privacy.PERSON, empty_as_null=False)

    def select_shared_pairs(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.group_by(QUERY_RESULT_KEY).agg(people=privacy.count_people()).filter(pl.col("people") >= min_people)

    lists = filter_by_queries(searches, queries).select(QUERY, "result_ids", privacy.PERSON)
    people = lists.map(sample_pair_people, build_schema(_PAIR_SCHEMA, {privacy.PERSON: pl.Int64}))
    showable_pairs = people.repartition("result_id").map_to_spark(select_shared_pairs, _PAIR_SCHEMA)
    pairs = judgments.dropna(subset="grade").join(showable_pairs, QUERY_RESULT_KEY)
    index = F.row_number().over(Window.partitionBy(QUERY).orderBy(F.desc("impressions"), "result_id"))
    rows = collect_frame(pairs.withColumn("index", index).where(F.col("index") <= _MAX_RESULTS))
    # Digits are masked, because a long number in a `result_id` is not a phone number.
    return rows.filter(~privacy.is_personal(pl.col("result_id").str.replace_all(r"\d", "x")))
