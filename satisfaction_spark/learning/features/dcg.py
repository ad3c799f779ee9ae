"""Polars aggregations for the discounted cumulative gain (DCG) of one result list."""

import polars as pl


def compute_gain(grade: pl.Expr) -> pl.Expr:
    return 2**grade - 1


def compute_dcg(gain: pl.Expr, position: pl.Expr, depth: int) -> pl.Expr:
    return (gain / (position + 1).log(2)).filter(position <= depth).sum()


def compute_ideal_dcg(gain: pl.Expr, depth: int) -> pl.Expr:
    return compute_dcg(gain.sort(descending=True), pl.int_range(1, pl.len() + 1), depth)
