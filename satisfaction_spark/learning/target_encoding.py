"""Target encoding: the mean label residual of each categorical value, shrunk towards zero."""

import numpy as np
import polars as pl

from satisfaction_spark.core import privacy
from satisfaction_spark.learning.features.lookup import TextIndex

_MAX_VALUES = 50_000

type Effects = dict[str, float]


def fit_target_encoding(
    values: pl.Series, people: pl.Series, labels: np.ndarray, prior_rows: float, min_users: int
) -> Effects:
    """Return effects in label standard deviations, for the values that pass the privacy rule given `people`."""
    if np.isnan(labels).all():
        return {}
    residual = pl.Series((labels - np.nanmean(labels)) / (np.nanstd(labels) or 1), nan_to_null=True)
    rows = pl.DataFrame({"value": values, privacy.PERSON: people, "residual": residual})
    rows = rows.drop_nulls(["value", "residual"])
    effects = rows.group_by("value").agg(
        effect=(pl.col("residual").sum() / (pl.len() + prior_rows)).round(5), people=privacy.count_people()
    )
    effects = effects.filter(privacy.is_showable(pl.col("value"), pl.col("people"), min_users))
    return dict(effects.sort("people", "value", descending=True).head(_MAX_VALUES).select("value", "effect").rows())


def apply_target_encoding(effects: Effects, values: pl.Series) -> np.ndarray:
    """Return the effect of each of `values`; 0 for an unseen, rare or null value."""
    indices = TextIndex(pl.Series(list(effects), dtype=pl.String)).find_indices(values)
    return np.asarray(np.take([*effects.values(), 0.0], indices))
