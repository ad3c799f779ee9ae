"""Estimates position bias: the effect of a result's position on its click rate, independent of relevance."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from satisfaction_spark.analysis.relevance.impressions import build_impressions
from satisfaction_spark.core.tables import QUERY, build_schema
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

QUERY_RESULT_KEY = [QUERY, "result_id"]

_CELL_KEY = {QUERY: pl.String, "result_id": pl.String, "position": pl.Int32}
_MOVE_SCHEMA = pl.Schema({"pair": pl.UInt64, "position": pl.Int32, "impressions": pl.Int64, "clicks": pl.Int64})
_MIN_MOVED_CLICKS = 20  # At each position.
_MAX_PAIRS = 100_000
_ITERATIONS = 200
_MIN_PROPENSITY = 0.02  # Of the highest rate. Clicks are weighted by the inverse rate, so this bounds the weights.


@dataclass(frozen=True)
class PositionBias:
    rates: list[float]  # The click probability of an average result at each position, from the first.
    is_debiased: bool  # If false, `rates` are raw click rates, confounded with the engine's ranking quality.

    @property
    def propensities(self) -> np.ndarray:
        """The click rates relative to the highest."""
        return np.array(self.rates) / max(self.rates)


def count_by_position(searches: PartitionedFrame, depth: int, **measures: pl.Expr) -> PartitionedFrame:
    """Return one cell per query, result and position, with `impressions`, `clicks` and the sum of each of `measures`.

    The cells are partitioned by `result_id`. Each of `measures` is an integer expression over impressions.
    """
    measures |= {"impressions": pl.lit(1), "clicks": pl.col("clicked")}
    schema = build_schema(_CELL_KEY, dict.fromkeys(measures, pl.Int64))

    def sum_cells(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.cast(schema).group_by(*_CELL_KEY).sum()

    def count_cells(rows: pl.DataFrame) -> pl.DataFrame:
        return sum_cells(build_impressions(rows, depth).select(*_CELL_KEY, **measures))

    return searches.map(count_cells, schema).repartition("result_id").map(sum_cells, schema)


def estimate_position_bias(cells: PartitionedFrame) -> PositionBias | None:
    """Estimate the bias from the output of `count_by_position`. Return None if no listed result was clicked."""
    pair = pl.col("pair")

    def select_moves(rows: pl.DataFrame) -> pl.DataFrame:
        """Return the cells of clicked pairs with several positions, and every cell with a null `pair`, for totals."""
        rows = rows.with_columns(pair=pl.struct(QUERY_RESULT_KEY).hash())
        moves = rows.filter(pl.len().over(pair) > 1, pl.col("clicks").sum().over(pair) > 0)
        return pl.concat([moves, rows.drop("pair")], how="diagonal")

    def sample_pairs(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.group_by("pair", "position").sum().filter(pair.is_null() | (pair.rank("dense") <= _MAX_PAIRS))

    counts = cells.map(select_moves, _MOVE_SCHEMA).reduce(sample_pairs).sort("pair", "position")
    if not counts["clicks"].sum():
        return None
    moves = counts.drop_nulls("pair").with_columns(pair.rank("dense").cast(pl.Int64) - 1)
    return fit_position_model(counts.filter(pair.is_null()), moves)


def fit_position_model(totals: pl.DataFrame, moves: pl.DataFrame) -> PositionBias:
    """Fit the position-based model to the counts in `moves` of each `pair` that was shown at several positions.

    The click rate is examination (per position) times attractiveness (per pair). Only such pairs separate the two.
    """

    def sum_by_position(rows: pl.DataFrame, values: np.ndarray | pl.Series) -> np.ndarray:
        return np.bincount(rows["position"].to_numpy() - 1, values, totals["position"].to_numpy().max())

    impressions, clicks = sum_by_position(totals, totals["impressions"]), sum_by_position(totals, totals["clicks"])
    examination = clicks / np.maximum(impressions, 1)
    moved_clicks = sum_by_position(moves, moves["clicks"])
    is_measured = moved_clicks >= _MIN_MOVED_CLICKS
    # Positions with few clicks have little effect, and keep their raw rates, rescaled.
    is_debiased = bool(is_measured.sum() > 1 and clicks[is_measured].sum() > 0.8 * clicks.sum())
    if is_debiased:
        pair, position, counts = (moves[name].to_numpy() for name in ("pair", "position", "impressions"))
        pair_clicks, raw_rates = np.bincount(pair, moves["clicks"]), examination
        for _ in range(_ITERATIONS):
            attractiveness = pair_clicks / np.maximum(np.bincount(pair, counts * examination[position - 1]), 1e-12)
            examination = moved_clicks / np.maximum(sum_by_position(moves, counts * attractiveness[pair]), 1e-12)
        last_index = np.flatnonzero(is_measured)[-1]
        examination = np.where(is_measured, examination, raw_rates * examination[last_index] / raw_rates[last_index])
    examination = np.maximum(examination, _MIN_PROPENSITY * examination.max())
    return PositionBias((examination * clicks.sum() / (examination @ impressions)).tolist(), is_debiased)
