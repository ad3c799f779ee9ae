"""The `score` command: writes the tables `scores/TASK` with each task's champion model."""

import json
from collections.abc import Mapping, Sequence
from datetime import date, timedelta

from satisfaction_spark.core.documents.models import Evaluation, ModelsDocument
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.tables import QUERY_DAYS, USER_DAYS
from satisfaction_spark.learning.model_packaging import read_model
from satisfaction_spark.learning.scoring import VersionedModels, build_scoring_transform
from satisfaction_spark.learning.search_context import SearchContext
from satisfaction_spark.learning.tasks.task import list_tasks
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state.lineage import stage_lineage
from satisfaction_spark.stages.state.model_promotion import EVALUATION_ARTIFACT
from satisfaction_spark.stages.state.results import MODELS_DOCUMENT, SWITCH_LABELS
from satisfaction_spark.stages.state.score_plan import ScorePlan, plan_scoring
from satisfaction_spark.stages.state.stored import StoredSearches, read_evaluations, read_models_document, read_searches
from satisfaction_spark.storage.manifest import ModelReference
from satisfaction_spark.tracking.registry import ModelVersion


def score(job: Job, tasks: Sequence[str] | None = None, must_score: bool = False) -> list[str]:
    """Score with the champions of `tasks`, or of all tasks if None, and return the names of the scored tasks.

    Only the dates that are out of date are scored. A model that was trained on a simulated log never scores a real one.
    """
    stored, registry = read_searches(job), job.registry
    names = [
        name
        for name in dict.fromkeys([*list_tasks(), *read_evaluations(job, stored.is_simulated)])
        if not tasks or name in tasks or name.rpartition("_reason_")[0] in tasks
    ]
    champions = {name: version for name in names if (version := registry.find_champion(name, stored.is_simulated))}
    missing_tasks = [name for name in tasks or () if name not in champions] or ["any task"] * (not champions)
    if must_score and missing_tasks:
        kind = "trained model" if stored.is_simulated else "model trained on a real log"
        raise UserError(f"There is no {kind} for {', '.join(missing_tasks)}. Run `satisfaction train` first.")
    if not champions:
        return []
    models = {name: (read_model(registry, version), version.number) for name, version in champions.items()}
    references = {
        name: ModelReference(version=number, run_id=champions[name].run_id, threshold=model.calibration.threshold)
        for name, (model, number) in models.items()
    }
    if (plan := plan_scoring(job, stored, models, references)).is_empty:
        if _stage_evaluations(job, stored, champions):
            job.out.publish()
        return list(champions)
    with job.start_stage("score", "Scoring", stored.is_simulated) as run:
        _stage_scores(job, stored, models, plan)
        for table, digests in plan.date_digests.items():
            reference = references.get(table.removeprefix("scores/"))
            stage_lineage(job, stored, table, [table], "score", model=reference, date_digests=digests)
        _stage_evaluations(job, stored, champions)
        job.out.publish()
        run.log_params({name: version.number for name, version in champions.items()})
        run.log_metrics({"dates": len(plan.dates)})
    return list(champions)


def _stage_scores(job: Job, stored: StoredSearches, models: VersionedModels, plan: ScorePlan) -> None:
    """Stage the scores and the rollups of `plan.dates`."""
    has_query_days, has_user_days = (name in plan.date_digests for name in (QUERY_DAYS, USER_DAYS))
    history = stored.read_history(plan.dates if plan.reads_rollups else stored.dates, has_query_days)
    context = SearchContext(history, job.out.read(SWITCH_LABELS) if job.out.exists(SWITCH_LABELS) else None)
    first_date, user_days = date.min, None
    if earlier_dates := [day for day in stored.dates if day not in plan.dates]:
        first_date = earlier_dates[-1] + timedelta(days=1)
        if has_user_days:
            user_days = job.out.read_partitions(USER_DAYS, earlier_dates, context.searches.partition_count)
    job.out.stage_transform(
        build_scoring_transform(context, models, first_date, user_days, has_user_days), plan.replaced_dates
    )
    if has_query_days:
        job.out.stage_transform(history.build_query_days_transform(), plan.replaced_dates)


def _stage_evaluations(job: Job, stored: StoredSearches, champions: Mapping[str, ModelVersion]) -> bool:
    """Update `models.json` to describe `champions`, in case an alias was moved or another output trained them.

    Return whether it changed.
    """
    document, evaluations = read_models_document(job), read_evaluations(job, stored.is_simulated)
    for name, version in champions.items():
        evaluation = evaluations.get(name)
        if not evaluation or evaluation.version != version.number or evaluation.run_id not in (None, version.run_id):
            evaluations.pop(name, None)
            if content := job.registry.read_run_file(version, EVALUATION_ARTIFACT):
                evaluations[name] = Evaluation.model_validate(json.loads(content) | {"version": version.number})
    if evaluations != document.models:
        job.out.stage_document(MODELS_DOCUMENT, ModelsDocument(models=evaluations, skipped=document.skipped))
    return evaluations != document.models
