"""Defines `Task` and `Baseline`, and loads task declarations by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import polars as pl

from satisfaction_spark.core import discovery
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.family import Moment, Unit
from satisfaction_spark.learning.tasks import declarations


class Scale(Enum):
    BINARY = auto()
    GRADED = auto()
    EITHER = auto()  # Graded if the labels are, and no threshold is set.


@dataclass(frozen=True)
class Baseline:
    """A reference predictor: a single signal is the score itself (higher predicts a higher label).

    Several signals are combined by a fitted linear model.
    """

    name: str
    signals: Sequence[pl.Expr]
    signal_unit: Unit = Unit.SEARCH
    encoder: str | None = None  # The label-free encoder whose features `signals` reference, if any.


@dataclass(frozen=True)
class Task:
    question: str
    unit: Unit
    moment: Moment
    families: Sequence[str]  # Modules of `features.families`, or of `learning.encoders` for features that are fitted.
    baselines: Sequence[Baseline]
    source: str
    # The label, from the log, over `FeatureContext.searches` or `clicks`. A label file takes precedence.
    label: pl.Expr | Callable[[FeatureContext], pl.Series] | None = None
    is_opt_in: bool = False  # Whether, without rows in the label file, it is trained only if `--tasks` names it.
    horizon_days: int = 0  # The number of days after `moment` at which the label becomes known.
    hides_switches: bool = False  # Whether switch events and searches on other engines are masked in its input.
    is_per_query: bool = False  # Whether it is trained on one example per query, and tested on other queries.
    # If set, encoders are fitted on this earliest fraction of the examples, and the trees on the rest.
    statistics_share: float = 0
    # Families of which every combination is evaluated, by a linear model and by trees.
    compared_families: Sequence[str] = ()
    # Smaller sets of families that are also evaluated.
    feature_sets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Labels against which the same held-out scores are also evaluated.
    other_labels: Mapping[str, pl.Expr] = field(default_factory=dict)
    # If set, `label` is a weak proxy for ratings: it is used on request, and with these families alone.
    weak_families: Sequence[str] = ()
    scale: Scale = Scale.BINARY
    # Another task whose labels this one is trained on. It is then trained only on request.
    label_task: str | None = None
    has_reasons: bool = False  # Whether a label file's `reason` column adds a model for each reason against the rest.
    # Named subsets of units for which quality is also reported.
    stages: Mapping[str, pl.Expr] = field(default_factory=dict)


def list_tasks() -> list[str]:
    return discovery.list_modules(declarations.__name__)


def get_task(name: str) -> Task:
    task: Task = discovery.load_declaration(declarations.__name__, name, "TASK")
    return task
