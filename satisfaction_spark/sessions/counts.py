"""Computes the counts and the fingerprint of each date's searches, mergeable across partitions of whole users."""

import polars as pl

from satisfaction_spark.core import tables

MAX_USER_SEARCHES = "max_user_searches"  # The only key that is merged by maximum and not by sum.
FINGERPRINT_FACT = "fingerprint"
# The fact that counts the rows of searches that cross midnight: under the search's date, and under the row's own.
BOUNDARY_FACT, ROWS_ON_LATER, ROWS_FROM_EARLIER = "boundary", "rows_on_later_dates", "rows_from_earlier_dates"

_FINGERPRINT_HALVES = {"low": 1, "high": 2**32}  # A sum of 2^31 values of 31 bits fits a signed 64-bit integer.


def count_searches(searches: pl.DataFrame) -> pl.DataFrame:
    """Return rows of `tables.FACT_COUNTS` with the facts `count` and `FINGERPRINT_FACT`, from rows of `searches`."""
    clicks, user = pl.col("clicks").fill_null(0), pl.col("user_id")
    totals = searches.group_by("date").agg(
        (user.rle_id().unique_counts().max()).alias(MAX_USER_SEARCHES),
        sessions=(pl.col("search_number") == 1).sum(),
        searches=pl.len(),
        clicked_searches=(clicks > 0).sum(),
        no_result_searches=((pl.col("result_count") == 0) & (clicks == 0)).sum(),
        switched_searches=pl.col("switched").sum(),
        account_searches=pl.col("account_id").count(),
        clicks=clicks.sum(),
        simulated_searches=user.str.starts_with(tables.SIMULATED_PREFIX).sum(),
    )
    # Hashing a struct is slow even where it is null, which `cursor` usually is.
    cursors = searches.select("date", "user_id", "timestamp", "cursor").drop_nulls("cursor")
    hashes = pl.concat(
        [
            searches.select("date", hash=_hash_row(searches.columns)),
            cursors.select("date", hash=pl.struct(pl.all()).hash()),
        ]
    )
    fingerprints = hashes.group_by("date").agg(
        (pl.col("hash") // divisor % 2**31).sum().alias(name) for name, divisor in _FINGERPRINT_HALVES.items()
    )
    return pl.concat(
        rows.unpivot(index="date", variable_name="key", value_name="rows")
        .with_columns(fact=pl.lit(fact))
        .select(tables.FACT_COUNTS.names())
        .cast(tables.FACT_COUNTS)
        for fact, rows in (("count", totals), (FINGERPRINT_FACT, fingerprints))
    )


def count_boundary_rows(events: pl.DataFrame, search_dates: pl.Series) -> pl.DataFrame:
    """Return rows of `tables.FACT_COUNTS` with the fact `BOUNDARY_FACT`, from each event's `day` and `search`."""
    rows = events.select("day", search_date=pl.lit(search_dates).gather(pl.col("search")))
    rows = rows.filter(pl.col("day") != pl.col("search_date"))
    return pl.concat(
        rows.group_by(date=column).len("rows").select("date", fact=pl.lit(BOUNDARY_FACT), key=pl.lit(key), rows="rows")
        for column, key in (("search_date", ROWS_ON_LATER), ("day", ROWS_FROM_EARLIER))
    )


def _hash_row(columns: list[str]) -> pl.Expr:
    """Hash a row of `searches`. Skip null attributes, because a date is not rewritten when others add attributes."""
    skipped_columns = ("search_id", "session_id", "goal_id", "normalized_query", "cursor")
    values = [pl.col(name) for name in tables.SEARCHES if name not in skipped_columns]
    attributes = [
        pl.when(pl.col(name).is_not_null()).then(pl.col(name).hash(seed=pl.Series([name]).hash().item())).otherwise(0)
        for name in tables.list_attributes(columns)
    ]
    return pl.struct(*values, pl.sum_horizontal(pl.lit(0, pl.UInt64), *attributes).alias("_attributes")).hash()
