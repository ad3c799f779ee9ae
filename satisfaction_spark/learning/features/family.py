"""The types that declare a feature family, and the window expressions that families share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from satisfaction_spark.learning.features.context import FeatureContext


class Unit(StrEnum):
    CLICK = "click"
    SEARCH = "search"
    SESSION = "session"
    USER = "user"  # One row per user and week in which a session of that user closed.


class Moment(IntEnum):
    BEFORE_SUBMISSION = 1  # The query text is known.
    RESULTS_SHOWN = 2
    SEARCH_END = 3  # The next query arrives, though its text is not yet known, or else the session ends.
    SESSION_END = 4
    WEEK_END = 5


@dataclass(frozen=True)
class Feature:
    name: str
    value: pl.Expr
    doc: str


@dataclass(frozen=True)
class Family:
    """A group of features that are all known at the moment `available_at`.

    Each is an expression over `FeatureContext.searches`, or over `clicks` if `unit` is `Unit.CLICK`. If `prepare` is
    set, it returns those rows instead, with the columns that the expressions need. A click inherits the features of its
    search; a session or a user's week, those of its last search.
    """

    doc: str
    available_at: Moment
    features: Sequence[Feature]
    unit: Unit = Unit.SEARCH
    prepare: Callable[["FeatureContext"], pl.DataFrame] | None = None
    needs_earlier_searches: bool = False  # Whether it reads earlier sessions other than through `user_totals`.


def safe_divide(numerator: pl.Expr, denominator: pl.Expr) -> pl.Expr:
    return pl.when(denominator > 0).then(numerator / denominator)


def get_previous(value: pl.Expr) -> pl.Expr:
    """Return `value` on the session's previous search, or null on its first."""
    return pl.when(pl.col("search_number") > 1).then(value.shift())


def get_next(value: pl.Expr) -> pl.Expr:
    """Return `value` on the session's next search, or null on its last."""
    return pl.when(~pl.col("is_last")).then(value.shift(-1))


def scale_to_thousandths(value: pl.Expr) -> pl.Expr:
    """Scale `value` to integers, whose sums are exact and so independent of the other users in the frame."""
    return (value.cast(pl.Float64).fill_null(0) * 1000).round().cast(pl.Int64)


def sum_to_row(value: pl.Expr, start_column: str = "session_row") -> pl.Expr:
    """Sum `value` from the row index in `start_column` through this search. Nulls count as 0."""
    running_sum = scale_to_thousandths(value).cum_sum()
    return ((running_sum - running_sum.shift(fill_value=0).gather(pl.col(start_column))) / 1000).round(3)


def sum_session(value: pl.Expr) -> pl.Expr:
    return sum_to_row(value).gather(pl.col("last_row"))


def sum_past_sessions(value: pl.Expr, initial_thousandths: pl.Expr | int = 0) -> pl.Expr:
    """Sum `value` over the user's earlier sessions in the frame. Families use `user_totals.get_past_total`."""
    prior_sum = scale_to_thousandths(value).cum_sum().shift(fill_value=0)
    past_sum = prior_sum.gather(pl.col("session_row")) - prior_sum.gather(pl.col("user_row"))
    return ((initial_thousandths + past_sum) / 1000).round(3)
