"""Shared by the timing scripts: arguments, generated logs, and the wall time and peak memory of whole processes."""

import argparse
import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from datetime import date, timedelta
from pathlib import Path

import psutil
from make_log import DAY_COUNT, START_DATE

BENCHMARKS = Path(__file__).resolve().parent
LAST_DATE = START_DATE + timedelta(DAY_COUNT - 1)
STEP_PATTERN = re.compile(r"^✓ (.+) (\d+) s\n", re.MULTILINE)
GB = 2**30


@dataclass(frozen=True)
class Memory:
    """Resident set sizes. `worker_gb` is that of the largest Python worker."""

    jvm_gb: float = 0
    worker_gb: float = 0
    driver_gb: float = 0

    def __str__(self) -> str:
        return f"JVM {self.jvm_gb:.1f} GB, largest worker {self.worker_gb:.1f} GB, driver {self.driver_gb:.1f} GB"

    def merge_peaks(self, other: "Memory") -> "Memory":
        return Memory(*map(max, astuple(self), astuple(other)))


@dataclass(frozen=True)
class Step:
    """One `✓` line. `memory` is the peak between the Unix times `previous_end_s` and `end_s`."""

    title: str
    seconds: int
    previous_end_s: float
    end_s: float
    memory: Memory


@dataclass(frozen=True)
class Cost:
    seconds: float
    memory: Memory
    steps: list[Step]

    def __str__(self) -> str:
        return f"{self.seconds:6.1f} s   {self.memory}"


def create_parser(description: str, event_count: int | None = None) -> argparse.ArgumentParser:
    """Return a parser of DIRECTORY and, unless its default `event_count` is None, of EVENT_COUNT and --seed."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("directory", type=parse_path, help="The directory for logs and outputs.")
    if event_count is not None:
        parser.add_argument("event_count", type=int, nargs="?", default=event_count, help="Default: %(default)s.")
        parser.add_argument("--seed", type=int, default=0)
    return parser


def parse_path(text: str) -> Path:
    return Path(text).absolute()  # Resolving the symbolic link to an interpreter would leave its virtual environment.


def measure_memory(process: psutil.Process) -> Memory:
    jvm_gb = worker_gb = driver_gb = 0.0
    with contextlib.suppress(psutil.Error):
        driver_gb = process.memory_info().rss / GB
        for child in process.children(recursive=True):
            # Until it calls exec, a child of the JVM has the name of a JVM thread and the JVM's resident set size.
            if (name := child.name()) == "java":
                jvm_gb = max(jvm_gb, child.memory_info().rss / GB)
            elif name.lower().startswith("python"):
                worker_gb = max(worker_gb, child.memory_info().rss / GB)
    return Memory(jvm_gb, worker_gb, driver_gb)


def time_command(command: Sequence[object], **popen_options) -> Cost:
    """Run `command`, sampling its memory and reading its `✓` lines four times a second. Exit if it fails."""
    arguments, steps = list(map(str, command)), []
    peak = step_peak = Memory()
    with tempfile.NamedTemporaryFile() as log_file:
        start_s, previous_end_s = time.perf_counter(), time.time()
        process = psutil.Popen(arguments, stdout=log_file, stderr=subprocess.STDOUT, **popen_options)
        exit_code = None
        while exit_code is None:
            memory = measure_memory(process)
            peak, step_peak = peak.merge_peaks(memory), step_peak.merge_peaks(memory)
            with contextlib.suppress(psutil.TimeoutExpired):
                exit_code = process.wait(0.25)
            text = Path(log_file.name).read_text(encoding="utf-8", errors="replace")
            for title, seconds in STEP_PATTERN.findall(text)[len(steps) :]:
                steps.append(Step(title, int(seconds), previous_end_s, time.time(), step_peak))
                previous_end_s, step_peak = steps[-1].end_s, memory
    if exit_code:
        raise SystemExit(f"{text[-3000:]}\nExit code {exit_code} from: {shlex.join(arguments)}")
    return Cost(time.perf_counter() - start_s, peak, steps)


def time_script(name: str, *arguments: object) -> Cost:
    return time_command([sys.executable, BENCHMARKS / name, *arguments])


def time_cli(
    output: Path,
    *arguments: object,
    use_catalog: bool = False,
    spark_conf: Mapping[str, object] = {},
    python: Path = Path(sys.executable),
    checkout: Path | None = BENCHMARKS.parent,
) -> Cost:
    """Time `satisfaction ARGUMENTS --out OUTPUT` from `checkout`, or as installed for `python` if that is None.

    With `use_catalog`, `output` holds the warehouse, the metastore and the MLflow store of a `table:` output.
    """
    if use_catalog:  # The in-memory catalog would lose its tables when the process exits.
        catalog_conf = {"spark.sql.catalogImplementation": "hive", "spark.sql.warehouse.dir": output / "warehouse"}
        spark_conf = {**spark_conf, **catalog_conf}
    environment = os.environ | {"PYTHONPATH": str(checkout or ""), "PYTHONIOENCODING": "utf-8", "TTY_COMPATIBLE": "0"}
    if spark_conf:
        flags = shlex.join(part for key, value in spark_conf.items() for part in ("--conf", f"{key}={value}"))
        environment["PYSPARK_SUBMIT_ARGS"] = f"{flags} {environment.get('PYSPARK_SUBMIT_ARGS', 'pyspark-shell')}"
    # A checkout in the working directory would take precedence over `checkout`.
    working_directory = output if use_catalog else output.parent
    working_directory.mkdir(parents=True, exist_ok=True)
    command = [python, "-c", "from satisfaction_spark.cli import main; main()", *arguments]
    location = "table:satisfaction" if use_catalog else output
    return time_command([*command, "--out", location], env=environment, cwd=working_directory)


def time_dated_run(log: Path, output: Path, first_date: date, last_date: date) -> Cost:
    return time_cli(output, "run", "--input", log, "--from", first_date, "--to", last_date)


def require_no_training(*costs: Cost) -> None:
    if titles := {step.title for cost in costs for step in cost.steps if step.title.startswith("Training")}:
        raise SystemExit(f"Expected no training in a timed nightly run, but found the steps {sorted(titles)}.")


def print_cost(name: str, cost: Cost, comparison: str = "") -> None:
    print(f"{name:18}{cost}   {comparison}".rstrip(), flush=True)
    if cost.steps:
        print("  " + ", ".join(f"{step.title} {step.seconds} s" for step in cost.steps), flush=True)


def read_fingerprints(output: Path) -> dict[date, str]:
    """Return the fingerprint of the searches of each date that `output` stores."""
    manifest = output / "manifest.json"
    records = json.loads(manifest.read_text())["dates"] if manifest.exists() else {}
    return {date.fromisoformat(day): record["fingerprint"] for day, record in records.items()}


def measure_size_gb(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / GB


def remove_directory(directory: Path) -> Path:
    shutil.rmtree(directory, ignore_errors=True)
    return directory


def get_or_create_log(directory: Path, event_count: int, seed: int, first_date: date = START_DATE) -> Path:
    """Return a generated log whose sessions start from `first_date` to `LAST_DATE`."""
    day_count = (LAST_DATE - first_date).days + 1
    log = directory / f"log-{event_count}-days-{day_count}-seed-{seed}"
    if not log.exists():
        partial_log = remove_directory(log.with_suffix(".partial"))
        time_script("make_log.py", event_count, partial_log, seed, "--start", first_date, "--days", day_count)
        partial_log.rename(log)
    return log
