"""Registers a trained model, and makes it the champion unless the current one is better."""

import json

from satisfaction_spark.core.documents.models import Evaluation, ModelsDocument
from satisfaction_spark.learning.model_packaging import read_model
from satisfaction_spark.learning.promotion import should_promote_model
from satisfaction_spark.learning.training import TrainingResult
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state.lineage import stage_lineage
from satisfaction_spark.stages.state.results import MODELS_DOCUMENT
from satisfaction_spark.stages.state.stored import StoredSearches, read_evaluations
from satisfaction_spark.storage.manifest import ModelReference
from satisfaction_spark.tracking.registry import ModelRegistry, PyfuncSpec
from satisfaction_spark.tracking.runs import Run

EVALUATION_ARTIFACT = "evaluation.json"  # In the MLflow run of each model version.


def register_model(
    registry: ModelRegistry, run: Run, name: str, pyfunc: PyfuncSpec, evaluation: Evaluation
) -> Evaluation:
    """Return `evaluation` with the `version` and `run_id` of the new model version."""
    tags = {
        "held_out": str(max(estimate.value for estimate in (evaluation, *evaluation.baselines.values()))),
        "measure": evaluation.measure,
        "label_source": evaluation.label_source,
        "simulated": str(evaluation.simulated),
    }
    version = registry.register(run, name, pyfunc, evaluation.question, tags)
    versioned_evaluation = evaluation.model_copy(update={"version": version, "run_id": run.id})
    run.log_bytes(EVALUATION_ARTIFACT, json.dumps(versioned_evaluation.to_dict()).encode())
    return versioned_evaluation


def promote_model(job: Job, stored: StoredSearches, run: Run, result: TrainingResult, evaluation: Evaluation) -> None:
    """Promote `evaluation.version` and publish `models.json`, or print why the current champion stays."""
    name, version, registry = result.dataset.name, evaluation.version, job.registry
    champion, rejection_reason = registry.find_champion(name, stored.is_simulated), None
    if champion and stored.is_simulated and not champion.is_simulated:
        rejection_reason = "is simulated, so it cannot replace"
    elif champion and not should_promote_model(result, read_model(registry, champion), champion.tags):
        rejection_reason = "is worse than"
    run.set_tags({"model_version": version, "promoted": str(rejection_reason is None)})
    if champion and rejection_reason:
        job.progress.print_note(
            f"Version {version} of {name} {rejection_reason} version {champion.number}, which stays champion."
        )
        return
    registry.promote(name, version)
    evaluations = read_evaluations(job, stored.is_simulated) | {name: evaluation}
    job.out.stage_document(MODELS_DOCUMENT, ModelsDocument(models=evaluations, skipped={}))
    reference = ModelReference(version=version, run_id=run.id, threshold=evaluation.threshold)
    stage_lineage(job, stored, f"models/{name}", [MODELS_DOCUMENT], "train", model=reference)
    job.out.publish()
