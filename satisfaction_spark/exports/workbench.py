"""Exports the request bodies that import a query set and judgments into OpenSearch's Search Relevance Workbench."""

import json

import polars as pl

from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.exports.export_result import ExportResult, drop_unsupported_text

_UNSUPPORTED_PATTERN = r'["\\<>\p{Cc}]|^.{2001}'  # One matching query makes the Workbench reject the whole set.
_MAX_QUERIES = 1_000  # The default of plugins.search_relevance.query_set.maximum.


def build_workbench_export(ratings: pl.DataFrame, name: str, description: str) -> ExportResult:
    """Build the query set file, and the judgments file if `ratings` has any judged result."""
    reason = "the Workbench rejects quotation marks, backslashes, < and >"
    rows, notes = drop_unsupported_text(ratings, _UNSUPPORTED_PATTERN, reason)
    queries = rows[QUERY].unique(maintain_order=True)
    if len(queries) > _MAX_QUERIES:
        notes.append(f"Exported the top {_MAX_QUERIES:,} of {len(queries):,} queries, the limit of a query set.")
        queries = queries.head(_MAX_QUERIES)
    judged_rows = rows.filter(pl.col(QUERY).is_in(queries.implode())).drop_nulls("result_id")
    judged_rows = judged_rows.group_by(QUERY, maintain_order=True).agg(pl.col("result_id"), "grade")
    bodies: dict[str, dict[str, object]] = {
        "query-set": {"sampling": "manual", "querySetQueries": [{"queryText": query} for query in queries]}
    }
    if len(judged_rows):
        judgments = []
        for query, doc_ids, grades in judged_rows.iter_rows():
            pairs = zip(doc_ids, grades, strict=True)
            doc_ratings = [{"docId": doc_id, "rating": f"{grade:.3f}"} for doc_id, grade in pairs]
            judgments.append({"query": query, "ratings": doc_ratings})
        bodies["judgments"] = {"type": "IMPORT_JUDGMENT", "judgmentRatings": judgments}
    metadata = {"name": name, "description": description}
    files = {
        f"workbench-{part}.json": json.dumps(metadata | body, indent=2, ensure_ascii=False) + "\n"
        for part, body in bodies.items()
    }
    return ExportResult(files, notes)
