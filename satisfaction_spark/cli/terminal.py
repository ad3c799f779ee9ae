"""Prints a job's progress, notes and tables to the terminal."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

if TYPE_CHECKING:  # `--help` imports this module, and must not import PySpark.
    from satisfaction_spark.spark.progress import StageProgress

LOG_INTERVAL_S = 30


def strip_control_characters(text: object) -> str:
    """Replace the control characters in `text` with spaces, so that log values cannot send terminal escapes."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", " ", str(text))


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


@dataclass(frozen=True, eq=False)
class _Step:
    title: str
    start_s: float


@dataclass(frozen=True)
class _TaskProgress:
    """The sums over the running Spark stages. `remaining_s` is None until their completion rate is known."""

    completed_count: int = 0
    total_count: int = 0
    remaining_s: float | None = None

    def format_summary(self) -> str:
        estimate = "" if self.remaining_s is None else f", about {format_duration(self.remaining_s)} left"
        return f"Spark stage: {self.completed_count:,}/{self.total_count:,} tasks{estimate}"


class _ProgressEstimator:
    """Extrapolates from the tasks that completed since the set of running stages last changed."""

    def __init__(self) -> None:
        self._stage_ids: set[int] = set()
        self._start_s, self._start_count = 0.0, 0

    def estimate_progress(self, stages: Sequence["StageProgress"], now_s: float) -> _TaskProgress:
        total_count = sum(stage.task_count for stage in stages)
        # Speculative and retried tasks can complete twice.
        completed_count = sum(min(stage.completed_task_count, stage.task_count) for stage in stages)
        stage_ids = {stage.stage_id for stage in stages}
        if stage_ids != self._stage_ids or completed_count < self._start_count:
            self._stage_ids, self._start_s, self._start_count = stage_ids, now_s, completed_count
        if completed_count == self._start_count:
            return _TaskProgress(completed_count, total_count)
        seconds_per_task = (now_s - self._start_s) / (completed_count - self._start_count)
        return _TaskProgress(completed_count, total_count, seconds_per_task * (total_count - completed_count))


class Terminal:
    """Steps may be nested or concurrent. They share one status line, because Spark does not attribute tasks to them."""

    def __init__(
        self,
        quiet: bool = False,
        list_stages: Callable[[], Sequence["StageProgress"]] = list,
        clock: Callable[[], float] = time.monotonic,
        poll_interval_s: float = 1,
    ) -> None:
        self.console = Console(quiet=quiet, markup=False, highlight=False, emoji=False)
        self._list_stages, self._clock, self._poll_interval_s = list_stages, clock, poll_interval_s
        self._lock = threading.RLock()  # Guards the console and the attributes below.
        self._notes: set[str] = set()
        self._steps: list[_Step] = []
        self._estimator, self._progress = _ProgressEstimator(), _TaskProgress()
        self._last_log_s = clock()
        self._live: Live | None = None
        self._stop_event = threading.Event()

    @contextmanager
    def start_step(self, title: str) -> Iterator[None]:
        if self.console.quiet:
            yield
            return
        step = _Step(strip_control_characters(title), self._clock())
        try:
            with self._lock:
                self._steps.append(step)
                if not self.console.is_interactive:
                    self.print_line(f"{title} ...")
                if len(self._steps) == 1:
                    self._start_display()
                self._draw_status()
            yield
        finally:
            with self._lock:
                self._steps.remove(step)
                if not self._steps:
                    self._stop_display()
                self._draw_status()
        duration = f" {self._clock() - step.start_s:.0f} s"
        with self._lock:
            self.console.print(Text.assemble(("✓ ", "green"), step.title, (duration, "dim")), soft_wrap=True)

    def update_progress(self) -> None:
        """Poll Spark, then redraw the status line, or print a plain line at most every `LOG_INTERVAL_S` seconds."""
        try:
            stages = self._list_stages()  # Outside the lock, so that an unresponsive JVM does not block a step.
        except Exception:
            stages, self._list_stages = [], list  # Py4J logs each failed call, so do not retry.
        with self._lock:
            if not self._steps:
                return
            now_s = self._clock()
            self._progress = self._estimator.estimate_progress(stages, now_s)
            if self._live:
                self._draw_status()
            elif now_s - max(self._last_log_s, self._steps[0].start_s) >= LOG_INTERVAL_S:
                self._last_log_s = now_s
                summary = f". {self._progress.format_summary()}" if self._progress.total_count else ""
                self.print_line(f"  {self._format_steps()}{summary}")

    def _start_display(self) -> None:
        self._progress, self._stop_event = _TaskProgress(), threading.Event()
        if self.console.is_interactive:
            self._live = Live(console=self.console, auto_refresh=False, transient=True)
            self._live.start()
        threading.Thread(
            target=self._poll_until_stopped, args=(self._stop_event,), name="progress", daemon=True
        ).start()

    def _stop_display(self) -> None:
        self._stop_event.set()  # The thread is not joined, because it may be blocked in a call to the JVM.
        if self._live:
            self._live.stop()
            self._live = None

    def _poll_until_stopped(self, stop_event: threading.Event) -> None:
        with suppress(OSError, ValueError):  # Standard output is closed.
            while not stop_event.wait(self._poll_interval_s):
                self.update_progress()

    def _format_steps(self) -> str:
        return ", ".join(f"{step.title} ({format_duration(self._clock() - step.start_s)})" for step in self._steps)

    def _draw_status(self) -> None:
        if not self._live:
            return
        progress = self._progress
        cells: list[RenderableType] = [Text(self._format_steps(), no_wrap=True, overflow="ellipsis")]
        if progress.total_count:
            cells += [ProgressBar(progress.total_count, progress.completed_count, 15), Text(progress.format_summary())]
        # Only the column of titles shrinks in a narrow terminal.
        row = Table.grid(*(Column(no_wrap=index > 0) for index in range(len(cells))), padding=(0, 1))
        row.add_row(*cells)
        self._live.update(row, refresh=True)

    def print_line(self, text: str = "", style: str | None = None) -> None:
        with self._lock:
            self.console.print(strip_control_characters(text), style=style, soft_wrap=True)

    def print_note(self, text: str) -> None:
        """Print `text` once, even if several stages report it."""
        with self._lock:
            if text not in self._notes:
                self._notes.add(text)
                self.print_line(f"  {text}", "yellow")

    def print_table(self, title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        table = Table(box=None, header_style="dim")
        for index, name in enumerate(header):
            table.add_column(name, justify="right" if index else "left", overflow="fold")
        for row in rows:
            table.add_row(*map(strip_control_characters, row))
        with self._lock:
            self.print_line()
            self.print_line(title, "bold")
            self.console.print(table)
