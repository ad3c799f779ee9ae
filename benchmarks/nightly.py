"""Times `sessionize`, `run`, and `run` for the last date, against the textbook job's sessionizing."""

from pathlib import Path

from timing import (
    LAST_DATE,
    Cost,
    create_parser,
    get_or_create_log,
    measure_size_gb,
    print_cost,
    read_fingerprints,
    remove_directory,
    require_no_training,
    time_cli,
    time_script,
)

LATE_EVENT_COUNT = 1_000


def main(directory: Path, event_count: int, seed: int, use_catalog: bool) -> None:
    log, output = get_or_create_log(directory, event_count, seed), directory / "out-package"
    print(f"{event_count:,} generated events, seed {seed}, output in {'a catalog' if use_catalog else 'files'}")
    textbook = time_script("textbook.py", "sessionize", log, remove_directory(directory / "out-textbook"))
    print_cost("textbook", textbook)

    def print_ratio(name: str, cost: Cost) -> Cost:
        print_cost(name, cost, f"{cost.seconds / textbook.seconds:.2f} times as long")
        return cost

    sessionize = time_cli(remove_directory(output), "sessionize", "--input", log, use_catalog=use_catalog)
    print_cost("sessionize", sessionize, f"{textbook.seconds / sessionize.seconds:.2f} times as fast")
    print_ratio("run", time_cli(remove_directory(output), "run", "--input", log, use_catalog=use_catalog))
    log_gb, output_gb, expected_fingerprints = measure_size_gb(log), measure_size_gb(output), read_fingerprints(output)
    print(
        f"{'output size':18}{output_gb:6.2f} GB, {output_gb / log_gb:.2f} times the log's {log_gb:.2f} GB", flush=True
    )
    arguments = ("run", "--input", log, "--from", LAST_DATE, "--to", LAST_DATE)
    nightly_costs = [print_ratio("run, same date", time_cli(output, *arguments, use_catalog=use_catalog))]
    if not use_catalog:
        assert read_fingerprints(output) == expected_fingerprints, f"Rerunning {LAST_DATE} changed the searches."
    # Late events change the date, so the night recomputes everything that it would for a new date.
    late_log = get_or_create_log(directory, LATE_EVENT_COUNT, seed, LAST_DATE)
    arguments += ("--input", late_log)
    nightly_costs += [print_ratio("run, changed date", time_cli(output, *arguments, use_catalog=use_catalog))]
    require_no_training(*nightly_costs)


if __name__ == "__main__":
    parser = create_parser(__doc__, 20_000_000)
    parser.add_argument(
        "--catalog", dest="use_catalog", action="store_true", help="Use a table: output, which Spark reads and writes."
    )
    main(**vars(parser.parse_args()))
