"""Refits, on all rows, the leaf values of trees that were grown on a sample.

MLlib's cost is per row and tree level, and it sets each leaf to a plain gradient step. Choosing splits needs far fewer
rows than estimating leaf values, which takes only a few sums.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import logit

from satisfaction_spark.learning.model import BoostedTrees, Node, assign_leaves

_ITERATION_COUNT = 8
_MAX_STEP = 1.0  # In log-odds. From a rare label's base rate, an unclipped Newton step would diverge.
_RIDGE_FRACTION = 0.001  # A fraction of the total row weight. A leaf with this much weight is shrunk by half.


def refit_leaves(trees: BoostedTrees, matrix: np.ndarray, labels: np.ndarray) -> BoostedTrees:
    """Apply Newton steps on the log loss, one tree at a time. The trees sum to the log-odds for balanced classes."""
    rate, labels = labels.mean(), labels.astype(np.float32)
    margins, ridge = np.full(len(labels), logit(rate), np.float32), _RIDGE_FRACTION * len(labels) * rate * (1 - rate)
    assignments = (assign_leaves(tree, matrix) for tree in trees.trees)
    tree_states = [(leaf_indices, np.zeros(len(values))) for leaf_indices, values in assignments]
    for leaf_indices, values in tree_states * _ITERATION_COUNT:
        indices = leaf_indices.astype(np.intp)
        probabilities = 1 / (1 + np.exp(-margins))  # SciPy's expit is not vectorised.
        gradient = np.bincount(indices, labels - probabilities, len(values))
        hessian = np.bincount(indices, probabilities * (1 - probabilities), len(values))
        step = np.clip((gradient - ridge * values) / (hessian + ridge), -_MAX_STEP, _MAX_STEP)
        values += step
        margins += step.astype(np.float32)[indices]
    roots = [_replace_leaves(tree, iter(values)) for tree, (_, values) in zip(trees.trees, tree_states, strict=True)]
    return replace(trees, trees=roots)


def _replace_leaves(node: Node, values: Iterator[float]) -> Node:
    if isinstance(node, list):
        return [*node[:2], _replace_leaves(node[2], values), _replace_leaves(node[3], values)]
    return float(next(values))
