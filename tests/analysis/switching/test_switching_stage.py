"""Tests of the dates that the outputs of `switching` cover, and of when its tables exist."""

import pytest

from satisfaction_spark.cli.job import open_job
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.stages.switching import switching
from tests.support import DAY_S, build_day, build_event, build_query, get_date, read_table, write_events


@pytest.fixture
def run_switching(run_sessionize, tracking_settings, tmp_path):
    """Return a function that replaces the stored log with `events`, and runs `switching` on a window of two days."""

    def describe_log(events):
        run_sessionize(write_events(tmp_path / "log.parquet", events), replace=True)
        with open_job(
            str(tmp_path / "out"),
            Settings(tracking=tracking_settings, window={"days": 2, "min_searches": 0}),
            quiet=True,
        ) as job:
            return switching(job)

    return describe_log


def build_switch_log(switch_counts):
    """Build 20 sessions on each day of `switch_counts`, of which that many have a switch."""
    events = []
    for day, switch_count in switch_counts.items():
        events += build_day(day)
        events += [
            build_event(day * DAY_S + 60 * index + 9, "switch", f"user-{index}") for index in range(switch_count)
        ]
    return events


def test_switches_cover_every_date_and_the_document_covers_the_window(run_switching, tmp_path):
    def list_files(day):
        return sorted((tmp_path / "out" / "switches" / f"date={get_date(day)}").glob("*.parquet"))

    unchanged_files = []
    for switch_counts in ({0: 5, 1: 5, 2: 5, 3: 2, 4: 4}, {1: 5, 2: 3, 3: 2, 4: 4}):
        document = run_switching(build_switch_log(switch_counts))
        assert document["switches"]["sessions"]["within_session"]["estimate"] == pytest.approx(6 / 40)
        stored_counts = dict(read_table(tmp_path / "out", "switches").group_by("date").len().rows())
        assert stored_counts == {get_date(day): count for day, count in switch_counts.items()}
        unchanged_files.append(list_files(1))
    assert unchanged_files[0] == unchanged_files[1] != []


def test_without_switches_the_tables_exist_only_if_a_person_changes_device(run_switching, tmp_path):
    events = build_day(0, device="mobile")
    for extra_events, has_tables in (
        ([build_query(DAY_S // 4, "lamp", user="user-0", device="desktop")], True),
        ([], False),
    ):
        assert bool(run_switching(events + extra_events)) == has_tables
        assert [(tmp_path / "out" / name).exists() for name in ("switches", "device_pairs")] == [has_tables] * 2
