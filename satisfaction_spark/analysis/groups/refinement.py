"""Refines a group by the presence or absence of terms and categories, with a decision tree (after Kim et al. 2013)."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from satisfaction_spark.analysis.groups.items import Conditions, explode_items, negate_item
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.core.statistics import compute_contrast_z_score

type BranchFilter = Callable[[Conditions], bool]

_MAX_DEPTH, _MAX_ITEMS, _MIN_LEAF_SEARCHES = 3, 100, 20
_MAX_SEARCHES = 50_000
_MIN_TRAINING_Z = 3.0  # In the training period, where many splits are tried. Validation is the actual test.
_MAX_BRANCH_SHARE = 0.85  # A branch with a larger share of the group does not justify its extra conditions.
_MIN_Z_RATIO = 1.1  # An additional condition must multiply z by this factor.


def find_refinement(
    sample: pl.DataFrame, text_items: pl.DataFrame, members: np.ndarray, settings: Settings, is_showable: BranchFilter
) -> Conditions:
    """Return extra conditions under which the group fails significantly more than the rest of it, or an empty tuple.

    `sample` has `user`, `failed` and `is_later` for the `rows` of `text_items`. The tree is fitted on the training
    period and its best branch is tested on the validation period. `is_showable` applies the privacy rule to a branch.
    """
    members = members[:: -(-len(members) // _MAX_SEARCHES)]
    rows = sample[members]
    member_indices = pl.repeat(None, len(sample), dtype=pl.UInt32, eager=True).scatter(members, np.arange(len(members)))
    names, matrix = _build_item_matrix(rows, text_items, member_indices, settings)
    failed, users, is_later = (rows[name].to_numpy() for name in ("failed", "user", "is_later"))
    if not names or not is_later.any():
        return ()

    def compute_branch_z(period: np.ndarray, branch: np.ndarray) -> float:
        return compute_contrast_z_score(failed, users, [period & branch], [period & ~branch])

    refinement: Conditions = ()
    best_z, best_branch = _MIN_TRAINING_Z / _MIN_Z_RATIO, is_later
    branches = _iterate_branches(_fit_tree(matrix[~is_later], failed[~is_later]), matrix, names)
    for conditions, branch in sorted(branches, key=lambda path: len(path[0])):
        min_z = best_z * (1 if len(conditions) == len(refinement) else _MIN_Z_RATIO)
        is_narrow = branch.mean() <= _MAX_BRANCH_SHARE
        if is_narrow and (z_score := compute_branch_z(~is_later, branch)) > min_z and is_showable(conditions):
            refinement, best_z, best_branch = conditions, z_score, branch
    critical_z = -special.ndtri(settings.mining.false_discovery_rate / 2)
    return refinement if refinement and compute_branch_z(is_later, best_branch) >= critical_z else ()


def _build_item_matrix(
    rows: pl.DataFrame, text_items: pl.DataFrame, member_indices: pl.Series, settings: Settings
) -> tuple[list[str], np.ndarray]:
    """Return the most frequent training-period items that can split the group, and a search-by-item boolean matrix.

    `member_indices` has the index in `rows` of each search of the sample, or null.
    """
    text_items = text_items.filter(pl.col("rows").list.len() >= _MIN_LEAF_SEARCHES)
    pairs = explode_items(text_items)
    pairs = pairs.select("number", member=member_indices.gather(pairs["row"])).drop_nulls()
    training_items = pairs.hstack(rows[pairs["member"]]).filter(~pl.col("is_later"))
    counts = training_items.group_by("number").agg(n=pl.len(), users=pl.col("user").n_unique())
    counts = counts.with_columns(text_items["item"].gather(counts["number"]))
    split_items = counts.filter(
        pl.col("n").is_between(_MIN_LEAF_SEARCHES, (~rows["is_later"]).sum() - _MIN_LEAF_SEARCHES),
        pl.col("users") >= max(settings.privacy.min_users, settings.mining.min_users),
    )
    top_items = split_items.sort(-pl.col("n").cast(pl.Int64), "item").head(_MAX_ITEMS)
    names = top_items.select("item", "number").with_row_index("column")
    cells, matrix = pairs.join(names, on="number"), np.zeros((len(rows), len(names)), bool)
    matrix[cells["member"].to_numpy(), cells["column"].to_numpy()] = True
    return names["item"].to_list(), matrix


def _fit_tree(matrix: np.ndarray, failed: np.ndarray) -> Any:
    from sklearn.tree import DecisionTreeClassifier

    classifier = DecisionTreeClassifier(max_depth=_MAX_DEPTH, min_samples_leaf=_MIN_LEAF_SEARCHES, random_state=0)
    return classifier.fit(matrix, failed).tree_


def _iterate_branches(
    tree: Any, matrix: np.ndarray, names: list[str], node: int = 0
) -> Iterator[tuple[Conditions, np.ndarray]]:
    """Yield the conditions of every path from `node`, with the mask of the searches that meet them."""
    if (column := tree.feature[node]) < 0:
        return
    children = [
        (negate_item(names[column]), ~matrix[:, column], tree.children_left[node]),
        (names[column], matrix[:, column], tree.children_right[node]),
    ]
    for condition, mask, child in children:
        yield (condition,), mask
        for child_conditions, child_mask in _iterate_branches(tree, matrix, names, child):
            yield (condition, *child_conditions), mask & child_mask
