"""Sums over a user's earlier sessions, which can be stored per date, so that later dates are scored without them."""

from typing import TYPE_CHECKING

import polars as pl

from satisfaction_spark.core import tables, text
from satisfaction_spark.learning.features.family import scale_to_thousandths, sum_past_sessions

if TYPE_CHECKING:
    from satisfaction_spark.learning.features.context import FeatureContext

# Expressions over `FeatureContext.searches`. Each depends only on the search's own session.
ADDENDS = {
    "searches": pl.col("search_number") > 0,
    "sessions": pl.col("search_number") == 1,
    "operators": text.has_operator(pl.col("query")),
    "query_chars": pl.col("normalized_query").str.len_chars(),
    "reformulated": pl.col("reformulated"),
    "clicks": pl.col("n_clicks"),
    "abandoned": pl.col("n_clicks") == 0,
    "with_long_click": pl.col("n_long") > 0,
    "with_switch": pl.col("n_switch") > 0,
    "dwells": pl.col("n_dwells"),
    "duration_s": pl.col("duration_s"),
    "log_dwell": pl.col("total_log_dwell"),
    "log_clicks": pl.col("n_clicks").log1p(),
    "log_max_dwell": pl.col("max_dwell_s").fill_null(0).log1p(),
    "log_duration": pl.col("duration_s").log1p(),
    "log_max_position": pl.col("max_position").fill_null(0).log1p(),
}

TOTAL_COLUMNS = {f"_total_{name}": pl.Int64 for name in ADDENDS}  # In thousandths, so that sums are exact.
USER_DAYS_SCHEMA = tables.build_schema({"user_id": pl.String, "date": pl.Date}, TOTAL_COLUMNS)


def get_past_total(name: str) -> pl.Expr:
    """Return the sum of `ADDENDS[name]` over the user's earlier sessions, including those of `add_earlier_totals`."""
    return sum_past_sessions(ADDENDS[name], initial_thousandths=pl.col(f"_total_{name}").fill_null(0))


def summarize_user_days(context: "FeatureContext") -> pl.DataFrame:
    """Return one row per `user_id` and `date` of `context`, with the totals of that date alone."""
    addends = {f"_total_{name}": scale_to_thousandths(addend) for name, addend in ADDENDS.items()}
    rows = context.searches.select("user_row", "user_id", "date", **addends)
    totals = rows.group_by("user_row", "date", maintain_order=True).agg(
        pl.col("user_id").first(), pl.col(*TOTAL_COLUMNS).sum()
    )
    return totals.select(USER_DAYS_SCHEMA.names())


def add_earlier_totals(searches: pl.LazyFrame, user_days: pl.LazyFrame) -> pl.LazyFrame:
    """Add `TOTAL_COLUMNS`: each user's sums over `user_days`, or null for a user without a row there.

    `user_days` must cover exactly the dates before those of `searches`. Streaming it bounds the memory.
    """
    rows = user_days.join(searches.select("user_id"), on="user_id", how="semi")
    totals = rows.group_by("user_id").agg(pl.col(*TOTAL_COLUMNS).sum()).collect(engine="streaming")
    return searches.join(totals.lazy(), on="user_id", how="left", maintain_order="left")
