"""Compares rankings of the same results by nDCG, with paired bootstrap intervals."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from satisfaction_spark.core.documents import Estimate
from satisfaction_spark.core.documents.rankers import NdcgComparison
from satisfaction_spark.learning.features.dcg import compute_dcg, compute_ideal_dcg
from satisfaction_spark.learning.measures import compute_interval, draw_resample_weights


def compare_rankings(
    rows: pl.DataFrame, score_columns: Sequence[str], unit: str, depth: int, gain_source: str
) -> NdcgComparison | None:
    """Return each ranking's `ndcg` and the last one's `lead` over each other, or None if under two units have `gain`.

    `score_columns` has one column per ranking; ties keep the logged order. DCG and ideal DCG are each summed over
    searches, because per-search normalization would cancel the position weight of a search's only click.
    """
    gain, rank = pl.col("gain"), pl.int_range(1, pl.len() + 1)
    dcg_exprs = {name: compute_dcg(gain.sort_by(-pl.col(name), "position"), rank, depth) for name in score_columns}
    searches = rows.group_by(unit, "search_id", maintain_order=True).agg(
        ideal_dcg=compute_ideal_dcg(gain, depth), **dcg_exprs
    )
    searches = searches.filter(pl.col("ideal_dcg") > 0)
    totals = searches.group_by(unit).agg(pl.col(*score_columns, "ideal_dcg").sum()).sort(unit).drop(unit).to_numpy()
    if len(totals) < 2:
        return None
    sums = np.array([totals.sum(axis=0), *(weights @ totals for weights in draw_resample_weights(len(totals)))])
    ndcg = dict(zip(score_columns, (sums[:, :-1] / sums[:, -1:]).T, strict=True))

    def build_estimate(values: np.ndarray) -> Estimate:
        return Estimate(value=values[0], interval=compute_interval(values[1:]))

    return NdcgComparison(
        by=gain_source,
        depth=depth,
        searches=len(searches),
        units=len(totals),
        ndcg={name: build_estimate(values) for name, values in ndcg.items()},
        lead={name: build_estimate(ndcg[score_columns[-1]] - ndcg[name]) for name in score_columns[:-1]},
    )
