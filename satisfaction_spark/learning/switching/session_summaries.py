"""Summarizes each session in one row, for comparison with the same person's other sessions."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from satisfaction_spark.core import tables
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.dcg import compute_dcg, compute_gain, compute_ideal_dcg
from satisfaction_spark.learning.features.family import safe_divide
from satisfaction_spark.learning.features.timeline import get_duration_s
from satisfaction_spark.learning.switching.session_measures import BEHAVIOUR_MEASURES, NDCG_DEPTH, PERFORMANCE_MEASURES
from satisfaction_spark.sessions.boundaries import is_run_start

type SummaryFunction = Callable[[FeatureContext], pl.DataFrame]  # Returns rows of `SESSION_SUMMARY_SCHEMA`.

SESSION_MEASURES = (*PERFORMANCE_MEASURES, *BEHAVIOUR_MEASURES)
SESSION_SUMMARY_SCHEMA = tables.build_schema({"session_id": pl.String}, dict.fromkeys(SESSION_MEASURES, pl.Float64))

_CONTEXT_COLUMNS = (
    *("session_id", "user_id", "timestamp", "search_number", "normalized_query", "reformulation", "reformulated"),
    *("clicks", "failed", "trail", "cursor", "session_start", "session_end", "date"),
)


def select_context_columns(searches: pl.LazyFrame) -> pl.LazyFrame:
    """Select the columns that `summarize_sessions` reads, and those of any appended labels."""
    has_labels = "_label" in searches.collect_schema()
    return searches.select(*_CONTEXT_COLUMNS, *(("search_id", "_task", "_label", "_line") if has_labels else ()))


def extract_session_edges(
    searches: pl.DataFrame, first_columns: Sequence[str], edge_columns: Sequence[str]
) -> pl.DataFrame:
    """Return one row per session: `first_columns` of its first search, and `edge_columns` as `first_*` and `last_*`."""
    number, is_first = pl.col("search_number"), is_run_start("session_id")
    is_in_order = pl.when(is_first).then(number == 1).otherwise(number == number.shift() + 1)
    if not searches.select(is_in_order.all()).item():  # Stored files have each session's searches in order.
        searches = searches.sort("session_id", number)
    starts, edges = searches.select(is_first).to_series(), pl.col(edge_columns)
    first_searches = searches.select("session_id", *first_columns, edges.name.prefix("first_")).filter(starts)
    return first_searches.hstack(searches.select(edges.name.prefix("last_")).filter(starts.shift(-1, fill_value=True)))


def compute_search_ndcg(context: FeatureContext, grades: np.ndarray | None = None) -> pl.DataFrame:
    """Return each search's `ndcg` and `valid` click count. An ungraded click has grade 1 if satisfied, and else 0.

    Only clicked results are judged, each with gain 2^grade - 1, so the ideal order is that of the clicked results.
    """
    external_grade = pl.lit(None) if grades is None else pl.lit(pl.Series(grades, nan_to_null=True))
    grade = pl.coalesce(external_grade, pl.col("satisfied").cast(pl.Float64), 0)
    clicks = context.clicks.select("row", "position", gain=compute_gain(grade))
    gain, position = pl.col("gain"), pl.col("position")
    results = clicks.group_by("row", "position").agg(gain.max(), valid=(gain > 0).sum())
    totals = results.group_by("row").agg(
        pl.col("valid").sum(),
        dcg=compute_dcg(gain, position, NDCG_DEPTH),
        ideal_dcg=compute_ideal_dcg(gain, NDCG_DEPTH),
        has_positions=position.is_not_null().all(),
    )
    rows = context.searches.select("row", "clicks").join(totals, on="row", how="left", maintain_order="left")
    is_defined = pl.col("clicks").is_not_null() & pl.col("has_positions").fill_null(True)
    return rows.select(
        pl.col("valid").fill_null(0),
        ndcg=pl.when(is_defined).then(safe_divide(pl.col("dcg"), pl.col("ideal_dcg")).fill_null(0)),
    )


def summarize_sessions(
    context: FeatureContext, grades: np.ndarray | None = None, ratings: np.ndarray | None = None
) -> pl.DataFrame:
    """Return one row per session. `grades` is per click and `ratings` per session; NaN means unlabelled."""
    rows = context.searches.with_columns(*compute_search_ndcg(context, grades))
    query, cursor = pl.col("normalized_query"), pl.col("cursor").struct
    sessions = rows.group_by("session_row", maintain_order=True).agg(
        pl.col("session_id", "session_start", "session_end").first(),
        valid_click_share=safe_divide(pl.col("valid").sum(), pl.col("clicks").sum()),
        effective_s=pl.col("duration_s").filter(pl.col("valid") > 0).sum(),
        satisfaction=(~pl.col("failed")).mean(),
        ndcg=pl.col("ndcg").mean(),
        searches=pl.len(),
        distinct_share=query.n_unique() / pl.len(),
        clicks=pl.col("n_clicks").sum(),
        deepest_position=pl.col("max_position").max(),
        moves=cursor["moves"].sum(),
        scroll_px=cursor["scroll_px"].sum(),
    )
    if ratings is not None:
        sessions = sessions.with_columns(satisfaction=pl.Series(ratings, nan_to_null=True))
    sessions = sessions.with_columns(duration_s=get_duration_s("session_start", "session_end"))
    return sessions.select(SESSION_SUMMARY_SCHEMA.names()).cast(SESSION_SUMMARY_SCHEMA)
