"""Computes the correlation between two per-query measures."""

import numpy as np
import polars as pl

from satisfaction_spark.core.documents.performance import Correlation

MIN_QUERIES = 20


def compute_correlation(first: pl.Series, second: pl.Series, use_ranks: bool) -> Correlation | None:
    """Return Pearson's r or, with `use_ranks`, Spearman's, with Fisher's 95% interval (Bonett and Wright's for ranks).

    Return None if fewer than `MIN_QUERIES` queries have both measures, or if either measure is constant.
    """
    # Round, so that floating-point error does not break ties.
    pairs = pl.DataFrame({"x": first, "y": second}).drop_nulls().cast(pl.Float64).select(pl.all().round(6))
    if len(pairs) < MIN_QUERIES or min(column.n_unique() for column in pairs) < 2:
        return None
    coefficient = pairs.select(pl.corr("x", "y", method="spearman" if use_ranks else "pearson")).item()
    margin = 1.96 * np.sqrt((1 + use_ranks * coefficient**2 / 2) / (len(pairs) - 3))
    bounds = np.tanh(np.arctanh(np.clip(coefficient, -1 + 1e-12, 1 - 1e-12)) + np.array([-margin, margin]))
    return Correlation(value=coefficient, interval=bounds.tolist(), queries=len(pairs))
