"""Times `sessionize` against the textbook job and limits.py, and again with one bot producing 30% of the log."""

import json
from pathlib import Path

import duckdb
import polars as pl
from timing import create_parser, get_or_create_log, remove_directory, time_cli, time_script


def create_bot_log(log: Path) -> Path:
    bot_log = log.with_name(f"{log.name}-bot")
    if not bot_log.exists():
        bot_log.mkdir()
        is_bot = pl.int_range(pl.len()) % 10 < 3
        for file in log.glob("*.parquet"):
            user = pl.when(is_bot).then(pl.lit("the-bot")).otherwise("user_id")
            pl.read_parquet(file).with_columns(user_id=user).write_parquet(bot_log / file.name, compression="snappy")
    return bot_log


def count_totals(output: Path) -> tuple[int, ...]:
    """Return the counts of searches, clicks, satisfied clicks and sessions."""
    searches, sessions = (duckdb.read_parquet(f"{output}/{name}/**/*.parquet") for name in ("searches", "sessions"))
    return (*searches.aggregate("count(*), sum(clicks), sum(sat_clicks)").fetchall()[0], len(sessions))


def main(directory: Path, event_count: int, seed: int) -> None:
    log = get_or_create_log(directory, event_count, seed)
    names = ("textbook", "package", "bot", "duckdb", "bare")
    outputs = {name: remove_directory(directory / f"out-{name}") for name in names}
    bot_log = create_bot_log(log)
    textbook = time_script("textbook.py", "sessionize", log, outputs["textbook"])
    plain_cost = time_cli(outputs["package"], "sessionize", "--input", log)
    bot_cost = time_cli(outputs["bot"], "sessionize", "--input", bot_log)
    limits = {name: time_script("limits.py", name, log, outputs[name]) for name in ("duckdb", "bare")}
    # The textbook job counts every query row as a search, including repeats.
    search_count, *other_totals = count_totals(outputs["package"])
    folded_count = json.loads((outputs["package"] / "audit.json").read_text())["folded_query_rows"]
    expected = count_totals(outputs["textbook"])
    assert (search_count + folded_count, *other_totals) == expected == count_totals(outputs["duckdb"])
    print(f"{event_count:,} generated events; {search_count:,} searches and {folded_count:,} folded query rows")
    print(f"equal query rows, clicks, satisfied clicks and sessions: {expected}")
    print(f"textbook    {textbook}")
    print(f"sessionize  {plain_cost}   {textbook.seconds / plain_cost.seconds:.2f} times as fast")
    print(f"with a bot  {bot_cost}   {bot_cost.seconds / plain_cost.seconds:.2f} times as long as without")
    for name, cost in limits.items():
        print(f"{name:11} {cost}   {textbook.seconds / cost.seconds:.2f} times as fast")


if __name__ == "__main__":
    main(**vars(create_parser(__doc__, 20_000_000).parse_args()))
