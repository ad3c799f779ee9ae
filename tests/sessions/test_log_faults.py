"""Tests the per-user pass on the data faults of real logs."""

import random

import polars as pl
import pytest

from satisfaction_spark.core.log_metadata import LogMetadata, Signal
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.ingest.inference import hash_name
from satisfaction_spark.sessions.counts import count_searches
from satisfaction_spark.sessions.restatement import restate_searches
from tests.sessions.test_properties import generate_events
from tests.support import DAY_S, build_click, build_event, build_query, count_row_statuses, run_user_pass


def select_searches(events, *columns, **options):
    return run_user_pass(events, **options)["searches"].select(columns).rows()


def test_sorting_the_results_is_one_successful_search():
    events = [build_query(6 * index, "desk", sort=order) for index, order in enumerate(["best", "price", "new"])]
    assert select_searches([*events, build_click(20)], "failed", "repeats", "sort") == [(False, 2, "best")]


def test_pages_a_click_and_the_back_button_are_one_successful_search():
    events = [
        build_query(0, "desk"),
        build_query(15, "desk"),
        build_query(30, "desk"),
        build_click(40),
        build_query(100, "Desk "),
    ]
    assert select_searches(events, "failed", "repeats", "clicks") == [(False, 3, 1)]


@pytest.mark.parametrize(
    "later_events",
    [
        [build_query(10, "lamp"), build_query(20, "desk")],
        [build_query(20, "desk", engine="b")],
        [build_query(2_000, "desk")],
    ],
)
def test_a_repeat_after_another_query_engine_or_session_is_another_search(later_events):
    searches = run_user_pass([build_query(0, "desk", engine="a"), *later_events])["searches"]
    assert searches.filter(query="desk")["repeats"].to_list() == [0, 0]


def test_retyping_the_same_text_is_a_repeat():
    keystrokes = [build_query(60 + index / 2, "desk"[: index + 1]) for index in range(4)]
    assert select_searches([build_query(0, "desk"), *keystrokes], "query", "repeats") == [("desk", 1)]


def test_a_clicked_search_is_not_replaced_by_typing_after_the_back_button():
    events = [build_query(0, "sofa"), build_click(5), build_query(60, "sofa"), build_query(61, "sofas")]
    assert select_searches(events, "query", "failed") == [("sofa", False), ("sofas", True)]


def test_slow_typing_is_one_successful_search():
    typed = [("wa", 50), ("war", 9), ("wardr", 0), ("wardrobe", 12)]
    events = [build_query(3 * index, text, result_count=count) for index, (text, count) in enumerate(typed)]
    assert select_searches([*events, build_click(15)], "query", "result_count", "failed") == [("wardrobe", 12, False)]


@pytest.mark.parametrize(
    ("seconds", "text", "expected_count"), [(10, "sofas", 1), (10.1, "sofas", 2), (5, "sofa bed", 2)]
)
def test_only_continuing_the_last_word_within_ten_seconds_is_typing(seconds, text, expected_count):
    assert len(select_searches([build_query(0, "sofa"), build_query(seconds, text)], "query")) == expected_count


@pytest.mark.parametrize("text", ["*", "*:*", "__empty__", "(not set)", " (Not Set) ", "[object Object]"])
def test_a_match_all_query_is_activity(text):
    tables = run_user_pass([build_query(0, text), build_query(9, "sofa"), build_query(0, text, user="visitor")])
    assert (tables["searches"]["query"].to_list(), count_row_statuses(tables)) == (
        ["sofa"],
        {"kept": 2, "outside_session": 1},
    )


@pytest.mark.parametrize("lead_s", [0.3, 2.4, 45])
def test_a_click_that_is_timestamped_before_its_query_belongs_to_it(lead_s):
    events = [
        build_query(0, "lamp", query_id="q0"),
        build_click(100 - lead_s, query_id="q1"),
        build_query(100, "sofa", query_id="q1"),
    ]
    assert select_searches(events, "query", "failed", "time_to_click_s") == [("lamp", True, None), ("sofa", False, 0)]
    assert count_row_statuses(run_user_pass(events)) == {"kept": 3}


def test_a_click_long_before_its_query_is_an_orphan():
    assert count_row_statuses(
        run_user_pass([build_click(0, query_id="q1"), build_query(61, "sofa", query_id="q1")])
    ) == {"kept": 1, "orphan": 1}


@pytest.mark.parametrize("texts", [["status"], ["a", "sofa", "red lamp"]])
@pytest.mark.parametrize("jitter_s", [0, 20, 280])
def test_a_client_that_searches_at_regular_intervals_or_all_day_is_a_bot(texts, jitter_s):
    rng, midnight_s = random.Random(0), 14 * 3_600
    times = [midnight_s + 300 * index + rng.uniform(0, jitter_s) for index in range(2 * 288)]
    script = [build_query(time, texts[index % len(texts)], user="script") for index, time in enumerate(times)]
    tables = run_user_pass([*script, build_query(0, "sofa"), build_click(5)])
    assert (tables["searches"]["user_id"].to_list(), count_row_statuses(tables)["bot"]) == (["u"], len(script))


@pytest.mark.parametrize(("interval_s", "click_share"), [(None, 0), (100, 0.3)])
def test_a_high_volume_user_is_not_a_bot(interval_s, click_share):
    rng, seconds, events = random.Random(0), 0, []
    for index in range(250):
        seconds += interval_s or 15 + rng.expovariate(1 / 90)
        events += [build_query(seconds, f"part {index:03}"), build_click(seconds + 5)][
            : 1 + (rng.random() < click_share)
        ]
    assert len(select_searches(events, "query")) == 250


def test_a_script_is_classified_by_date():
    script = [build_query(60 * index, f"probe {index:03}") for index in range(100)]
    assert select_searches([*script, build_query(DAY_S, "sofa")], "query") == [("sofa",)]


def test_no_results_is_a_failure_without_click_tracking_unless_something_shows_success():
    events = [
        build_query(0, "a", user="1", result_count=0),
        build_query(0, "a", user="2", result_count=3),
        build_query(0, "a", user="3", result_count=0, answer_shown=True),
        build_query(0, "a", user="4", result_count=0),
        build_event(9, "convert", "4"),
    ]
    assert select_searches(events, "failed", signals={Signal.CONVERSIONS}) == [(True,), (None,), (None,), (None,)]


def test_no_results_is_no_failure_after_a_satisfied_click_only():
    events = [
        build_query(0, "a", result_count=0),
        build_click(0),
        build_query(60, "b", result_count=0),
        build_click(60),
    ]
    assert select_searches(events, "failed", settings=Settings(input={"click_times": False})) == [(True,), (False,)]


@pytest.mark.parametrize("seed", range(5))
def test_restating_stored_searches_equals_building_them_with_the_new_metadata(seed):
    events = generate_events(random.Random(seed), users=10)
    key = str(hash_name(""))
    new_metadata = LogMetadata(frozenset(Signal), {key: 0})
    old_metadata = LogMetadata(frozenset({Signal.CLICKS}), {key: 1}, has_only_clicked_searches=True)
    shifted = [row | {"position": row["position"] + 1} if "position" in row else row for row in events]
    expected = run_user_pass(shifted)
    stored = run_user_pass(events)["searches"].with_columns(
        pl.lit(None, pl.Boolean).alias(name) for name in ("failed", "abandoned", "switched")
    )
    restated = restate_searches(stored, dict.fromkeys(stored["date"], old_metadata), new_metadata)
    assert restated["searches"].equals(expected["searches"])
    assert sorted(restated["clicks"].rows(), key=str) == sorted(expected["clicks"].rows(), key=str)


def test_a_fingerprint_changes_with_any_value_and_not_with_order_or_an_empty_attribute():
    def compute_fingerprint(searches):
        return count_searches(searches).filter(fact="fingerprint").sort("key")["rows"].to_list()

    events = [build_query(0, "a", device="tv"), build_click(5, position=1), build_query(0, "b", user="v", device="pc")]
    searches = run_user_pass(events)["searches"]
    assert compute_fingerprint(searches.reverse().with_columns(market=pl.lit(None, pl.String))) == compute_fingerprint(
        searches
    )
    for changed in (
        searches.with_columns(pl.col("device").reverse()),
        run_user_pass([*events, build_event(9, "visit")])["searches"],
    ):
        assert compute_fingerprint(changed) != compute_fingerprint(searches)
