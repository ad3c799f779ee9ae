"""Samples random Polars columns from one seeded generator."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl


class ColumnSampler:
    def __init__(self, rng: np.random.Generator, rows: pl.DataFrame | int) -> None:
        self._rng, self._row_count = rng, rows if isinstance(rows, int) else len(rows)

    def uniform(self) -> pl.Expr:
        return pl.lit(pl.Series(self._rng.random(self._row_count)))

    def normal(self, std: float = 1.0) -> pl.Expr:
        return pl.lit(pl.Series(self._rng.normal(0, std, self._row_count)))

    def lognormal(self, median: pl.Expr | float, std: float) -> pl.Expr:
        return self.normal(std).exp() * median

    def bernoulli(self, probability: pl.Expr | float) -> pl.Expr:
        return self.uniform() < probability

    def bernoulli_logit(self, log_odds: pl.Expr) -> pl.Expr:
        return self.bernoulli(1 / (1 + (-log_odds).exp()))

    def integers(self, limit: pl.Expr | int) -> pl.Expr:
        return (self.uniform() * limit).cast(pl.Int64)

    def choice(self, options: Sequence[str] | Mapping[str, float]) -> pl.Expr:
        shares = list(options.values()) if isinstance(options, Mapping) else None
        return pl.lit(pl.Series(list(options))[self._rng.choice(len(options), self._row_count, p=shares)])


def if_else(condition: pl.Expr | str, if_true: pl.Expr | float, if_false: pl.Expr | float | None = None) -> pl.Expr:
    return pl.when(condition).then(if_true).otherwise(if_false)
