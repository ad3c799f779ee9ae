"""Exports rescues in Solr's synonym format, which Elasticsearch and OpenSearch also read."""

import polars as pl

from satisfaction_spark.core import text
from satisfaction_spark.exports.export_result import ExportResult

# For each kind of evidence: its heading, and the prefix of its lines.
_SECTIONS = {
    "retyped": ("Users retyped the query like this, and then succeeded.", ""),
    "typed": ("Other users searched for the rewrite, and mostly succeeded.", ""),
    "doubtful": (
        "TO REVIEW: the query often works as it is, or few users retyped it so. These may be changes of mind.",
        "# ",
    ),
    "untried": ("UNTRIED: nothing in the log shows that these work. Test each before you remove its #.", "# "),
}
# A rule also applies inside longer queries, where the original terms may be correct, so these kinds retain them.
_EXPANSION_KINDS = ["retyped", "shortened"]
_MIN_FAILURE_SHARE = 0.9  # Below this share of failed searches, a rule that changes meaning needs review.
_MIN_RETYPED_SUCCESSES = 3  # With fewer users who succeeded by retyping, such a rule also needs review.


def build_synonym_export(rescues: pl.DataFrame, title: str) -> ExportResult:
    """Build a rule from the top-ranked rewrite of each query that `is_showable`, unless that rewrite failed."""
    rows = rescues.filter("is_showable", pl.col("evidence").is_in(list(_SECTIONS)), rank=1)
    rows = rows.with_columns(text.normalize_query(pl.col(name)).alias(name) for name in ("query", "rewrite"))
    # If the engine's analyzer reduces `query` or `rewrite` to no tokens, the whole file fails to load.
    terms = (text.extract_content_terms(pl.col(name)) for name in ("query", "rewrite"))
    has_terms = [side.list.join("").str.contains(r"[\p{L}\p{N}]") for side in terms]
    export_rows = rows.filter(has_terms).sort(-pl.col("failures").cast(pl.Int64), "query")
    has_few_failures = pl.col("failures") < _MIN_FAILURE_SHARE * pl.col("searches")
    needs_review = (
        pl.col("kind").is_in(_EXPANSION_KINDS)
        & (pl.col("evidence") != "untried")
        & (has_few_failures | (pl.col("retyped_successes") < _MIN_RETYPED_SUCCESSES))
        & ~text.is_small_edit(pl.col("query"), pl.col("rewrite"))
    )
    section = pl.when(needs_review).then(pl.lit("doubtful")).otherwise("evidence")
    export_rows = export_rows.with_columns(evidence=section)
    query, rewrite = (pl.col(name).str.replace_all(r"[\\,=#]", r"\${0}") for name in ("query", "rewrite"))
    retained_query = pl.when(pl.col("kind").is_in(_EXPANSION_KINDS)).then(query + ", ").otherwise(pl.lit(""))
    lines = [f"# {title}"]
    for evidence, (heading, prefix) in _SECTIONS.items():
        rule = pl.concat_str(pl.lit(prefix), query, pl.lit(" => "), retained_query, rewrite)
        if rules := export_rows.filter(evidence=evidence).select(rule).to_series().to_list():
            lines += ["", f"# {heading}", *rules]
    notes = []
    if dropped_count := len(rows) - len(export_rows):
        notes.append(f"Excluded {dropped_count:,} rescues: query or rewrite has only stop words or punctuation.")
    if rows.is_empty():
        notes.append("No rescue can be exported: each rewrite failed, or the privacy rule excludes it.")
    return ExportResult({"synonyms.txt": "\n".join(lines) + "\n"}, notes)
