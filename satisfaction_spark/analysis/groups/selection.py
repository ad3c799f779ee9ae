"""Selects the few candidate groups that explain the excess failures, out of thousands that overlap them.

Forward selection adds groups to a logistic model, best fit first, while they fail more than the model predicts. A
superset or random subset of a true group fits worse than that group, and is explained once it is selected. A final
backward pass drops any group that later ones explain.
"""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
from scipy.special import expit, logit, xlogy

from satisfaction_spark.analysis.groups.bitmaps import Bitmaps
from satisfaction_spark.analysis.groups.disclosure import DisclosureRule
from satisfaction_spark.analysis.groups.items import Conditions
from satisfaction_spark.core.settings import MiningSettings
from satisfaction_spark.core.statistics import compute_excess_p_value, compute_q_values

# The failures and searches of each candidate, and so of its parents: every subset of a frequent itemset is frequent.
type GroupCounts = dict[Conditions, list[int]]

_SHORTLIST_SIZE = 1_500
_MIN_PARENT_Z = 2.5
_FIT_ITERATIONS = 6
_TIE_ORDER = {"popularity": 2, "length": 2, "hour": 2, "term": 1}  # Ties go to the most actionable group.


def select_groups(
    candidates: Sequence[Conditions],
    bitmaps: Bitmaps,
    failed: np.ndarray,
    users: np.ndarray,
    settings: MiningSettings,
    disclosure: DisclosureRule,
) -> list[Conditions]:
    if not candidates or failed.all():
        return []
    productive_groups = _filter_productive(candidates, bitmaps, failed, settings)
    shortlist = [group for group in productive_groups if disclosure.is_showable(group, bitmaps)]
    members = {group: bitmaps.get_indices(group).astype(np.int32) for group in shortlist}
    baseline = np.full(len(failed), failed.mean())
    p_values = np.array([_compute_p_value(rows, failed, baseline, users, settings) for rows in members.values()])
    is_significant = compute_q_values(p_values, len(candidates)) <= settings.false_discovery_rate
    members = dict(compress(members.items(), is_significant))
    threshold = settings.false_discovery_rate / len(candidates)

    def is_unexplained(group: Conditions, expected: np.ndarray, is_first: bool) -> bool:
        return is_first or _compute_p_value(members[group], failed, expected, users, settings) <= threshold

    selected_groups: list[Conditions] = []
    pending_groups = list(members)
    while pending_groups and len(selected_groups) < 2 * settings.max_groups:
        expected = _fit_probabilities([members[group] for group in selected_groups], failed)
        gains = {group: _compute_gain(members[group], failed, expected) for group in pending_groups}
        pending_groups = [group for group in pending_groups if gains[group] > 1]
        pending_groups.sort(key=lambda group: (-round(gains[group], 6), *get_simplicity_key(group)))
        while pending_groups:
            if is_unexplained(group := pending_groups.pop(0), expected, is_first=not selected_groups):
                selected_groups.append(group)
                break
    for group in list(selected_groups):
        others = [members[other] for other in selected_groups if other != group]
        if not is_unexplained(group, _fit_probabilities(others, failed), is_first=not others):
            selected_groups.remove(group)
    return selected_groups


def get_simplicity_key(group: Conditions) -> tuple[int, int, int, Conditions]:
    tie_rank = sum(_TIE_ORDER.get(item.partition("=")[0], 0) for item in group)
    return len(group), tie_rank, -sum(map(len, group)), group


def _compute_odds_ratio(rate: float, expected: float) -> float:
    return rate * (1 - expected) / max((1 - rate) * expected, 1e-12)


def count_failures(candidates: Sequence[Conditions], bitmaps: Bitmaps, failed: np.ndarray) -> GroupCounts:
    counts = dict(zip(candidates, bitmaps.count_flags(candidates, failed).tolist(), strict=True))
    return counts | {(): [int(failed.sum()), len(failed)]}


def build_parent_test(counts: GroupCounts) -> Callable[[Conditions, Conditions], float]:
    """Return a function that computes the z of a group's failures against the rest of a parent, without clustering."""

    def compute_parent_z(group: Conditions, parent: Conditions) -> float:
        (failure_count, size), (parent_failures, parent_size) = counts[group], counts[parent]
        rate = parent_failures / parent_size
        variance = size * rate * (1 - rate) * (1 - size / parent_size)
        return (failure_count - size * rate) / variance**0.5 if variance > 0 else 0.0

    return compute_parent_z


def get_parent_groups(group: Conditions) -> list[Conditions]:
    return [group[:index] + group[index + 1 :] for index in range(len(group))]


def _filter_productive(
    candidates: Sequence[Conditions], bitmaps: Bitmaps, failed: np.ndarray, settings: MiningSettings
) -> list[Conditions]:
    """Return the candidates that fail significantly more than the rest of each parent."""
    counts, baseline = count_failures(candidates, bitmaps, failed), float(failed.mean())
    compute_parent_z = build_parent_test(counts)

    def is_productive(group: Conditions) -> bool:
        failure_count, size = counts[group]
        return _compute_odds_ratio(failure_count / size, baseline) >= settings.min_lift and all(
            compute_parent_z(group, parent) >= _MIN_PARENT_Z for parent in ((), *get_parent_groups(group))
        )

    groups = list(filter(is_productive, candidates))
    groups.sort(key=lambda group: (-compute_parent_z(group, ()), *get_simplicity_key(group)))
    return groups[:_SHORTLIST_SIZE]


def _compute_p_value(
    rows: np.ndarray, failed: np.ndarray, expected: np.ndarray, users: np.ndarray, settings: MiningSettings
) -> float:
    """Return the p-value of the failures in `rows` given `expected`, or 1 with too few users or too small a lift."""
    outcomes, probabilities = failed[rows], expected[rows]
    _, user_indices, sizes = np.unique(users[rows], return_inverse=True, return_counts=True)
    rate, expected_rate = outcomes.mean(), probabilities.mean()
    if len(sizes) < settings.min_users or _compute_odds_ratio(rate, expected_rate) < settings.min_lift:
        return 1.0
    residuals = np.bincount(user_indices, outcomes - probabilities)
    return float(compute_excess_p_value(outcomes.sum(), len(rows), expected_rate, residuals @ residuals, sizes @ sizes))


def _compute_gain(rows: np.ndarray, failed: np.ndarray, expected: np.ndarray) -> float:
    """Approximate the log-likelihood gain from a higher failure rate for `rows` and a lower one for the other rows."""

    def compute_kl(failures: float, count: int, mean: float) -> float:
        successes = count - failures
        return float(xlogy(failures, failures / mean) + xlogy(successes, successes / (count - mean))) if count else 0.0

    observed, predicted = int(np.count_nonzero(failed[rows])), float(expected[rows].sum())
    total = int(np.count_nonzero(failed))  # The fitted model predicts the observed total of failures.
    rest_count = len(failed) - len(rows)
    rest_expected = float(np.clip(total - predicted, 1e-9, rest_count - 1e-9))
    if observed > predicted:
        return compute_kl(observed, len(rows), predicted) + compute_kl(total - observed, rest_count, rest_expected)
    return 0.0


def _fit_probabilities(groups: Sequence[np.ndarray], failed: np.ndarray) -> np.ndarray:
    """Return each search's failure probability under a logistic model with one coefficient per group."""

    def compute_log_odds(failures: float, searches: int) -> float:
        return float(logit((failures + 0.5) / (searches + 1)))

    scores = np.full(len(failed), compute_log_odds(failed.sum(), len(failed)))
    row_sets: list[np.ndarray | slice] = [*groups, slice(None)]
    for _ in range(_FIT_ITERATIONS if groups else 0):
        for rows in row_sets:
            outcomes = failed[rows]
            observed, expected, count = outcomes.sum(), expit(scores[rows]).sum(), len(outcomes)
            scores[rows] += compute_log_odds(observed, count) - compute_log_odds(expected, count)
    return np.asarray(expit(scores))
