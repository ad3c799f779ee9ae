"""Times every command on two logs, one ten times larger.

Most generated queries are rare, as in real logs. Only the simulated log has result lists, documents and switches.
"""

import json
from pathlib import Path

from timing import Cost, create_parser, get_or_create_log, remove_directory, time_cli

COMMANDS = ["sessionize", "train", "score", "metrics", "performance", "mine", "rescue", "rank", "switching", "compare"]
COMMANDS += ["report", "sample", "export --to quepid --group 1"]
EVENTS_PER_USER = 26  # A lower bound: simulated logs are about 20% larger than requested.


def measure_command(command: str, directory: Path, event_count: int, seed: int, is_simulated: bool) -> Cost:
    output, options = directory / f"out-{event_count}", []
    if command == "simulate":
        options = ["--users", event_count // EVENTS_PER_USER, "--seed", seed]
    elif command == "sessionize":
        options = ["--input", output / "events" if is_simulated else get_or_create_log(directory, event_count, seed)]
    elif is_simulated and command in ("performance", "rank"):
        references = {"documents": str(output / "products"), "judgments": str(output / "judgments")}
        (config := output / "config.yaml").write_text(json.dumps({"relevance": references}))
        options = ["--config", config]
    return time_cli(output, *command.split(), *options)


def main(directory: Path, event_count: int, seed: int, is_simulated: bool) -> None:
    sizes, log_type = (event_count, 10 * event_count), "simulated" if is_simulated else "generated"
    for size in sizes:
        remove_directory(directory / f"out-{size}")
    print(f"Seconds for at least {sizes[0]:,} and {sizes[1]:,} {log_type} events")
    for command in ["simulate"] * is_simulated + COMMANDS:
        small, large = (measure_command(command, directory, size, seed, is_simulated) for size in sizes)
        ratio = large.seconds / small.seconds
        print(f"{command.split()[0]:12} {small.seconds:6.1f} {large}   {ratio:.1f} times", flush=True)


if __name__ == "__main__":
    parser = create_parser(__doc__, 2_000_000)
    parser.add_argument("--simulated", dest="is_simulated", action="store_true", help="Use `satisfaction simulate`.")
    main(**vars(parser.parse_args()))
