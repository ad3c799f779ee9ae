"""Features of a search's actions before its first switch or exit."""

import polars as pl

from satisfaction_spark.learning.features import family
from satisfaction_spark.learning.features.family import Family, Feature, Moment
from satisfaction_spark.learning.features.user_totals import get_past_total


def add_pre_switch_totals(searches: pl.DataFrame) -> pl.DataFrame:
    """Add `pre_switch_*` totals and action letters of the steps before the search's first switch or exit.

    The last click's dwell ends at the action being predicted, so it is excluded.
    """
    action, time = pl.col("action"), pl.col("timestamp")
    trails = searches.select("row", "trail", "end", "is_last", search_time="timestamp")
    steps = trails.explode("trail").unnest("trail").drop_nulls("action")
    exit_time = time.filter(action.is_in(["switch", "exit"])).min().over("row")
    is_before_end = (time < pl.col("end")) | (pl.col("is_last") & (time == pl.col("end")))
    steps = steps.filter((time < exit_time).fill_null(True), is_before_end)
    is_click = action == "click"
    is_followed = action.is_in(["click", "page"]).cum_sum(reverse=True).over("row") > 1
    steps = steps.with_columns(completed_dwell_s=pl.when(is_click & is_followed).then("dwell_s"))
    totals = steps.group_by("row").agg(
        pre_switch_clicks=is_click.sum(),
        pre_switch_pages=(action == "page").sum(),
        pre_switch_converts=(action == "convert").sum(),
        pre_switch_dwell=pl.col("completed_dwell_s").max(),
        pre_switch_max_position=pl.col("position").max(),
        pre_switch_s=(time.last() - pl.col("search_time").last()).dt.total_milliseconds() / 1000,
        pre_switch_letters=action.replace({"click": "C", "page": "P", "visit": "V", "convert": "B"}).str.join(),
    )
    searches = searches.join(totals, on="row", how="left", maintain_order="left")
    return searches.with_columns(pl.col("pre_switch_letters").fill_null(""))


def _get_total(name: str) -> pl.Expr:
    return pl.col(name).fill_null(0)


has_switch = pl.col("n_switch") > 0
session_switches = family.get_previous(family.sum_to_row(has_switch)).fill_null(0)
user_switches, user_searches = get_past_total("with_switch"), get_past_total("searches")
user_switch_rate = family.safe_divide(user_switches + 0.25, user_searches + 5)

FAMILY = Family(
    doc="The search up to its last action, without anything that depends on what the next action is or when it comes "
    "(White and Dumais 2009).",
    available_at=Moment.SEARCH_END,
    prepare=lambda context: add_pre_switch_totals(context.searches),
    features=[
        Feature("clicks", _get_total("pre_switch_clicks"), "Clicks."),
        Feature("page_turns", _get_total("pre_switch_pages"), "Turns to another page."),
        Feature("conversions", _get_total("pre_switch_converts"), "Conversions."),
        Feature("longest_dwell_s", pl.col("pre_switch_dwell"), "The longest dwell before another click or page turn."),
        Feature("deepest_position", pl.col("pre_switch_max_position"), "The deepest clicked position."),
        Feature("last_action_s", _get_total("pre_switch_s"), "Time from the query to the last action."),
        Feature("session_switches", session_switches, "Switches earlier in the session."),
        Feature("user_switches", user_switches, "Switches in the user's earlier sessions."),
        Feature("user_switch_rate", user_switch_rate, "Switches per search in the user's earlier sessions, smoothed."),
    ],
)
