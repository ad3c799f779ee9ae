"""Tests the per-user pass on small hand-written logs."""

import pytest

from satisfaction_spark.core.log_metadata import Signal
from satisfaction_spark.core.settings import Settings
from tests.support import build_click, build_event, build_query, count_row_statuses, get_timestamp, run_user_pass


def select_searches(events, *columns, **options):
    return run_user_pass(events, **options)["searches"].select(columns).rows()


def test_exactly_thirty_minutes_does_not_end_a_session():
    sessions = run_user_pass([build_query(0, "a"), build_query(1800, "b"), build_query(3600.001, "c")])["sessions"]
    assert sessions.select("start", "end", "searches").rows() == [
        (get_timestamp(0), get_timestamp(1800), 2),
        (get_timestamp(3600.001), get_timestamp(3600.001), 1),
    ]


def test_a_session_has_the_date_on_which_it_starts():
    outputs = run_user_pass([build_query(14 * 3600 - 10, "a"), build_click(14 * 3600 + 10)])
    assert [str(outputs[name]["date"].item()) for name in ("sessions", "searches", "clicks")] == ["2024-03-01"] * 3


def test_a_session_is_capped_at_a_day():
    minutes = range(0, 30 * 60, 20)
    events = [build_query(minute * 60, f"query {minute}") for minute in minutes] + [
        build_click(minute * 60 + 5) for minute in minutes
    ]
    sessions = run_user_pass(events)["sessions"]
    assert sessions["searches"].to_list() == [42, 48]  # Split at midnight, after 14 hours.


def test_at_one_instant_the_query_comes_first():
    outputs = run_user_pass([build_click(0, position=2), build_click(0, position=1), build_query(0, "a")])
    assert outputs["clicks"].select("position", "dwell_s", "satisfied").rows() == [(1, 0.0, False), (2, None, True)]


def test_a_login_does_not_split_the_session_from_its_conversion():
    outputs = run_user_pass(
        [
            build_query(0, "sofa"),
            build_click(5),
            build_event(9, "convert", account_id="acc", value=20.0),
            build_event(10, "exit"),
        ]
    )
    assert outputs["sessions"].select("searches", "account_id").rows() == [(1, "acc")]
    assert outputs["searches"].select("conversions", "value", "sat_clicks", "failed").rows() == [(1, 20.0, 1, False)]


def test_a_resent_click_is_a_duplicate_and_a_later_one_is_not():
    outputs = run_user_pass(
        [build_query(0, "a"), build_click(5, position=1), build_click(5, position=1), build_click(75, position=1)]
    )
    assert (outputs["searches"]["clicks"].item(), count_row_statuses(outputs)) == (2, {"kept": 3, "duplicate": 1})


def test_event_id_determines_duplicates_regardless_of_timestamp():
    events = [
        build_query(0, "a", event_id="q"),
        build_click(5, event_id="c"),
        build_click(8, event_id="c"),
        build_click(5, event_id="d"),
    ]
    assert run_user_pass(events)["clicks"]["timestamp"].to_list() == [get_timestamp(5), get_timestamp(5)]


def test_keystrokes_fold_into_one_search():
    keystrokes = [build_query(index * 0.7, text) for index, text in enumerate(["l", "la", "lamo", "lam", "lamp"])]
    assert select_searches([*keystrokes, build_click(6)], "timestamp", "query", "clicks") == [
        (get_timestamp(0), "lamp", 1)
    ]


@pytest.mark.parametrize("click", [build_click(0.5), build_click(9, query_id="first")])
def test_a_prefix_that_got_a_click_stays_a_search(click):
    events = [build_query(0, "lam", query_id="first"), build_query(1, "lamp", query_id="second"), click]
    assert select_searches(events, "query", "clicks") == [("lam", 1), ("lamp", 0)]


def test_page_turns_fold_and_repeats_fold_unless_repeats_are_pages_is_false():
    events = [
        build_query(0, "sofa", page=1),
        build_query(20, "sofa", page=2),
        build_query(40, "sofa", page=3),
        build_click(50),
    ]
    assert select_searches(events, "pages", "abandoned") == [(3, False)]
    repeats = [build_query(0, "sofa"), build_query(20, "Sofa")]
    assert select_searches(repeats, "pages", "repeats") == [(2, 1)]
    unfolded = Settings(input={"repeats_are_pages": False})
    assert select_searches(repeats, "reformulation", settings=unfolded) == [(None,), ("repeat",)]


def test_facet_requests_do_not_overwrite_the_results():
    facet_requests = [
        build_query(index / 100, "tv", result_count=count, result_ids=ids)
        for index, (count, ids) in enumerate([(0, []), (2, ["a", "b"]), (0, [])])
    ]
    assert select_searches(facet_requests, "result_count", "result_ids") == [(2, ["a", "b"])]


def test_a_later_page_does_not_change_what_was_first_shown():
    events = [build_query(0, "tv", result_count=5), build_query(20, "tv", page=2, result_count=9, answer_shown=True)]
    assert select_searches(events, "result_count", "answer_shown") == [(5, None)]


def test_the_final_text_does_not_inherit_the_results_of_a_keystroke():
    assert select_searches(
        [build_query(0, "so", result_count=90), build_query(1, "sofx", result_count=0)], "result_count"
    ) == [(0,)]


def test_a_click_is_assigned_by_query_id_and_an_unknown_id_is_an_orphan():
    events = [
        build_query(0, "a", query_id="A"),
        build_query(10, "b", query_id="B"),
        build_click(20, query_id="A"),
        build_click(30, query_id="X"),
    ]
    assert select_searches(events, "query", "clicks") == [("a", 1), ("b", 0)]
    assert count_row_statuses(run_user_pass(events)) == {"kept": 3, "orphan": 1}


def test_a_query_id_expires_after_a_day():
    events = [
        build_query(0, "a", query_id="A"),
        build_click(20 * 3600, query_id="A"),
        build_click(30 * 3600, query_id="A"),
    ]
    assert count_row_statuses(run_user_pass(events)) == {"kept": 2, "orphan": 1}


def test_a_blank_query_extends_a_session_but_is_not_a_search():
    outputs = run_user_pass(
        [build_query(0, "a"), build_query(1500, "  "), build_query(3000, "b"), build_query(9000, None)]
    )
    assert (outputs["sessions"]["searches"].to_list(), count_row_statuses(outputs)) == (
        [2],
        {"kept": 3, "outside_session": 1},
    )


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("红色连衣裙", "红色连衣裙夏", "specialise"),
        ("ＴＶ　台", "tv", "generalise"),
        ("red leather sofa", "sofa", "generalise"),
        ("red sofa", "blue sofa", "substitute"),
        ("iphone 13", "iphone 14", "substitute"),
        ("recieve", "receive", "spelling"),
        ("book case", "bookcase", "spelling"),
        ("диван", "красный Диван", "specialise"),
        ("shoes for men", "case for phone", "new"),
        ("kettle", "floor lamp", "new"),
    ],
)
def test_reformulations_are_classified_in_any_writing_system(first, second, kind):
    (_, is_reformulated, goal), (actual_kind, _, next_goal) = select_searches(
        [build_query(0, first), build_query(40, second)], "reformulation", "reformulated", "goal_id"
    )
    assert (actual_kind, is_reformulated, goal == next_goal) == (kind, kind not in ("repeat", "new"), kind != "new")


def test_low_similarity_continues_a_goal_only_after_a_short_gap():
    def count_goals(gap_s):
        return run_user_pass([build_query(0, "cheap red sofa"), build_query(gap_s, "red garden hose")])["searches"][
            "goal_id"
        ].n_unique()

    assert (count_goals(20), count_goals(1500)) == (1, 2)


@pytest.mark.parametrize(
    ("later_events", "failed"),
    [
        ([], False),
        ([build_query(20, "kettle")], False),
        ([build_query(20, "weather today")], True),
        ([build_event(20, "switch")], True),
    ],
)
def test_abandonment_with_an_answer_fails_only_after_a_reformulation_or_switch(later_events, failed):
    assert select_searches([build_query(0, "weather", answer_shown=True), *later_events], "failed")[0] == (failed,)


def test_a_change_of_engine_is_a_switch_from_the_search_before():
    outputs = run_user_pass([build_query(0, "a", engine="ours"), build_query(1, "a", engine="theirs")])
    assert outputs["searches"].select("engine", "switched").rows() == [("ours", True), ("theirs", False)]
    assert outputs["sessions"]["switched"].item()


def test_without_click_times_only_the_last_click_is_judged():
    events = [build_query(0, "a"), build_click(0, position=1), build_query(60, "b"), build_click(60, position=1)]
    outputs = run_user_pass(events, Settings(input={"click_times": False}))
    assert outputs["clicks"].select("dwell_s", "satisfied").rows() == [(None, None), (None, True)]
    assert outputs["searches"].select("failed", "time_to_click_s").rows() == [(False, None)] * 2


def test_an_absent_signal_is_null_and_not_zero():
    columns = ("clicks", "abandoned", "failed", "conversions", "switched")
    assert select_searches([build_query(0, "a")], *columns, signals=set()) == [(None,) * 5]
    assert select_searches([build_query(0, "a")], *columns, signals={Signal.CLICKS}) == [(0, True, True, None, None)]


def test_too_many_searches_make_a_bot_but_keystrokes_and_cursor_events_do_not():
    bot_events = [build_query(index * 10, f"item {index}", user="bot") for index in range(1001)]
    typing_events = [
        build_query(index * 30 + key / 5, f"{index:03}defgh"[: key + 1], user="typist")
        for index in range(300)
        for key in range(8)
    ]
    typing_events += [build_click(index * 30 + 9, user="typist") for index in range(300)]
    cursor_events = [
        build_query(0, "a", user="mover"),
        *(build_event(index / 10, "move", "mover", x=index, y=0) for index in range(1, 5000)),
    ]
    outputs = run_user_pass([*bot_events, *typing_events, *cursor_events])
    assert dict(outputs["searches"]["user_id"].value_counts().rows()) == {"typist": 300, "mover": 1}
    assert count_row_statuses(outputs)["bot"] == 1001


def test_cursor_events_are_summarised():
    moves = [
        build_event(1, "move", x=0, y=0),
        build_event(1.5, "move", x=30, y=40),
        build_event(6, "move", x=30, y=100),
    ]
    other_events = [
        build_event(2, "hover", position=1),
        build_event(3, "hover", position=4),
        build_event(4, "scroll", y=500),
    ]
    cursor = run_user_pass([build_query(0, "a"), *moves, *other_events])["searches"]["cursor"].item()
    expected = {
        "moves": 3,
        "distance_px": 110,
        "moving_s": 1.5,
        "longest_rest_s": 4.5,
        "deepest_hover": 4,
        "deepest_scroll_px": 500,
    }
    assert {name: cursor[name] for name in expected} == expected


def test_attributes_may_have_the_names_of_working_columns():
    assert select_searches(
        [build_event(0, "query", query="a", text="t", window_id="s", day=None)], "text", "window_id", "day"
    ) == [("t", "s", None)]
