"""Summarizes engine switching: the shares of each kind of switch, and the queries on which an engine is better."""

import polars as pl

from satisfaction_spark.analysis.disclosure import find_disclosable_values, flag_sensitive_texts
from satisfaction_spark.analysis.shares import estimate_shares
from satisfaction_spark.core.documents.switching import EngineComparison, SwitchShares
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.learning.switching.engine_comparison import compare_engines
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

_MAX_LISTED_QUERIES, _MIN_LEAD_Z = 8, 2.5
_MAX_CANDIDATES = 1_000  # Rows collected for a list, before those with personal text are removed.


def describe_switches(share_sums: pl.DataFrame) -> SwitchShares:
    """Return the shares of sessions, switches and users by category, from the output of `sum_switch_shares`."""
    shares = estimate_shares(share_sums)
    return SwitchShares.model_validate({part: shares.get(part, {}) for part in SwitchShares.model_fields})


def describe_engines(searches: PartitionedFrame, main_engine: str, settings: Settings) -> EngineComparison:
    """Return the queries on which each side is significantly better. `main_engine` is null if it is not showable."""
    comparisons = compare_engines(searches, main_engine, settings).with_columns(compared=pl.lit(1, pl.Int64))
    rows, better_on = comparisons.reduce(_keep_top_queries), {}
    for side, candidates in _select_top_queries(rows.drop("compared")).items():
        is_sensitive = flag_sensitive_texts(searches, candidates["normalized_query"], settings)
        better_on[side] = candidates.filter(~is_sensitive).head(_MAX_LISTED_QUERIES).to_dicts()
    name = find_disclosable_values(searches, "engine", pl.Series([main_engine]), settings).first()
    fields = {"main_engine": name, "compared": rows["compared"].sum(), "better_on": better_on}
    return EngineComparison.model_validate(fields)


def _select_top_queries(comparisons: pl.DataFrame) -> dict[str, pl.DataFrame]:
    return {
        side: comparisons.filter(lead >= _MIN_LEAD_Z).sort(-lead, "normalized_query").head(_MAX_CANDIDATES)
        for side, lead in (("other", pl.col("z")), ("main", -pl.col("z")))
    }


def _keep_top_queries(comparisons: pl.DataFrame) -> pl.DataFrame:
    """Return the top queries of each side, and one otherwise null row with the sum of `compared`."""
    top_queries = _select_top_queries(comparisons.drop("compared")).values()
    return pl.concat([*top_queries, comparisons.select(pl.col("compared").sum())], how="diagonal")
