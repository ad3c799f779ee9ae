"""Tests the inference of log properties from daily counts."""

from datetime import date, timedelta

import pytest

from satisfaction_spark.core.settings import AuditSettings
from satisfaction_spark.ingest import inference
from satisfaction_spark.sessions.audit import find_outage_dates, find_untracked_dates

AUDIT_SETTINGS = AuditSettings()


@pytest.mark.parametrize(
    ("zero_count", "one_count", "total_count", "expected"),
    [(70, 36_000, 60_000, 1), (3, 0, 900, 1), (0, 0, 0, 1), (500, 300, 1_200, 0), (50, 50, 1_000, 0), (1, 1, 2, 0)],
)
def test_position_base_is_zero_only_if_position_zero_is_frequent(zero_count, one_count, total_count, expected):
    assert inference.infer_position_base(zero_count, one_count, total_count, AUDIT_SETTINGS) == expected


@pytest.mark.parametrize(
    ("digit_rows", "total_rows", "expected"),
    [
        ({"0": 1_800}, 6_000, True),
        ({"0": 1_800, "1": 12}, 6_000, True),
        ({"0": 60}, 100_000, False),
        ({"0": 200, "1": 190, "2": 210}, 2_000, False),
        ({"0": 4}, 8, False),
    ],
)
def test_user_zero_is_a_placeholder_only_with_too_many_rows_for_one_user(digit_rows, total_rows, expected):
    daily_counts = {"2024-03-01": {"input": {"rows": total_rows}, "digit_user": digit_rows}}
    assert inference.is_zero_user_placeholder(daily_counts, AUDIT_SETTINGS) == expected


@pytest.mark.parametrize(
    ("other_rows", "expected"),
    [
        ({"1970-01-01": 1, "2036-02-07": 1}, {"1970-01-01", "2036-02-07"}),
        ({"2023-04-01": 1, "undated": 3}, set()),
        ({"2019-01-01": 10, "2019-01-02": 10}, set()),
    ],
)
def test_wrong_clocks_are_few_rows_over_a_year_from_the_rest(other_rows, expected):
    row_counts = {str(date(2024, 3, 1) + timedelta(days=day)): 100 for day in range(14)} | other_rows
    daily_counts = {day: {"input": {"rows": row_count}} for day, row_count in row_counts.items()}
    assert set(map(str, inference.find_wrong_clock_dates(daily_counts, AUDIT_SETTINGS))) == expected


def build_daily_counts(*counts):
    keys = ("searches", "clicked_searches", "no_result_searches")
    return {str(day): {"count": dict(zip(keys, values, strict=True))} for day, values in enumerate(counts)}


@pytest.mark.parametrize(
    ("counts", "expected"),
    [((20_000, 20_000, 0), True), ((20_000, 19_900, 0), True), ((20, 20, 0), False), ((503, 500, 3), False)],
)
def test_log_with_only_clicked_searches_is_detected(counts, expected):
    assert inference.has_only_clicked_searches(build_daily_counts(counts), AUDIT_SETTINGS) == expected


def test_outage_is_distinguished_from_lost_click_tracking_and_from_a_high_baseline():
    daily_counts = build_daily_counts((200, 120, 6), (200, 0, 200), (200, 0, 6), (200, 12, 180), (200, 110, 8))
    assert (find_outage_dates(daily_counts), find_untracked_dates(daily_counts, "clicked_searches")) == (
        ["1", "3"],
        ["2"],
    )
    assert find_outage_dates(build_daily_counts((200, 60, 110), (200, 60, 120))) == []
