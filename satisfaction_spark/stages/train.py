"""The `train` command: registers one model per task in MLflow, and writes champion evaluations to `models.json`."""

import json
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.core.documents.models import Evaluation, ModelsDocument
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import TrainingSettings
from satisfaction_spark.learning.evaluation import build_mlflow_metrics
from satisfaction_spark.learning.model import Model
from satisfaction_spark.learning.model_packaging import package_model, read_model
from satisfaction_spark.learning.search_context import SearchContext
from satisfaction_spark.learning.training import train_and_evaluate
from satisfaction_spark.learning.training_plan import (
    TrainingPlan,
    list_default_tasks,
    plan_training,
    plan_training_from_switches,
)
from satisfaction_spark.report import model_plots
from satisfaction_spark.spark.session import open_persist_scope
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.state.model_promotion import promote_model, register_model
from satisfaction_spark.stages.state.results import MODELS_DOCUMENT, SWITCH_LABELS
from satisfaction_spark.stages.state.stored import StoredSearches, load_labels, read_evaluations, read_searches
from satisfaction_spark.stages.state.training_schedule import record_attempts
from satisfaction_spark.tracking.runs import Run


def train(
    job: Job,
    labels: str | DataFrame | None = None,
    tasks: Sequence[str] | None = None,
    ablation: bool = False,
    must_train: bool = False,
) -> dict[str, dict[str, Any]]:
    """Return the evaluation of each trained model. With `must_train`, raise `UserError` if none was trained."""
    stored, registry = read_searches(job), job.registry
    earlier_skip_reasons = read_models_document(job).skipped if tasks else {}
    registry.tracker.start()
    if registry.tracker.is_in_working_directory:
        if job.spark.conf.get("spark.submit.deployMode", "client") == "cluster":
            raise UserError(
                "In cluster deploy mode the working directory is deleted with the driver, and the models would be "
                "deleted with it. Set tracking.uri to an MLflow tracking server."
            )
        job.progress.print_note(
            "--out is not local, so models are kept in the working directory. Set tracking.uri to share them."
        )
    with open_persist_scope() as persist:
        label_rows = load_labels(job, labels, stored.settings, persist)
        context = SearchContext(stored.read_history(stored.dates), label_rows)
        with job.start_step("Gathering examples"):
            plan = plan_training(context, tasks)
            if label_rows is not None and "switch" in context.labelled_tasks:
                # Scoring needs each user's past switches, and the model must not contain per-user data.
                job.out.stage(SWITCH_LABELS, label_rows.where(F.col("task") == "switch"))
                job.out.publish()
        new_evaluations, skip_reasons = _train_models(job, stored, context, plan, ablation), dict(plan.skipped)
        lacks_session_labels = "session_satisfaction" in skip_reasons.keys() - context.labelled_tasks
        if lacks_session_labels and (reason_version := registry.find_champion("switch_reason", stored.is_simulated)):
            plan = plan_training_from_switches(context, read_model(registry, reason_version))
            new_evaluations |= _train_models(job, stored, context, plan, ablation)
            del skip_reasons["session_satisfaction"]
            skip_reasons |= plan.skipped
        attempted_tasks = tasks or list_default_tasks(context.labelled_tasks)
        record_attempts(stored, attempted_tasks, label_rows)
    for name, reason in skip_reasons.items():
        job.progress.print_note(f"Skipped {name}: {reason}.")
    if must_train and not new_evaluations:
        raise UserError("No model was trained, for the reasons above.")
    evaluations = read_evaluations(job, stored.is_simulated)
    other_skip_reasons = {name: reason for name, reason in earlier_skip_reasons.items() if name not in attempted_tasks}
    skipped = dict(sorted((other_skip_reasons | skip_reasons).items()))
    job.out.stage_document(MODELS_DOCUMENT, ModelsDocument(models=evaluations, skipped=skipped))
    stored.manifest.stage(job.out)
    job.out.publish()
    return {name: evaluation.to_dict() for name, evaluation in new_evaluations.items()}


def _train_models(
    job: Job, stored: StoredSearches, context: SearchContext, plan: TrainingPlan, ablation: bool
) -> dict[str, Evaluation]:
    evaluations, audit = {}, stored.audit
    for dataset, split in plan.datasets:
        with job.start_stage(name := dataset.name, f"Training {name}") as run:
            result = train_and_evaluate(job.spark, dataset, split, ablation)
            evaluation = result.evaluation_document.model_copy(update={"simulated": stored.is_simulated})
            _log_training(run, name, result.model, evaluation, stored.settings.training)
            pyfunc = package_model(result.model, context, audit.position_base, audit.renamed_columns)
            evaluations[name] = register_model(job.registry, run, name, pyfunc, evaluation)
            if evaluation.unmatched_labels:
                job.progress.print_note(f"{evaluation.unmatched_labels:,} labels of {name} matched nothing.")
            if evaluation.suspect:
                job.progress.print_note(
                    f"{name} is nearly perfect, which suggests a leak. List outcome attributes in input.outcomes."
                )
            promote_model(job, stored, run, result, evaluations[name])
            # The MLflow UI collapses child runs, so also log the main metric to the parent run.
            job.parent.log_metrics({f"{name}_{evaluation.measure}": evaluation.value})
    return evaluations


def _log_training(run: Run, name: str, model: Model, evaluation: Evaluation, settings: TrainingSettings) -> None:
    fields = evaluation.to_dict()
    tags = {key: str(fields[key]) for key in ("label_source", "split", "published", "simulated")}
    run.set_tags({"task": name, "mlflow.note.content": evaluation.question} | tags)
    parameters = {
        "first_date": evaluation.dates[0],
        "last_date": evaluation.dates[1],
        "families": ", ".join(model.families),
        "features": len(model.linear.design.names),
        "trees": model.size.trees,
        "weights_of_trees_linear_baseline": model.size.weights,
        "baseline": next(iter(evaluation.baselines)),
    }
    run.log_params(settings.model_dump(exclude={"families"}) | tags | parameters)
    run.log_metrics(build_mlflow_metrics(evaluation))
    for key in {"combinations", "coefficients"} & fields.keys():
        run.log_bytes(f"{key}.json", json.dumps(fields[key], indent=2).encode())
    run.log_dataset("searches", {"dates": evaluation.dates, "labels": evaluation.labels}, "training")
    for plot_name, image in model_plots.render_plots(evaluation).items():
        run.log_bytes(f"plots/{plot_name}.png", image)
