"""Finds the action patterns that are frequent among satisfied and among dissatisfied units (Fox et al. 2005)."""

import polars as pl

from satisfaction_spark.core.documents.models import ActionPattern
from satisfaction_spark.learning.examples import Examples
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.features.trails import build_action_strings

_NGRAM_LENGTHS = (2, 3, 4, 5)
_MIN_UNITS = 5
_MAX_PATTERNS = 5


def find_frequent_patterns(examples: Examples) -> dict[str, list[ActionPattern]]:
    """Return the action n-grams most associated with each label, skipping any that nests with one already selected."""
    trails = build_action_strings(examples.context, examples.task.unit == Unit.SESSION)
    units = pl.DataFrame({"trail": trails, "y": examples.y}).filter(examples.has_label).with_row_index("unit")
    starts = units.with_columns(offset=pl.int_ranges(pl.col("trail").str.len_chars())).explode("offset")
    ngrams = pl.concat(
        starts.select("unit", "y", pattern=pl.col("trail").str.slice(pl.col("offset"), length))
        for length in _NGRAM_LENGTHS
    )
    counts = ngrams.unique().group_by("pattern").agg(units=pl.len(), satisfied=pl.col("y").mean())
    association = (pl.col("satisfied") - units["y"].mean()) * pl.col("units").sqrt()
    counts = counts.filter(pl.col("units") >= _MIN_UNITS, pl.col("pattern").str.len_chars() >= min(_NGRAM_LENGTHS))
    patterns: dict[str, list[ActionPattern]] = {"satisfied": [], "dissatisfied": []}
    for label_patterns, sign in zip(patterns.values(), (1, -1), strict=True):
        for row in counts.filter(sign * association > 0).sort(-sign * association, "pattern").head(100).to_dicts():
            overlaps = any(row["pattern"] in item.pattern or item.pattern in row["pattern"] for item in label_patterns)
            if len(label_patterns) < _MAX_PATTERNS and not overlaps:
                label_patterns.append(ActionPattern(**row))
    return patterns
