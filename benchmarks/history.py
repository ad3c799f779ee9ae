"""Times the `run` that adds one date to a short and to a long history. EVENT_COUNT is the number of events per day."""

from datetime import timedelta
from pathlib import Path

from make_log import DAY_COUNT
from timing import (
    LAST_DATE,
    create_parser,
    get_or_create_log,
    print_cost,
    read_fingerprints,
    remove_directory,
    require_no_training,
    time_dated_run,
)


def prepare_history(directory: Path, daily_event_count: int, seed: int, day_count: int) -> tuple[Path, Path]:
    """Return a log of `day_count + 1` dates, and an output that stores all but the last."""
    first_date, output = LAST_DATE - timedelta(day_count), directory / f"out-history-{day_count}"
    log = get_or_create_log(directory, daily_event_count * (day_count + 1), seed, first_date)
    time_dated_run(log, remove_directory(output), first_date, LAST_DATE - timedelta(1))  # It also trains.
    assert LAST_DATE not in read_fingerprints(output), f"{output} already stores {LAST_DATE}."
    return log, output


def main(directory: Path, event_count: int, seed: int, days: list[int]) -> None:
    print(f"{event_count:,} generated events per day, seed {seed}", flush=True)
    # Both outputs are built first, so that the timed runs are consecutive.
    histories = [prepare_history(directory, event_count, seed, day_count) for day_count in days]
    short, long = (time_dated_run(log, output, LAST_DATE, LAST_DATE) for log, output in histories)
    print_cost(f"{days[0]} days stored", short)
    print_cost(f"{days[1]} days stored", long, f"{long.seconds / short.seconds:.2f} times as long")
    for _, output in histories:
        assert LAST_DATE in read_fingerprints(output), f"The run did not add {LAST_DATE} to {output}."
    require_no_training(short, long)


if __name__ == "__main__":
    parser = create_parser(__doc__, 20_000_000 // DAY_COUNT)
    parser.add_argument("--days", type=int, nargs=2, default=[90, 180], help="The stored days. Default: 90 180.")
    main(**vars(parser.parse_args()))
