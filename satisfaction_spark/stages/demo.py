"""The `demo` command: `run` on a simulated log with labels, documents and judgments, comparing two weeks."""

from collections.abc import Sequence
from dataclasses import replace

from satisfaction_spark.analysis.comparison.comparison import ComparisonSpec
from satisfaction_spark.report.findings import Findings
from satisfaction_spark.simulation.population import SimulationConfig
from satisfaction_spark.stages.job import Job
from satisfaction_spark.stages.run import run
from satisfaction_spark.stages.simulate import simulate
from satisfaction_spark.stages.state.simulated import require_no_real_log

_TRAINING_DEFAULTS = {"max_trees": 12, "folds": 3}  # Each tree level costs one Spark job at any row count.


def demo(job: Job, tasks: Sequence[str] | None = None) -> Findings:
    require_no_real_log(job)
    simulate(job, SimulationConfig(has_reasons=False, has_regression=True))
    references = {"documents": job.out.get_address("products"), "judgments": job.out.get_address("judgments")}
    relevance, training = job.settings.relevance.model_copy(update=references), job.settings.training
    unset_keys = _TRAINING_DEFAULTS.keys() - training.model_fields_set
    training = training.model_copy(update={key: _TRAINING_DEFAULTS[key] for key in unset_keys})
    settings = job.settings.model_copy(update={"relevance": relevance, "training": training})
    events, labels = job.out.get_address("events"), job.out.get_address("labels")
    return run(replace(job, settings=settings), [events], labels, tasks, spec=ComparisonSpec())
