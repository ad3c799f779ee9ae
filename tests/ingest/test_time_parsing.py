"""Tests the parsing of timestamps from text."""

from datetime import UTC, datetime

import polars as pl
import pytest

from satisfaction_spark.ingest.time_parsing import parse_times


def parse_time(text, time_zone="UTC", day_first=None):
    return parse_times(pl.Series([text]), time_zone, day_first).item()


@pytest.mark.parametrize(
    "text",
    [
        *("2023-11-14T22:13:20Z", "2023-11-14 22:13:20", " 2023-11-14t22:13:20.000 ", "2023-11-14 22:13:20 UTC"),
        *("2023-11-14T23:13:20+01:00", "2023-11-14T17:13:20.000-0500", "2023-11-15 03:58:20 +05:45"),
        *("1700000000", "1700000000.0", "1700000000000", "1700000000000000", "1700000000000000000"),
        *("2023/11/14 22:13:20", "14.11.2023 22:13:20", "14 Nov 2023 22:13:20", "14-NOV-23 22:13:20"),
        *("November 14, 2023 10:13:20 PM", "Tue, 14 Nov 2023 22:13:20 GMT", "14/Nov/2023:22:13:20 +0000"),
        *("20231114221320", "20231114T221320Z", "2023年11月14日 22:13:20"),
    ],
)
def test_every_timestamp_format_gives_the_same_time(text):
    assert parse_time(text) == datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        "junk",
        "10:00:00",
        "2024-02-30 10:00:00",
        "45352.41",
        "20240301",
        "1.7E+12",
        "03/04/2024 10:00",
        "0001-01-01T00:00:00Z",
    ],
)
def test_invalid_or_ambiguous_timestamp_is_null(text):
    assert parse_time(text) is None


def test_day_first_sets_the_order_of_day_and_month():
    assert [
        parse_time("03/04/2024 12:00 AM", day_first=day_first_option).month for day_first_option in (True, False)
    ] == [4, 3]


def test_daylight_saving_transition_and_fractional_seconds_are_applied():
    before, after = (
        parse_time(f"2024-03-10 {local_time}", "America/New_York") for local_time in ("01:55", "03:05:00,25")
    )
    assert (before.hour, (after - before).total_seconds()) == (6, 600.25)
