"""Tests of the pipeline that finds rewrites for failed queries."""

import polars as pl
import pytest
from rapidfuzz.distance import OSA

from satisfaction_spark.analysis.coverage import cover_dataframe
from satisfaction_spark.analysis.rescues.pipeline import find_rescues
from satisfaction_spark.core import text
from satisfaction_spark.core.log_metadata import Signal
from satisfaction_spark.core.settings import DEFAULT_SETTINGS
from satisfaction_spark.spark.arrow import distribute_frame
from satisfaction_spark.spark.session import open_persist_scope
from tests.support import build_click, build_query, run_user_pass


def run_rescues(spark, events, settings=DEFAULT_SETTINGS, **options):
    searches = distribute_frame(spark, run_user_pass(events, **options)["searches"].drop("trail", "cursor"))
    with open_persist_scope() as persist:
        return find_rescues(cover_dataframe(searches, settings, persist))


def build_successful_search(user, text, seconds=0, **values):
    return [
        build_query(seconds, text, user=user, result_count=50, **values),
        build_click(seconds + 5, user=user, dwell_s=60.0),
    ]


def build_empty_search(user, text, seconds=0, **values):
    return [build_query(seconds, text, user=user, result_count=0, **values)]


SCENARIOS = [
    *(
        build_successful_search(f"a{i}", "white sofa") + build_successful_search(f"a{i}", "garden lamp", 9_000)
        for i in range(40)
    ),
    *(build_empty_search(f"b{i}", "couch") + build_successful_search(f"b{i}", "sofa", 10) for i in range(3)),
    *(build_empty_search(f"c{i}", "whtie lamp") for i in range(3)),
    build_empty_search("d", "whtie sofa", suggestion="white sofa") + build_successful_search("d", "white sofa", 10),
    build_empty_search("e", "zebra sofa") + build_empty_search("e", "zebra sofa bed", 10),
    build_empty_search("f", "qqq") + build_successful_search("f", "garden lamp", 10),
    build_successful_search("g", "gardenlamp", suggestion="garden lamp", suggestion_applied=True),
]
EVENTS = [event for scenario in SCENARIOS for event in scenario]


@pytest.fixture(scope="module")
def rescue_result(spark):
    return run_rescues(spark, EVENTS)


def test_each_rewrite_reports_its_evidence(rescue_result):
    top_rewrites = {row.pop("query"): row for row in rescue_result.rescues.filter(rank=1).to_dicts()}
    columns = (
        "rewrite",
        "kind",
        "evidence",
        "retyped_users",
        "rewrite_searches",
        "rewrite_success_rate",
        "is_showable",
    )
    assert {query: tuple(row[name] for name in columns) for query, row in top_rewrites.items()} == {
        "couch": ("sofa", "retyped", "retyped", 3, 3, 1.0, True),
        "whtie lamp": ("white lamp", "spelling", "untried", 0, 0, None, True),
        "whtie sofa": ("white sofa", "spelling", "retyped", 1, 41, 1.0, False),
        "zebra sofa": ("sofa", "shortened", "typed", 0, 3, 1.0, False),
    }


def test_the_description_counts_each_scenario(rescue_result):
    counts = {
        section: {name: round(share["estimate"] * share["n"]) for name, share in shares.items() if share["estimate"]}
        for section, shares in rescue_result.description.to_dict().items()
        if isinstance(shares, dict)
    }
    assert counts == {
        "at_most": {"0": 10, "2": 10, "10": 10, "100": 96, "1000": 96},
        "presentation": {"original": 85, "original_with_suggestion": 1, "suggested_results": 1, "nothing": 9},
        "cause": {"typo": 4, "unknown_term": 6},
        "correction": {"typo": 1, "split": 1},
        "next": {"left": 4, "new_query": 4, "reworded_without_click": 1, "reworded_and_clicked": 1},
    }


def test_without_clicks_a_search_with_results_is_successful(spark):
    rescue_result = run_rescues(
        spark, [event for event in EVENTS if event["action"] == "query"], signals={Signal.RESULT_COUNTS}
    )
    assert rescue_result.description.judged_by == "results"
    assert rescue_result.rescues.filter(query="couch", rank=1)["rewrite"].item() == "sofa"
    assert rescue_result.description.next["reworded"].estimate == pytest.approx(0.2)


def test_a_log_without_clicks_or_result_counts_gives_empty_output(spark):
    rescue_result = run_rescues(spark, [build_query(0, "sofa")], signals=set())
    assert rescue_result.rescues.is_empty()
    assert rescue_result.description.at_most == rescue_result.description.cause == {}


def test_the_intended_query_ranks_first_for_simulated_typos_without_retyping(spark, simulated_tables):
    """Give each typo a new `user_id` and no suggestion, so that only spelling correction can find the rewrite."""
    queries = (
        simulated_tables["events"]
        .filter(action="query", page=1)
        .join(simulated_tables["truth"], on=["user_id", "timestamp"])
    )
    typos = queries.filter(text.score_pairs(OSA.distance, pl.col("query"), pl.col("meant")) == 1)
    isolated_typos = typos.select(
        "timestamp", "action", "query", user_id=pl.format("x{}", pl.row_index()), result_count=0
    )
    other_events = simulated_tables["events"].filter(~pl.col("query").is_in(typos["query"].implode()).fill_null(False))
    top_rewrites = run_rescues(spark, pl.concat([other_events, isolated_typos], how="diagonal_relaxed")).rescues.filter(
        rank=1
    )
    typo_rewrites = typos.join(top_rewrites, on="query", how="left")
    assert len(typo_rewrites) > 80
    assert typo_rewrites["rewrite"].eq_missing(typo_rewrites["meant"]).mean() >= 0.9


def test_retyping_counts_include_infrequent_rewrites(spark):
    scenarios = [build_empty_search(f"u{i}", "couch") + build_empty_search(f"u{i}", f"other{i}", 10) for i in range(30)]
    scenarios += [build_empty_search(f"v{i}", "couch") + build_successful_search(f"v{i}", "lamp", 10) for i in range(2)]
    scenarios += [
        build_empty_search(f"w{i}", "whtie") + build_empty_search(f"w{i}", f"another{i}", 10) for i in range(12)
    ]
    scenarios += [
        build_empty_search("x", "whtie") + build_empty_search("x", "white", 10),
        *(build_successful_search(f"y{i}", "white") for i in range(3)),
    ]
    rescues = run_rescues(spark, [event for scenario in scenarios for event in scenario]).rescues
    assert rescues.filter(query="couch").is_empty()  # 2 of 32 users is below 10%.
    assert rescues.filter(query="whtie").select("rewrite", "retyped_users").rows() == [("white", 1)]


def test_a_rewrite_that_one_person_typed_is_not_showable(spark):
    scenarios = [
        build_empty_search(f"u{i}", "whtie lamp") + build_successful_search(f"v{i}", "white sofa") for i in range(3)
    ]
    scenarios += [build_successful_search(f"w{i}", "white lamp", account_id="ann") for i in range(4)]
    rescues = run_rescues(spark, [event for scenario in scenarios for event in scenario]).rescues
    assert rescues.filter(rank=1).select("rewrite", "is_showable").rows() == [("white lamp", False)]
