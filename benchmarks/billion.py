"""Sessionizes a log through dated runs, generating each date before a run reads it and deleting it after the last one.

Repeat the command to resume: dates that the output stores are skipped.
"""

import shutil
from datetime import date, timedelta
from itertools import batched
from pathlib import Path
from statistics import median

from make_log import EVENTS_PER_USER, START_DATE
from timing import GB, create_parser, measure_size_gb, read_fingerprints, time_cli, time_script

# A dated run reads the input partitions within these margins of its dates. See docs/operations.md.
MARGIN_BEFORE, MARGIN_AFTER = timedelta(2), timedelta(3)


def require_free_disk(directory: Path, min_free_gb: float) -> None:
    if (free_gb := shutil.disk_usage(directory).free / GB) < min_free_gb:
        raise SystemExit(f"Stopped: {free_gb:.1f} GB are free, under --min-free-gb {min_free_gb}. Repeat to resume.")


def generate_date(log: Path, day: date, event_count: int, user_count: int, seed: int) -> None:
    """Write the sessions that start on `day`, unless a marker file records that they were written."""
    marker = log.with_name("generated") / str(day)
    if not marker.exists():
        population = ("--users", user_count, "--vocabulary-seed", seed)
        date_seed = seed * 10**7 + day.toordinal()
        time_script(
            "make_log.py", event_count, log, date_seed, "--start", day, "--days", 1, "--partitioned", *population
        )
        marker.parent.mkdir(exist_ok=True)
        marker.touch()


def delete_partitions(log: Path, before: date) -> None:
    for partition in log.glob("date=*"):
        if date.fromisoformat(partition.name.removeprefix("date=")) < before:
            shutil.rmtree(partition)


def main(directory: Path, event_count: int, seed: int, days: int, days_per_run: int, min_free_gb: float) -> None:
    directory /= f"dated-{event_count}-days-{days}-seed-{seed}"
    directory.mkdir(parents=True, exist_ok=True)
    log, output = directory / "log", directory / "out"
    event_counts = {START_DATE + timedelta(index): (event_count + index) // days for index in range(days)}
    pending_dates = sorted(event_counts.keys() - read_fingerprints(output).keys())
    print(f"{event_count:,} generated events, seed {seed}; {len(pending_dates)} of {days} dates to run", flush=True)
    durations_s = []
    for dates in batched(pending_dates, days_per_run):
        delete_partitions(log, before=dates[0] - MARGIN_BEFORE)
        for day, daily_event_count in event_counts.items():
            if day <= dates[-1] + MARGIN_AFTER:
                require_free_disk(directory, min_free_gb)
                generate_date(log, day, daily_event_count, event_count // EVENTS_PER_USER, seed)
        require_free_disk(directory, min_free_gb)
        cost = time_cli(output, "sessionize", "--input", log, "--from", dates[0], "--to", dates[-1])
        durations_s.append(cost.seconds)
        stored_count = sum(event_counts.get(day, 0) for day in read_fingerprints(output))
        disk_usage = f"input {measure_size_gb(log):.1f} GB, output {measure_size_gb(output):.1f} GB"
        print(f"{dates[-1]} {stored_count:13,} events {cost}   disk: {disk_usage}", flush=True)
    delete_partitions(log, before=date.max)
    if run_count := len(durations_s) // 3:
        ratio = median(durations_s[-run_count:]) / median(durations_s[:run_count])
        print(f"The median of the last {run_count} runs is {ratio:.2f} times that of the first {run_count}")


if __name__ == "__main__":
    parser = create_parser(__doc__, 10**9)
    parser.add_argument("--days", type=int, default=50, help="Default: %(default)s.")
    parser.add_argument("--days-per-run", type=int, default=1, help="Default: %(default)s.")
    parser.add_argument("--min-free-gb", type=float, default=10, help="Stop under this. Default: %(default)s.")
    main(**vars(parser.parse_args()))
