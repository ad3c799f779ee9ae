"""Features of the cursor, hover and scroll events of a search."""

import polars as pl

from satisfaction_spark.learning.features.family import Family, Feature, Moment, safe_divide

_DESCRIPTIONS = {
    "moves": "Cursor moves.",
    "distance_px": "The length of the cursor's path.",
    "moving_s": "Time in motion.",
    "longest_rest_s": "The longest pause between moves.",
    "width_px": "The width that the cursor covered.",
    "height_px": "The height that the cursor covered.",
    "lowest_px": "How far down the page the cursor went.",
    "scrolls": "Scroll events.",
    "scroll_px": "The distance scrolled.",
    "deepest_scroll_px": "How far down the page was scrolled.",
    "scroll_gap_s": "The mean time between scrolls.",
    "hovers": "Hovers.",
    "hovered_results": "Distinct results hovered over.",
    "deepest_hover": "The deepest position hovered over.",
    "first_hover_s": "Time to the first hover.",
}
cursor = pl.col("cursor").struct
unclicked_count = (cursor["hovered_results"] - pl.col("n_clicks")).clip(lower_bound=0)

FAMILY = Family(
    doc="Cursor, hover and scroll (Huang et al. 2011). Null for a search with none.",
    available_at=Moment.SEARCH_END,
    features=[
        *(Feature(name, cursor[name], description) for name, description in _DESCRIPTIONS.items()),
        Feature("speed_px_s", safe_divide(cursor["distance_px"], cursor["moving_s"]), "The cursor's speed in motion."),
        Feature("moving_share", safe_divide(cursor["moving_s"], pl.col("duration_s")), "The share of time in motion."),
        Feature("passed_over", pl.when(cursor["hovers"] > 0).then(unclicked_count), "Hovered results minus clicks."),
    ],
)
