"""Tests of gains, click judgments, position bias, ranking comparison and reference data."""

import math

import numpy as np
import polars as pl
import pytest

from satisfaction_spark.analysis.queries.correlation import compute_correlation
from satisfaction_spark.analysis.relevance import gains, ndcg, position_bias
from satisfaction_spark.analysis.relevance.click_judgments import compute_click_judgments, count_judgment_cells
from satisfaction_spark.analysis.relevance.ranker_features import add_features
from satisfaction_spark.analysis.relevance.rankers import build_training_rows
from satisfaction_spark.analysis.relevance.reference_data import JUDGMENTS_SCHEMA, read_documents, read_judgments
from satisfaction_spark.core.documents import Estimate
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import DEFAULT_SETTINGS
from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.spark.arrow import distribute_frame
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from tests.support import build_click, build_query, run_user_pass


def build_searches(spark, events):
    rows = run_user_pass(events)["searches"].select(
        "user_id", QUERY, "result_ids", "result_count", "trail", "abandoned"
    )
    return PartitionedFrame.from_spark(distribute_frame(spark, rows), 2)


def test_gains_match_a_worked_example(spark):
    events = [
        build_query(0, "Sofa", user="u1", result_ids=["b", "x", "a", "c"]),
        build_query(0, "lamp", user="u2", result_ids=["a", "a"]),
        build_query(0, "lamp", user="u3", result_count=0),
        build_query(0, "lamp", user="u4", result_count=9),  # `result_ids` is null.
        build_query(0, "rug", user="u5", result_ids=["a"]),
    ]
    rows = [("sofa", "a", 3), ("sofa", "b", 1), ("sofa", "c", 2), ("lamp", "a", 1), ("rug", "a", 0)]
    judgments = pl.DataFrame(rows, JUDGMENTS_SCHEMA, orient="row")
    query_gains = (
        gains.compute_gains(gains.count_shown_grades(build_searches(spark, events), judgments, 3), judgments, 3)
        .sort(QUERY)
        .rows()
    )
    # Sofa gains 1, 0 and 7, discounted by 1, log2(3) and 2. The best order gains 7, 3 and 1.
    assert query_gains[2][1:] == pytest.approx((8, 4.5, 4.5 / (7 + 3 / math.log2(3) + 0.5)))
    assert query_gains[:2] == [("lamp", 0.5, 0.5, 0.5), ("rug", 0, 0, None)]


def test_click_judgments_match_a_worked_example(spark):
    events = []
    for index in range(8):
        sofa_user, lamp_user = f"s{index}", f"l{index}"
        events += [
            build_query(0, "sofa", user=sofa_user, result_ids=["a", "b"]),
            build_query(0, "lamp", user=lamp_user, result_ids=["c", "d"]),
        ]
        events += [build_click(5, user=sofa_user, result_id="b", dwell_s=60)] * (index < 4)
        events += [build_click(3, user=sofa_user, result_id="a", dwell_s=2)]  # Below the satisfied dwell threshold.
        events += [build_click(5, user=lamp_user, position=1, dwell_s=60)]
    cells = count_judgment_cells(build_searches(spark, events), 10)
    bias = position_bias.estimate_position_bias(cells)
    assert bias == position_bias.PositionBias([8 / 16, 4 / 16], is_debiased=False)
    judgments = compute_click_judgments(cells, bias).collect().sort("result_id")
    assert judgments.select("clicks", "expected_clicks", "grade").rows() == [(0, 4, 0), (4, 2, 2), (8, 4, 2), (0, 2, 0)]
    assert judgments["lift"].to_list() == pytest.approx([1 / 5, 5 / 3, 9 / 5, 1 / 3])
    assert judgments.select("users", "mean_position").rows() == [(8, 1), (8, 2), (8, 1), (8, 2)]


def test_ranker_features_match_a_worked_example(spark):
    events = [
        build_query(0, "sofa", user="u1", result_ids=["a", "b"]),
        build_click(5, user="u1", result_id="a", dwell_s=60),
        build_query(0, "sofa", user="u2", result_ids=["b", "a"]),
        build_query(0, "lamp", user="u3", result_ids=["a"]),
    ]
    searches = build_searches(spark, events).with_columns(_good_abandonment=0.5)
    impressions = pl.DataFrame({QUERY: ["sofa", "rug", "rug"], "result_id": ["a", "a", "z"]})
    rows = add_features(impressions, searches, position_bias.PositionBias([0.5, 0.25], False), 10)
    pair_features, result_features = (1, 0.75, 2 / 1.75, 1.5, 0.25), (1, 1.25, 2 / 2.25, 4 / 3)
    assert rows.row(0)[2:] == pytest.approx((*pair_features, *result_features, 2, 0.5, 0.25))
    assert rows.row(1)[2:] == pytest.approx((0, 0, 1, None, None, *result_features, 0, None, None))
    assert rows.row(2)[2:] == (0, 0, 1, None, None, 0, 0, 1, None, 0, None, None)


@pytest.mark.parametrize("seed", range(3))
def test_results_at_several_positions_separate_position_bias_from_relevance(seed):
    rng, propensities = np.random.default_rng(seed), np.array([1, 0.6, 0.4, 0.3])
    relevance = -np.sort(-rng.random((500, 4)))  # Descending, so raw click rates fall faster than `propensities`.
    rows = [
        (
            4 * query_index + document_index,
            position_index + 1,
            impression_count,
            rng.binomial(impression_count, propensities[position_index] * relevance[query_index, document_index]),
        )
        for query_index in range(500)
        for document_index in range(4)
        for position_index, impression_count in enumerate(np.where(np.arange(4) == document_index, 60, 6))
    ]
    cells = pl.DataFrame(rows, ["pair", "position", "impressions", "clicks"], orient="row")
    totals = cells.group_by("position").sum()
    debiased, naive = (
        position_bias.fit_position_model(totals, cells),
        position_bias.fit_position_model(totals, cells.clear()),
    )
    assert debiased.is_debiased and not naive.is_debiased
    assert debiased.propensities == pytest.approx(propensities, abs=0.03)
    assert naive.propensities[-1] < 0.15


def test_training_label_odds_do_not_depend_on_position():
    propensities = np.repeat([1, 0.2], 50_000)
    clicked = np.random.default_rng(1).random(len(propensities)) < 0.4 * propensities
    training_rows = build_training_rows(
        pl.DataFrame({"attention": propensities, "clicked": clicked.astype(int)}), seed=0
    )
    odds = training_rows.group_by("attention").agg(pl.col("label").sum() / (1 - pl.col("label")).sum())["label"]
    assert odds.to_list() == pytest.approx([0.4, 0.4], abs=0.02)


def test_rankings_are_compared_on_the_same_searches():
    rows = pl.DataFrame(
        {"search_id": [1, 1, 2, 2, 3], "position": [1, 2, 1, 2, 1], "gain": [0.0, 2, 1, 0, 0], "ours": [0, 1, 1, 0, 0]}
    ).with_columns(logged=0, user_id="search_id")
    comparison = ndcg.compare_rankings(rows.reverse(), ["logged", "ours"], "user_id", 10, "clicks")
    logged_ndcg = (2 / math.log2(3) + 1) / 3
    assert comparison.ndcg["logged"].value == pytest.approx(logged_ndcg)
    assert comparison.ndcg["ours"] == Estimate(value=1, interval=(1, 1))
    assert comparison.lead["logged"].value == pytest.approx(1 - logged_ndcg)
    assert comparison.lead["logged"].interval == pytest.approx((0, 1 - 1 / math.log2(3)))
    assert ndcg.compare_rankings(rows.filter(search_id=1), ["logged", "ours"], "user_id", 10, "clicks") is None


def test_correlation_intervals_have_nominal_coverage_for_independent_variables():
    rng = np.random.default_rng(0)
    correlations = [
        compute_correlation(pl.Series(rng.random(60)), pl.Series(rng.random(60)), use_ranks=True) for _ in range(300)
    ]
    assert (
        0.92 < np.mean([low < 0 < high for low, high in (correlation.interval for correlation in correlations)]) < 0.98
    )
    assert compute_correlation(pl.Series([1] * 60), pl.Series(range(60)), use_ranks=True) is None


def test_judgments_are_parsed_from_a_spreadsheet_export(spark, tmp_path):
    path = tmp_path / "judgments.csv"
    lines = ["Ratings", "Query;Result ID;GRADE", "Red  Sofa;007;25E-1", "red sofa; 007 ;1,5", "red sofa;8;", "rug;9;-1"]
    path.write_text("\r\n".join([*lines, "other;1;1"]), encoding="utf-8-sig")
    judgments = read_judgments(spark, str(path), pl.Series(["red sofa", "rug"]), DEFAULT_SETTINGS)
    assert judgments.rows() == [("red sofa", "007", 2), ("rug", "9", 0)]


def test_a_document_concatenates_the_text_of_its_rows(spark, tmp_path):
    path = tmp_path / "documents.csv"
    path.write_text("Title,ResultId\n<b>Red</b>&nbsp;sofa,007\nsoft; deep; wide,007\n")
    (result_id, text), *other_documents = read_documents(spark, str(path), DEFAULT_SETTINGS).collect()
    assert (result_id, sorted(text.split()), other_documents) == ("007", ["Red", "deep;", "sofa", "soft;", "wide"], [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("query,result_id,rating\nsofa,a,1", "no column grade"),
        ("query,result_id,grade\nsofa,a,good", "grade 'good'"),
        ("query,result_id,grade\nsofa,a,1,2", "more cells than the header"),
        ("query,result_id,ResultId,grade\nsofa,a,b,1", "both 'result_id' and 'ResultId'"),
        ("result_id,title\n,sofa", "no result_id: sofa"),
    ],
)
def test_an_invalid_reference_table_raises_a_specific_error(spark, tmp_path, content, message):
    path = tmp_path / "table.csv"
    path.write_text(content)
    with pytest.raises(UserError, match=message):
        if "title" in content:
            read_documents(spark, str(path), DEFAULT_SETTINGS)
        else:
            read_judgments(spark, str(path), pl.Series(["sofa"]), DEFAULT_SETTINGS)
