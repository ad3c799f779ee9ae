"""Weekly and cumulative usage features of a user."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment, sum_to_row

_CONDITIONS = {
    "failure_share": (pl.col("n_long") + pl.col("n_convert") == 0, "had no long click or conversion"),
    "abandonment_share": (pl.col("n_clicks") == 0, "had no click"),
    "switch_share": (pl.col("n_switch") > 0, "ended in a switch"),
    "elsewhere_share": (pl.col("_engine").ne_missing(pl.col("_primary_engine")), "were not on the primary engine"),
}
_PERIODS = {"week": ("week_row", "this week"), "ever": ("user_row", "so far")}
_idle_s = (pl.col("week_end") - pl.col("session_end")).dt.total_seconds()


def compute_share(name: str, start: str) -> pl.Expr:
    return sum_to_row(_CONDITIONS[name][0], start) / (pl.col("row") - pl.col(start) + 1)


def add_primary_engine(searches: pl.DataFrame) -> pl.DataFrame:
    """Add `_primary_engine`: the user's most frequent engine, up to and including this search."""
    count = pl.int_range(1, pl.len() + 1).over("user_row", "_engine")
    searches = searches.with_columns(_count=count)
    is_most_frequent = pl.col("_count") == pl.col("_count").cum_max().over("user_row")
    primary_engine = pl.when(is_most_frequent).then("_engine").forward_fill().over("user_row")
    return searches.with_columns(_primary_engine=primary_engine)


FAMILY = Family(
    doc="A user's usage and satisfaction, this week and in all weeks so far (White et al. 2010). The primary engine is "
    "the one that the user has searched on most.",
    available_at=Moment.WEEK_END,
    prepare=lambda context: add_primary_engine(context.searches),
    needs_earlier_searches=True,
    features=[
        Feature("active_weeks", sum_to_row(pl.col("row") == pl.col("week_row"), "user_row"), "Weeks with a search."),
        Feature("idle_s", _idle_s, "Time from the last session to the end of the week."),
        *(
            Feature(f"{period}_searches", pl.col("row") - pl.col(start) + 1, f"Searches {phrase}.")
            for period, (start, phrase) in _PERIODS.items()
        ),
        *(
            Feature(f"{period}_{name}", compute_share(name, start), f"The share of searches {phrase} that {clause}.")
            for period, (start, phrase) in _PERIODS.items()
            for name, (_, clause) in _CONDITIONS.items()
        ),
    ],
)
