"""`models.json`: the held-out evaluation of each champion. It contains no personal data."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from satisfaction_spark.core.documents import Document, Estimate


class BaselineEstimate(Estimate):
    gain_interval: tuple[float, float]  # Of the model's value minus the baseline's.
    p_value: float


class SubsetEstimate(Estimate):
    baseline: float  # The best baseline's value on the same units.


class RegressionEstimate(Estimate):
    rmse: float


class DailyQuality(Document):
    date: str
    value: float
    baseline: float


class Ablation(Document):
    value: float  # Without the feature family.
    loss_interval: tuple[float, float]


class FamilyCombination(Document):
    added: list[str]
    linear: RegressionEstimate
    trees: RegressionEstimate


class CalibrationBins(Document):
    score: list[float]
    label: list[float]


class Curve(Document):
    recall: list[float]
    false_alarms: list[float]
    precision: list[float]


class ActionPattern(Document):
    pattern: str
    units: int
    satisfied: float


class Evaluation(Estimate):
    """One model's quality, in `measure`, on held-out units. A field with a default is absent for some tasks."""

    question: str
    unit: str
    measure: Literal["auc", "r2"]
    baselines: dict[str, BaselineEstimate]
    published: str  # `model`, or `baseline NAME` if that scores instead.
    suspect: bool  # Whether `value` is high enough to suggest label leakage.
    labels: int
    held_out: int
    held_out_users: int
    mean_label: float
    dates: tuple[str, str]
    threshold: float
    importances: dict[str, float]
    calibration: CalibrationBins
    stages: dict[str, SubsetEstimate]
    measures: Mapping[str, float | None]
    label_source: str
    split: str
    unmatched_labels: int
    days: list[DailyQuality] = Field(default_factory=list)
    other_labels: dict[str, SubsetEstimate] = Field(default_factory=dict)
    curves: dict[Literal["model", "baseline"], Curve] = Field(default_factory=dict)
    patterns: dict[str, list[ActionPattern]] = Field(default_factory=dict)
    combinations: list[FamilyCombination] = Field(default_factory=list)
    coefficients: dict[str, float] = Field(default_factory=dict)
    feature_sets: dict[str, Estimate] = Field(default_factory=dict)
    ablation: dict[str, Ablation] = Field(default_factory=dict)
    simulated: bool = False
    version: str = ""  # In the model registry. Empty if the model is not registered.
    run_id: str | None = None

    def compute_gain(self, other_value: float, interval: tuple[float, float]) -> Estimate:
        """Return `value - other_value`, with the paired `interval` that is stored beside `other_value`."""
        return Estimate(value=self.value - other_value, interval=interval)


class ModelsDocument(Document):
    models: dict[str, Evaluation]
    skipped: dict[str, str]  # The reason, by task.
