"""The results that are derived from `searches`: their outputs, and the settings that each depends on."""

from satisfaction_spark.core.tables import ROLLUPS
from satisfaction_spark.storage.output import Output

# By command, in dependency order.
RESULT_OUTPUTS = {
    "metrics": ("metrics",),
    "performance": ("queries", "performance.json"),
    "mine": ("groups", "mining.json"),
    "rescue": ("rescues", "no_answers.json"),
    "rank": ("click_judgments", "rankers.json"),
    "switching": ("switches", "device_pairs", "switching.json"),
    "compare": ("comparison.json",),
}
_OUTCOME_SOURCES = ("models/query_satisfaction", "scores/query_satisfaction", "scores/good_abandonment")
# By command: the results that it reads if they exist and are current.
OPTIONAL_SOURCES = {
    "metrics": _OUTCOME_SOURCES,
    "mine": (*_OUTCOME_SOURCES, "performance"),
    "rescue": _OUTCOME_SOURCES,
    "rank": ("scores/good_abandonment", "mine"),
    "compare": _OUTCOME_SOURCES,
}
FILE_SETTINGS = ("relevance.documents", "relevance.judgments", "mining.categories")  # Their content may have changed.
REPORT_DOCUMENT, MODELS_DOCUMENT, SWITCH_LABELS = "report.html", "models.json", "switch_labels"

ENGINE_KEYS = ("input.own_engine", "audit.own_engine_share")
_COVERAGE_KEYS = ("window", "privacy", *ENGINE_KEYS)
_ATTRIBUTE_KEYS = ("input.outcomes", "limits.attribute_values")
SETTINGS_BY_COMMAND = {
    "train": ("training", "labels", "no_answer", "switching", "privacy", *_ATTRIBUTE_KEYS),
    "score": ("labels.sensors", "switching", "privacy.min_users"),
    "metrics": (*_COVERAGE_KEYS, *_ATTRIBUTE_KEYS, "mining.outcome"),
    "performance": (*_COVERAGE_KEYS, "relevance", "mining.later_share", "training"),
    "mine": (*_COVERAGE_KEYS, *_ATTRIBUTE_KEYS, "mining", "relevance.documents"),
    "rescue": (*_COVERAGE_KEYS, "rescue", "no_answer", "relevance.documents", "mining.outcome"),
    "rank": (*_COVERAGE_KEYS, "relevance", "training", "mining.categories"),
    "switching": ("window", "privacy", "switching", "labels.thresholds", "relevance.documents"),
    "compare": (*_COVERAGE_KEYS, *_ATTRIBUTE_KEYS, "mining"),
    "export": (*_COVERAGE_KEYS, "relevance", "mining.categories"),
    "sample": (),
    "report": (),
}


def list_derived_outputs(output: Output) -> list[str]:
    """Return the stored tables and documents that are derived from `searches`, except scores and labelling sheets."""
    names = [name for outputs in RESULT_OUTPUTS.values() for name in outputs]
    exports = [name for name in output.list_documents() if name.startswith("export/")]
    return [*filter(output.exists, [*names, *ROLLUPS, REPORT_DOCUMENT]), *exports]
