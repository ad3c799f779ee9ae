"""The serializable trained model, used by both batch scoring and serving."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.tables import FORMAT_VERSION
from satisfaction_spark.learning import encoders
from satisfaction_spark.learning.calibration import Calibration
from satisfaction_spark.learning.features.context import FeatureContext, mask_unshared_history
from satisfaction_spark.learning.features.extraction import compute_features, evaluate_expressions, get_family
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.features.units import get_unit_rows
from satisfaction_spark.learning.linear import MISSING_SUFFIX, LinearModel
from satisfaction_spark.learning.switching.masking import get_masked_sessions
from satisfaction_spark.learning.tasks.task import Baseline, Task, get_task

_BLOCK_ROWS = 65_536  # A design matrix of this many rows stays in the processor cache, and its memory is reused.

Node = Any  # A leaf value, or [feature index, threshold, left child (<=), right child (>)].


@dataclass(frozen=True)
class BoostedTrees:
    trees: list[Node]
    start: float
    importances: list[float]

    def predict_staged(self, matrix: np.ndarray, counts: Sequence[int]) -> dict[int, np.ndarray]:
        """Return the margins of the first `count` trees, for each of the ascending `counts`."""
        margins, total, start = {}, np.full(len(matrix), self.start), 0
        for count in counts:
            leaves = (assign_leaves(tree, matrix) for tree in self.trees[start:count])
            total = total + sum(np.array(values, np.float32).take(indices) for indices, values in leaves)
            margins[count] = total
            start = count
        return margins


def assign_leaves(tree: Node, matrix: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """Return the leaf index of each row, and the leaf values from left to right."""
    leaves: list[float] = []

    def compute_leaf_indices(node: Node) -> Any:
        """Use int8 arithmetic, which is several times as fast as selecting between arrays of values."""
        if not isinstance(node, list):
            leaves.append(node)
            return np.int8(len(leaves) - 1)
        left, right = compute_leaf_indices(node[2]), compute_leaf_indices(node[3])
        return right + (matrix[:, node[0]] <= node[1]).view(np.int8) * (left - right)

    return np.broadcast_to(compute_leaf_indices(tree), len(matrix)), leaves


@dataclass(frozen=True)
class EnsembleConfig:
    """The number of trees to use, and the weights of the trees, the linear model and the baseline."""

    trees: int
    weights: tuple[float, float, float]

    def blend(self, trees: np.ndarray, linear: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        return np.asarray(self.weights[0] * trees + self.weights[1] * linear + self.weights[2] * baseline)


BASELINE_ONLY = EnsembleConfig(0, (0.0, 0.0, 1.0))


class Ensemble(NamedTuple):
    """A linear model and boosted trees that share one design matrix."""

    linear: LinearModel
    trees: BoostedTrees

    def compute_margins(
        self, features: pl.DataFrame, configs: Sequence[EnsembleConfig], baseline: np.ndarray
    ) -> np.ndarray:
        """Return margins, indexed by config and row. `baseline` has one margin per row."""
        margins = np.empty((len(configs), len(features)))
        for start in range(0, len(features), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            margins[:, block] = self._compute_block_margins(features[block], configs, baseline[block])
        return margins

    def _compute_block_margins(
        self, features: pl.DataFrame, configs: Sequence[EnsembleConfig], baseline: np.ndarray
    ) -> np.ndarray:
        matrix = self.linear.design.transform(features)
        trees = self.trees.predict_staged(matrix, sorted({config.trees for config in configs}))
        linear = self.linear.predict_margins(matrix)
        return np.array([config.blend(trees[config.trees], linear, baseline) for config in configs])

    def predict(self, features: pl.DataFrame) -> np.ndarray:
        """Return the mean of the trees' and the linear model's margins."""
        config = EnsembleConfig(len(self.trees.trees), (0.5, 0.5, 0.0))
        return self.compute_margins(features, [config], np.zeros(len(features))).ravel()

    def get_tree_importances(self) -> dict[str, float]:
        return dict(zip(self.linear.design.names, self.trees.importances, strict=True))


@dataclass(frozen=True)
class Model:
    task: str
    families: list[str]
    states: dict[str, object]  # Encoder states by name, including any that a baseline needs.
    linear: LinearModel  # Its preprocessor also produces the input of the trees.
    trees: BoostedTrees
    baseline_name: str
    baseline: LinearModel
    size: EnsembleConfig
    calibration: Calibration = field(default_factory=Calibration)
    hides_switches: bool = False
    seen_until_us: int = 0  # No later unit was used in training.
    format_version: int = FORMAT_VERSION
    requires_shared_history: bool = False  # Whether a query's history needs `privacy.min_users` people, not user ids.

    @property
    def needs_earlier_searches(self) -> bool:
        """Whether scoring a date needs each user's earlier searches, because `add_earlier_totals` is not enough."""
        return self.hides_switches or needs_earlier_searches(get_task(self.task), self.families)

    def predict(self, context: FeatureContext) -> np.ndarray:
        """Return a calibrated score for each row of `get_unit_keys`."""
        return self.calibration.compute_scores(self.predict_margins(context, [self.size])[0])

    def predict_margins(
        self, context: FeatureContext, configs: Sequence[EnsembleConfig], rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Return uncalibrated margins, indexed by config and unit. `rows` selects units; None selects all."""
        context = mask_unshared_history(context) if self.requires_shared_history else context
        task, context = get_task(self.task), get_masked_sessions(context) if self.hides_switches else context
        spec = next(spec for spec in task.baselines if spec.name == self.baseline_name)
        selection = slice(None) if rows is None else rows
        baseline = self.baseline.predict(build_baseline_signals(context, task, spec, self.states)[selection])
        if list(configs) == [BASELINE_ONLY]:
            return baseline[None]
        features = build_features(context, task, self.families, self.states)[selection]
        return Ensemble(self.linear, self.trees).compute_margins(features, configs, baseline)

    def get_importances(self) -> dict[str, float]:
        """Return each feature's share of the tree gain and linear coefficients, blended with the ensemble weights."""
        linear = np.abs(self.linear.coefficients) / max(np.abs(self.linear.coefficients).sum(), 1e-12)
        shares = {f"baseline.{self.baseline_name}": self.size.weights[2]}
        column_shares = self.size.blend(np.array(self.trees.importances), linear, 0 * linear)
        for column, share in zip(self.linear.design.names, column_shares, strict=True):
            name = column.removesuffix(MISSING_SUFFIX)
            shares[name] = shares.get(name, 0) + float(share)
        return {name: share for name, share in sorted(shares.items(), key=lambda pair: -pair[1]) if share > 0}

    def to_json(self) -> bytes:
        return TypeAdapter(Model).dump_json(self)

    @staticmethod
    def from_json(content: bytes) -> "Model":
        if (version := json.loads(content)["format_version"]) > FORMAT_VERSION:
            raise UserError(f"The model has format version {version}, which is newer than this release. Upgrade it.")
        return TypeAdapter(Model).validate_json(content)


def needs_earlier_searches(task: Task, families: Sequence[str]) -> bool:
    """Return whether `families`, or the baselines of `task`, read earlier sessions other than through `user_totals`."""
    declarations = [
        encoders.get_encoder(name) if name in encoders.list_encoders() else get_family(name) for name in families
    ]
    return task.hides_switches or task.unit == Unit.USER or any(each.needs_earlier_searches for each in declarations)


def build_features(
    context: FeatureContext, task: Task, families: Sequence[str], states: Mapping[str, object]
) -> pl.DataFrame:
    parts = [compute_features(context, task.unit, [name for name in families if name not in states])]
    parts += [encoders.apply_encoder(name, state, context, task) for name, state in states.items() if name in families]
    # A constant column preserves the row count when no family produces a column.
    constant = pl.zeros(len(get_unit_rows(context, task.unit)), eager=True)
    return pl.DataFrame([constant, *(column for part in parts for column in part)])


def build_baseline_signals(
    context: FeatureContext, task: Task, baseline: Baseline, states: Mapping[str, object]
) -> pl.DataFrame:
    signals = {str(index): signal for index, signal in enumerate(baseline.signals)}
    if baseline.encoder:
        return encoders.apply_encoder(baseline.encoder, states[baseline.encoder], context, task).select(**signals)
    return evaluate_expressions(context, task.unit, signals, baseline.signal_unit)
