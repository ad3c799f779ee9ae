"""Tests the progress display with an injected clock and task counts, and the task counts of real Spark jobs."""

import io
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from rich.console import Console

from satisfaction_spark.cli.terminal import Terminal
from satisfaction_spark.spark.progress import StageProgress, track_stages


class TerminalDriver:
    """Controls the clock, the running stages and the polling of a `Terminal`, and captures its output."""

    def __init__(self, is_terminal=False, width=100):
        self.now_s, self.stages, self.output = 0, [], io.StringIO()
        self.terminal = Terminal(list_stages=lambda: self.stages, clock=lambda: self.now_s, poll_interval_s=3600)
        self.terminal.console = Console(
            file=self.output, force_terminal=is_terminal, width=width, height=25, _environ={"TERM": "xterm"}
        )

    def poll_stages(self, now_s, *stages):
        self.now_s, self.stages = now_s, [StageProgress(*stage) for stage in stages]
        self.terminal.update_progress()

    def render_screen(self):
        """Return the non-empty lines that remain after applying the erase-line and cursor-up sequences."""
        lines, row = [""] * 25, 0
        for token in re.findall(r"\x1b\[[\d;?]*\w|[^\r]", self.output.getvalue()):
            if token == "\x1b[2K":
                lines[row] = ""
            elif token in ("\n", "\x1b[1A"):
                row += 1 if token == "\n" else -1
            elif len(token) == 1:
                lines[row] += token
        return [line.rstrip() for line in lines if line]


def wait_until(predicate, timeout_s=120):
    deadline_s = time.monotonic() + timeout_s
    while not predicate():
        assert time.monotonic() < deadline_s, f"The predicate was false for timeout_s={timeout_s}."
        time.sleep(0.05)


def test_long_step_prints_a_plain_line_every_30_seconds():
    driver = TerminalDriver()
    with driver.terminal.start_step("Sessionizing"):
        driver.poll_stages(10, (1, 2, 40))
        driver.poll_stages(30, (1, 12, 40))  # 10 tasks took 20 s, and 28 remain.
        driver.poll_stages(59, (1, 39, 40))
        driver.poll_stages(60, (2, 1, 5), (3, 2, 4))  # The rate of these stages is unknown.
        driver.poll_stages(90)
    assert driver.output.getvalue() == (
        "Sessionizing ...\n"
        "  Sessionizing (30 s). Spark stage: 12/40 tasks, about 56 s left\n"
        "  Sessionizing (1 min 0 s). Spark stage: 3/9 tasks\n"
        "  Sessionizing (1 min 30 s)\n"
        "✓ Sessionizing 90 s\n"
    )


def test_short_steps_print_no_progress_lines():
    driver = TerminalDriver()
    for title, end_s in (("Mining", 29), ("Scoring", 58)):
        with driver.terminal.start_step(title):
            driver.poll_stages(end_s, (1, 1, 2))
    driver.poll_stages(500, (1, 1, 2))
    assert driver.output.getvalue() == "Mining ...\n✓ Mining 29 s\nScoring ...\n✓ Scoring 29 s\n"


def test_notes_are_printed_above_the_bar():
    driver = TerminalDriver(is_terminal=True)
    with driver.terminal.start_step("Mining"):
        driver.poll_stages(1, (1, 0, 10))
        driver.poll_stages(5, (1, 2, 10))
        driver.terminal.print_note("A note.")
        note, status = driver.render_screen()
        assert note == "  A note."
        assert re.fullmatch(r"Mining \(5 s\) ━[━╺╸ ]+ Spark stage: 2/10 tasks, about 16 s left", status)
    assert driver.render_screen() == ["  A note.", "✓ Mining 5 s"]


def test_narrow_terminal_truncates_the_title():
    driver = TerminalDriver(is_terminal=True, width=60)
    with driver.terminal.start_step("Training " * 10):
        driver.poll_stages(1, (1, 3, 10))
        driver.terminal.print_note("A note.")
        _, status = driver.render_screen()
        assert len(status) <= 60
        assert re.fullmatch(r"Training.*… .* Spark stage: 3/10 tasks", status)


def test_steps_of_different_threads_can_end_in_any_order():
    driver = TerminalDriver(is_terminal=True)
    worker_step = driver.terminal.start_step("Scoring")
    with ThreadPoolExecutor(1) as executor:
        with driver.terminal.start_step("Mining"):
            driver.poll_stages(2)
            executor.submit(worker_step.__enter__).result()
            with driver.terminal.start_step("Sampling"):
                driver.poll_stages(3)
                assert driver.render_screen() == ["Mining (3 s), Scoring (1 s), Sampling (1 s)"]
        assert driver.render_screen() == ["✓ Sampling 1 s", "✓ Mining 3 s", "Scoring (1 s)"]
        executor.submit(worker_step.__exit__, None, None, None).result()
    assert driver.render_screen() == ["✓ Sampling 1 s", "✓ Mining 3 s", "✓ Scoring 1 s"]


def test_failed_step_removes_the_bar_and_stops_polling():
    driver, initial_threads = TerminalDriver(is_terminal=True), set(threading.enumerate())
    with pytest.raises(ZeroDivisionError), driver.terminal.start_step("Mining"):
        (thread,) = (thread for thread in set(threading.enumerate()) - initial_threads if thread.name == "progress")
        driver.poll_stages(1, (1, 1, 2))
        raise ZeroDivisionError
    assert driver.render_screen() == []
    wait_until(lambda: not thread.is_alive())


def test_polling_error_falls_back_to_elapsed_time(capsys):
    def raise_error():
        raise ConnectionError

    clock = SimpleNamespace(now_s=0)
    terminal = Terminal(list_stages=raise_error, clock=lambda: clock.now_s, poll_interval_s=3600)
    with terminal.start_step("Mining"):
        clock.now_s = 31
        terminal.update_progress()
    assert capsys.readouterr().out == "Mining ...\n  Mining (31 s)\n✓ Mining 31 s\n"


def test_blocked_poll_does_not_block_the_step(capsys):
    poll_started, step_ended, poll_ended = threading.Event(), threading.Event(), threading.Event()

    def list_stages():
        poll_started.set()
        step_ended.wait(60)
        poll_ended.set()
        return []

    with Terminal(list_stages=list_stages, clock=lambda: 0, poll_interval_s=0).start_step("Mining"):
        assert poll_started.wait(60)
    assert not poll_ended.is_set()
    step_ended.set()
    assert capsys.readouterr().out == "Mining ...\n✓ Mining 0 s\n"


def test_quiet_terminal_prints_nothing_and_starts_no_thread(capsys):
    terminal, initial_threads = Terminal(quiet=True), set(threading.enumerate())
    with terminal.start_step("Mining"):
        terminal.print_note("A note.")
        assert "progress" not in {thread.name for thread in set(threading.enumerate()) - initial_threads}
    assert capsys.readouterr() == ("", "")


def test_connect_progress_excludes_completed_and_skipped_stages():
    connect_progress = pytest.importorskip("pyspark.sql.connect.shell.progress", exc_type=ImportError)
    handlers = []
    methods = {"registerProgressHandler": handlers.append, "removeProgressHandler": handlers.remove}
    session = type("Session", (), {"__module__": "pyspark.sql.connect.session", **methods})()
    with track_stages(session) as list_stages:
        with connect_progress.Progress(handlers=handlers, operation_id="a") as progress:
            for completed_count in (0, 3):
                stages = [(0, 4, 4, 0, True), (1, 4, 0, 0, False), (2, 8, completed_count, 0, False)]
                progress.update_ticks([connect_progress.StageInfo(*stage) for stage in stages], 2)
                assert list_stages() == [(2, completed_count, 8)]
        assert list_stages() == []
    assert handlers == []


def test_connect_session_without_progress_handlers_lists_no_stages():
    with track_stages(type("Session", (), {"__module__": "pyspark.sql.connect.session"})()) as list_stages:
        assert list_stages() == []


def test_status_tracker_counts_the_tasks_of_a_running_job(spark, tmp_path):
    release_file = tmp_path / "release"

    def block_last_partition(batches):
        for batch in batches:
            while batch["id"][0].as_py() == 2 and not release_file.exists():
                time.sleep(0.05)
            yield batch

    frame = spark.range(0, 3, numPartitions=3).mapInArrow(block_last_partition, "id long")
    with track_stages(spark) as list_stages, ThreadPoolExecutor(1) as executor:
        rows = executor.submit(frame.collect)
        try:
            wait_until(lambda: [stage[1:] for stage in list_stages()] == [(2, 3)])
        finally:
            release_file.touch()
        assert len(rows.result()) == 3
        wait_until(lambda: list_stages() == [])
