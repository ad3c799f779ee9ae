"""Times `demo`, and `run` on a small log with labels, against a baseline checkout or interpreter."""

import sys
from pathlib import Path

from timing import create_parser, parse_path, print_cost, remove_directory, time_cli


def main(directory: Path, log: Path, labels: Path, checkout: Path | None, python: Path | None) -> None:
    output, python = directory / "out-small", python or Path(sys.executable)
    for command, *options in (["demo"], ["run", "--input", log, "--labels", labels]):
        baseline = time_cli(remove_directory(output), command, *options, python=python, checkout=checkout)
        print_cost(f"{command}, baseline", baseline)
        cost = time_cli(remove_directory(output), command, *options)
        print_cost(command, cost, f"{cost.seconds / baseline.seconds:.2f} times as long")


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("log", type=parse_path)
    parser.add_argument("labels", type=parse_path)
    parser.add_argument(
        "--checkout", type=parse_path, help="The baseline's source. Default: what --python has installed."
    )
    parser.add_argument("--python", type=parse_path, help="The baseline's interpreter. Default: this one.")
    arguments = parser.parse_args()
    if not (arguments.checkout or arguments.python):
        parser.error("Specify the baseline with --checkout, --python or both.")
    if arguments.checkout and not (arguments.checkout / "satisfaction_spark").is_dir():
        parser.error(f"--checkout {arguments.checkout} has no directory satisfaction_spark.")
    main(**vars(arguments))
