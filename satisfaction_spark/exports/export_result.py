"""Defines the result of an export, and filters out text that a target format cannot represent."""

from dataclasses import dataclass, field

import polars as pl

from satisfaction_spark.core.tables import QUERY


@dataclass(frozen=True)
class ExportResult:
    files: dict[str, str]  # File contents by file name.
    notes: list[str] = field(default_factory=list)  # Messages for the user, such as counts of omitted rows.


def drop_unsupported_text(ratings: pl.DataFrame, pattern: str, reason: str) -> tuple[pl.DataFrame, list[str]]:
    """Drop the queries and results that match `pattern`, and return a note. Editing would change their identity.

    `ratings` has a row for each query and judged result, or one with a null `result_id` for a query that has none.
    """
    is_invalid_query, is_invalid_result = (pl.col(name).str.contains(pattern) for name in (QUERY, "result_id"))
    query_count = ratings.filter(is_invalid_query)[QUERY].n_unique()
    rows = ratings.filter(~is_invalid_query)
    judgment_count = len(rows.filter(is_invalid_result))
    rows = rows.with_columns(pl.when(~is_invalid_result).then(pl.col("result_id", "grade")))
    is_only_row = (pl.col("result_id").count().over(QUERY) == 0) & pl.col(QUERY).is_first_distinct()
    counts = {"queries": query_count, "judgments": judgment_count}
    summary = " and ".join(f"{count:,} of the {name}" for name, count in counts.items() if count)
    notes = [f"Excluded {summary}: {reason}."] if summary else []
    return rows.filter(pl.col("result_id").is_not_null() | is_only_row), notes
