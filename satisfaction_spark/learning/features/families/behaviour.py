"""Features of the clicks, dwell and other actions within one search."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment, safe_divide

clicks, dwell_s, duration_s = pl.col("n_clicks"), pl.col("total_dwell"), pl.col("duration_s")
mean_position = safe_divide(pl.col("total_position"), pl.col("n_positions"))


def _get_dwell(name: str) -> pl.Expr:
    """Return column `name`, or 0 for a search with no click. Null means that a click's dwell is unknown."""
    return pl.when(clicks == 0).then(0).otherwise(name)


FAMILY = Family(
    doc="The user's actions on the results (Fox et al. 2005; Feild 2009, table 4). A long click has a dwell of at "
    "least `sessions.satisfied_dwell_s`, or an unknown dwell.",
    available_at=Moment.SEARCH_END,
    features=[
        Feature("clicks", clicks, "Clicks."),
        Feature("is_abandoned", clicks == 0, "Whether the search had no click."),
        Feature("long_clicks", pl.col("n_long"), "Long clicks."),
        Feature("quick_backs", pl.col("n_quick"), "Quick backs."),
        Feature("long_share", safe_divide(pl.col("n_long"), clicks), "The share of clicks that were long."),
        Feature("revisits", pl.col("n_revisits"), "Clicks on results already visited in the session."),
        Feature("longest_dwell_s", _get_dwell("max_dwell_s"), "The longest dwell."),
        Feature("shortest_dwell_s", _get_dwell("min_dwell"), "The shortest dwell."),
        Feature("first_dwell_s", _get_dwell("first_dwell"), "The first click's dwell."),
        Feature("last_dwell_s", _get_dwell("last_dwell"), "The last click's dwell."),
        Feature("total_dwell_s", dwell_s, "The sum of dwells."),
        Feature("mean_dwell_s", safe_divide(dwell_s, pl.col("n_dwells")), "The mean dwell."),
        Feature("highest_position", pl.col("min_position"), "The clicked position nearest the top."),
        Feature("deepest_position", pl.col("max_position"), "The clicked position furthest from the top."),
        Feature("last_position", pl.col("last_position"), "The last click's position."),
        Feature("mean_position", mean_position, "The mean clicked position."),
        Feature("click_density", safe_divide(clicks, pl.col("max_position")), "Clicks per deepest position."),
        Feature("first_click_s", pl.col("first_click_s"), "Time to the first click."),
        Feature("last_click_s", pl.col("last_click_s"), "Time to the last click."),
        Feature("duration_s", duration_s, "Time to the next search, or to the session's last event."),
        Feature("result_page_s", (duration_s - dwell_s).clip(lower_bound=0), "The duration minus the total dwell."),
        Feature("page_turns", pl.col("n_page"), "Turns to another page of results."),
        Feature("repeats", pl.col("repeats"), "Further requests for the same text: pages, reloads, sorts and filters."),
        Feature("visits", pl.col("n_visit"), "Pages visited other than by a click on a result."),
        Feature("conversions", pl.col("n_convert"), "Conversions."),
        Feature("switches", pl.col("n_switch"), "Switches."),
    ],
)
