"""Summarizes searches with few or no results: frequency, presentation, cause and next action (Sarigil et al.)."""

import polars as pl

from satisfaction_spark.analysis.rescues.causes import CAUSES, CORRECTION_TYPES, classify_causes, classify_correction
from satisfaction_spark.analysis.shares import build_indicators, compute_share_sums, estimate_shares
from satisfaction_spark.core import text
from satisfaction_spark.core.documents.no_answers import NoAnswers

_RESULT_THRESHOLDS = (0, 2, 10, 100, 1_000)
_PRESENTATIONS = ("original", "original_with_suggestion", "suggested_results", "nothing")
_NEXT_ACTIONS = ("left", "new_query", "reworded_without_click", "reworded_and_clicked", "reworded", "clicked")
_ANSWERS = {"presentation": _PRESENTATIONS, "cause": CAUSES, "correction": CORRECTION_TYPES, "next": _NEXT_ACTIONS}
result_count, goal_id, session_id = pl.col("result_count"), pl.col("goal_id"), pl.col("session_id")


def compute_no_answer_sums(searches: pl.DataFrame, vocabulary: pl.DataFrame, few_results: int) -> pl.DataFrame:
    """Return `SHARE_SUMS_SCHEMA` rows from the sorted, complete searches of some users."""
    query, has_suggestion = pl.col("normalized_query"), pl.col("suggestion").fill_null("") != ""
    presentation = (
        pl.when("suggestion_applied").then(pl.lit("suggested_results"))
        .when(has_suggestion).then(pl.lit("original_with_suggestion"))
        .when(result_count == 0).then(pl.lit("nothing"))
        .when(result_count > 0).then(pl.lit("original"))
    )  # fmt: skip
    rows = searches.with_columns(presentation=presentation, next=_classify_next_action())
    no_answers = rows.filter(result_count <= few_results)
    causes = classify_causes(no_answers["normalized_query"], vocabulary)
    no_answers = no_answers.join(causes, left_on="normalized_query", right_on="query")
    suggestions = rows.filter(has_suggestion).with_columns(suggested=text.normalize_query(pl.col("suggestion")))
    correction = classify_correction(query, pl.col("suggested"))
    suggestions = suggestions.filter(pl.col("suggested") != query).with_columns(correction=correction)
    thresholds = sorted({*_RESULT_THRESHOLDS, few_results})
    rows_by_part = {"presentation": rows, "cause": no_answers, "next": no_answers, "correction": suggestions}
    sums = [compute_share_sums(rows, {f"at_most/{limit}": result_count <= limit for limit in thresholds})]
    for part, part_rows in rows_by_part.items():
        sums.append(compute_share_sums(part_rows, build_indicators(pl.col(part), _ANSWERS[part], f"{part}/")))
    return pl.concat(sums)


def _classify_next_action() -> pl.Expr:
    """Classify the next action. Reformulations count clicks to the end of the goal, or are `reworded` if untracked."""
    clicks = pl.col("clicks")
    total_clicks = clicks.fill_null(0).cum_sum()
    later_clicks = pl.when(goal_id.ne_missing(goal_id.shift(-1))).then(total_clicks).backward_fill() - total_clicks
    return (
        pl.when(clicks > 0).then(pl.lit("clicked"))
        .when(session_id.ne_missing(session_id.shift(-1))).then(pl.lit("left"))
        .when(goal_id != goal_id.shift(-1)).then(pl.lit("new_query"))
        .when(clicks.is_null()).then(pl.lit("reworded"))
        .when(later_clicks > 0).then(pl.lit("reworded_and_clicked"))
        .otherwise(pl.lit("reworded_without_click"))
    )  # fmt: skip


def build_no_answer_summary(sums: pl.DataFrame, few_results: int, has_clicks: bool) -> NoAnswers:
    """Return the shares of each part by answer. A part is empty if the log lacks its signals."""
    shares = estimate_shares(sums)
    parts = {part: shares.get(part, {}) for part in ("at_most", *_ANSWERS)}
    judged_by = "clicks" if has_clicks else "results"
    return NoAnswers.model_validate({"few_results": few_results, **parts, "judged_by": judged_by})
