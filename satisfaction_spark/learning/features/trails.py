"""Encodes each search as a string of action letters (Fox et al. 2005), with bucketed dwell (White and Dumais 2009)."""

import polars as pl

from satisfaction_spark.learning.features.context import FeatureContext, memoize
from satisfaction_spark.learning.features.family import Moment, get_next

ACTION_ALPHABET = {
    "Q": "new query",
    "R": "reworded query",
    "S": "quick back",
    "M": "short click",
    "L": "long click",
    "P": "next page",
    "V": "other page",
    "B": "conversion",
    "W": "switch",
    "E": "end",
}
_STEP_LETTERS = {"page": "P", "visit": "V", "convert": "B", "switch": "W"}


@memoize
def build_transitions(context: FeatureContext, moment: Moment) -> pl.DataFrame:
    """Return one row per action: its search's `row`, its `letter`, the `next` letter, and `gap_s` (null if unknown).

    Unless `moment` is `SESSION_END`, the action after a search's last action is unknown, and is encoded as `E`.
    """
    query_letter = pl.when(pl.col("reformulation").fill_null("new") == "new").then(pl.lit("Q")).otherwise(pl.lit("R"))
    next_query = get_next(query_letter).fill_null("E") if moment == Moment.SESSION_END else pl.lit("E")
    searches = context.searches.select("row", "duration_s", letter=query_letter, following=next_query, after_s=0.0)
    click_letter = pl.when("is_long").then(pl.lit("L")).when("is_quick").then(pl.lit("S")).otherwise(pl.lit("M"))
    action = pl.col("action")
    letter = pl.when(action == "click").then(click_letter).otherwise(action.replace_strict(_STEP_LETTERS, default=None))
    steps = context.steps.filter("before_end").select("row", "after_s", "dwell_s", letter=letter).drop_nulls("letter")
    actions = pl.concat([searches, steps], how="diagonal").sort("row", maintain_order=True)
    actions = actions.with_columns(pl.col("duration_s", "following").forward_fill())
    has_next_step = pl.col("row") == pl.col("row").shift(-1)
    gap_s = pl.when(has_next_step).then(pl.col("after_s").shift(-1)).otherwise("duration_s") - pl.col("after_s")
    return actions.select(
        "row",
        "letter",
        next=pl.when(has_next_step).then(pl.col("letter").shift(-1)).otherwise("following"),
        gap_s=pl.coalesce("dwell_s", pl.when(has_next_step | (gap_s > 0)).then(gap_s)),
    )


def build_action_strings(context: FeatureContext, per_session: bool) -> pl.Series:
    """Return the action letters of each search or session, followed by the next letter: for example, `QSRLE`."""
    actions = build_transitions(context, Moment.SESSION_END)
    unit_rows = context.searches["session_row"][actions["row"]] if per_session else actions["row"]
    letters = pl.col("letter").str.join() + pl.col("next").last()
    return actions.group_by(unit_rows.alias("unit"), maintain_order=True).agg(letters)["letter"]
