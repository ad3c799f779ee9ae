"""Joins current scores to the searches, and decides which outcome counts as failure."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import polars as pl

from satisfaction_spark.analysis.coverage import Coverage
from satisfaction_spark.analysis.disclosure import find_disclosable_values
from satisfaction_spark.core.documents.mining import Outcome
from satisfaction_spark.core.documents.models import Evaluation
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.ingest.inference import OTHER_NAMES
from satisfaction_spark.report.formatting import describe_other_engines
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state.lineage import explain_out_of_date
from satisfaction_spark.stages.state.stored import StoredSearches, read_evaluations

QUERY_SATISFACTION, GOOD_ABANDONMENT = "query_satisfaction", "good_abandonment"
_SATISFACTION_SCORES, _SCORE_COLUMN = f"scores/{QUERY_SATISFACTION}", f"_{QUERY_SATISFACTION}"
_PREDICTION_CONDITIONS = {QUERY_SATISFACTION: pl.col("abandoned").is_not_null(), GOOD_ABANDONMENT: pl.col("abandoned")}


@dataclass(frozen=True)
class OutcomeChoice:
    outcome: Outcome
    threshold: float | None = None  # For the outcome `model`: a search fails if its score is lower.

    @property
    def upstream(self) -> list[str]:
        return [_SATISFACTION_SCORES] * (self.outcome == "model")

    def build_failed_column(self) -> pl.Expr:
        """Return whether a search failed. For the outcome `model`, the searches must have their scores."""
        if self.threshold is None:
            return pl.col("failed")
        has_no_results = pl.col("failed") & (pl.col("result_count") == 0)
        is_dissatisfied = pl.when(pl.col("abandoned").is_not_null()).then(pl.col(_SCORE_COLUMN) < self.threshold)
        return pl.when(has_no_results).then(True).otherwise(is_dissatisfied)

    def set_failed_column(self, stored: StoredSearches, searches: PartitionedFrame) -> PartitionedFrame:
        """Return `searches`, which are in the window, with the column `failed` computed by `outcome`."""
        if self.outcome != "model":
            return searches
        scored_searches = add_scores(stored, searches, QUERY_SATISFACTION, stored.window_dates)
        return scored_searches.with_columns(failed=self.build_failed_column()).select(pl.exclude(_SCORE_COLUMN))


def add_scores(
    stored: StoredSearches, searches: PartitionedFrame, task: str, dates: Sequence[date]
) -> PartitionedFrame:
    """Add the score of `task` to the `searches` of `dates`, as the column `_TASK`, null for an unscored search."""
    scores = stored.read_table(f"scores/{task}", dates, searches.partition_count)
    scores = scores.select("search_id", pl.col("score").alias(f"_{task}"))
    return searches.join(scores, "search_id", "left")


def has_current_scores(job: Job, stored: StoredSearches, task: str) -> bool:
    """Return whether `scores/TASK` exists and is current. If it is out of date, print the reason."""
    if not job.out.exists(name := f"scores/{task}"):
        return False
    if reason := explain_out_of_date(job, stored, name):
        job.progress.print_note(f"{name} is out of date and excluded: {reason}. Run `satisfaction score`.")
    return reason is None


def list_predicted_tasks(job: Job, stored: StoredSearches) -> list[str]:
    """Return the tasks whose scores metrics use, and that have current scores."""
    return [task for task in _PREDICTION_CONDITIONS if has_current_scores(job, stored, task)]


def add_predictions(
    stored: StoredSearches, searches: PartitionedFrame, tasks: Sequence[str], dates: Sequence[date]
) -> PartitionedFrame:
    """Add the scores of `tasks` to the `searches` of `dates`. They are null where clicks are unknown."""
    for task in tasks:
        score = pl.when(_PREDICTION_CONDITIONS[task]).then(f"_{task}")
        searches = add_scores(stored, searches, task, dates).with_columns(score)
    return searches


def choose_outcome(
    job: Job, stored: StoredSearches, coverage: Coverage, use_stored_outcome: bool = False
) -> OutcomeChoice:
    """Resolve `mining.outcome`. With `use_stored_outcome`, `auto` is the outcome of the stored rates and fix list."""
    if not coverage.has_click_outcomes:
        return OutcomeChoice("no_results" if coverage.has_only_result_counts else "unknown")
    setting = job.settings.mining.outcome
    if setting == "auto" and use_stored_outcome and stored.manifest.outcome in ("rule", "model"):
        prefers_model = stored.manifest.outcome == "model"
    else:
        evaluation = read_evaluations(job, stored.is_simulated).get(QUERY_SATISFACTION)
        prefers_model = setting == "model" or (setting == "auto" and _outperforms_rule(evaluation))
    uses_model = prefers_model and has_current_scores(job, stored, QUERY_SATISFACTION)
    if uses_model and (model := stored.manifest.results[_SATISFACTION_SCORES].model):
        return OutcomeChoice("model", model.threshold)
    if setting == "model":
        raise UserError(
            f"mining.outcome is `model`, which needs current {QUERY_SATISFACTION} scores. Run `train`, then `score`."
        )
    if prefers_model:
        job.progress.print_note(
            f"There are no current {QUERY_SATISFACTION} scores, so the rule is used. Run `score` to use the model."
        )
    return OutcomeChoice("rule")


def _outperforms_rule(evaluation: Evaluation | None) -> bool:
    """Return whether the model's held-out balanced accuracy exceeds the rule's, with a significant gain and no leak."""
    if evaluation is None:
        return False
    rule, accuracy = evaluation.baselines["thirty_second_rule"], evaluation.measures["balanced_accuracy"]
    return accuracy is not None and accuracy > rule.value and rule.gain_interval[0] > 0 and not evaluation.suspect


def report_other_engines(job: Job, stored: StoredSearches, coverage: Coverage) -> dict[str, float]:
    """Print and return the search share of each excluded engine. Names that are not showable become `OTHER_NAMES`."""
    shares: dict[str, float] = {}
    if coverage.other_engines:
        engines = pl.Series([*coverage.other_engines])
        showable_engines = find_disclosable_values(coverage.all_searches, "engine", engines, stored.settings)
        for engine, share in coverage.other_engines.items():
            name = engine if engine in showable_engines else OTHER_NAMES
            shares[name] = shares.get(name, 0) + share
        job.progress.print_note(describe_other_engines(shares))
    return shares
