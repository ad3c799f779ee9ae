"""Times `mine` against the textbook job, at the same support."""

from pathlib import Path

import polars as pl
from timing import create_parser, get_or_create_log, remove_directory, time_cli, time_script


def fold_repeats(rows: pl.DataFrame) -> pl.DataFrame:
    """Merge repeats and slow typing as `sessionize` does. The textbook job counts every query row as a search."""
    query, previous = pl.col("query"), pl.col("query").shift()
    is_recent = pl.col("timestamp").diff().dt.total_microseconds() <= 10 * 10**6
    is_typing = query.str.starts_with(previous) & is_recent & (pl.col("clicks").shift() == 0)
    is_same_session = pl.struct("user_id", "session") == pl.struct("user_id", "session").shift()
    search_index = (~(is_same_session & ((query == previous) | is_typing)).fill_null(False)).cum_sum()
    searches = rows.sort("user_id", "session", "search").group_by(number=search_index)
    return searches.agg(pl.col("device", "market").first(), pl.col("failed").all())


def main(directory: Path, event_count: int, seed: int) -> None:
    log = get_or_create_log(directory, event_count, seed)
    textbook_output, output = remove_directory(directory / "out-textbook"), remove_directory(directory / "out-package")
    time_script("textbook.py", "sessionize", log, textbook_output)
    time_cli(output, "sessionize", "--input", log)
    textbook_cost = time_script("textbook.py", "mine", textbook_output)
    mine_cost = time_cli(output, "mine")
    top_group = pl.read_parquet(output / "groups/*.parquet").filter(rank=1).row(0, named=True)
    searches = fold_repeats(pl.read_parquet(textbook_output / "searches/*.parquet"))
    planted = searches.filter(device="mobile", market="m2")
    assert top_group["conditions"] == ["device=mobile", "market=m2"], top_group["conditions"]
    assert (top_group["searches"], top_group["failures"]) == (len(planted), planted["failed"].sum())
    print(f"{event_count:,} generated events; the planted group is first, with the same {len(planted):,} searches")
    print(f"textbook  {textbook_cost}")
    print(f"mine      {mine_cost}   {textbook_cost.seconds / mine_cost.seconds:.1f} times as fast")


if __name__ == "__main__":
    main(**vars(create_parser(__doc__, 6_000_000).parse_args()))
