"""Features of a search relative to the same user's earlier sessions."""

import polars as pl

from satisfaction_spark.learning.features.families.habits import past_search_count
from satisfaction_spark.learning.features.family import Family, Feature, Moment
from satisfaction_spark.learning.features.user_totals import ADDENDS, get_past_total

# The name in `ADDENDS` and the description of each measure.
PERSONAL_MEASURES = {
    "clicks": ("log_clicks", "the number of clicks"),
    "abandoned": ("abandoned", "abandonment"),
    "longest_dwell": ("log_max_dwell", "the longest dwell"),
    "duration": ("log_duration", "the search's duration"),
    "deepest": ("log_max_position", "the deepest click"),
}


def _compute_deviation(addend: str) -> pl.Expr:
    return (ADDENDS[addend].cast(pl.Float64) * past_search_count - get_past_total(addend)) / (past_search_count + 3)


FAMILY = Family(
    doc="This search against the same user's earlier sessions (Hassan and White 2013). Counts and times are on a log "
    "scale. Zero for a first session, and shrunk towards zero while the history is short.",
    available_at=Moment.SEARCH_END,
    features=[
        Feature(name, _compute_deviation(addend), f"The difference from the user's mean in {description}.")
        for name, (addend, description) in PERSONAL_MEASURES.items()
    ],
)
