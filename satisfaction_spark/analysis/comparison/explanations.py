"""Selects the groups that explain a change in failure rate, and decomposes it into traffic mix and quality."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
import polars as pl
from scipy import stats

from satisfaction_spark.analysis.groups.bitmaps import Bitmaps, count_bits, pack_bits
from satisfaction_spark.analysis.groups.disclosure import DisclosureRule
from satisfaction_spark.analysis.groups.items import Conditions
from satisfaction_spark.analysis.groups.selection import (
    build_parent_test,
    count_failures,
    get_parent_groups,
    get_simplicity_key,
)
from satisfaction_spark.core.statistics import compute_contrast_z_score

_MAX_GROUPS, _SHORTLIST_SIZE, _MAX_ATTEMPTS = 8, 1_000, 25
_CONDITION_PENALTY = 8  # In z squared: the approximate maximum gain of a random subset over its group.
_ALIAS_SHARE = 0.98  # An item that agrees with the side on this share of searches is an alias of that side.
_MIN_PARENT_Z = 3


def select_explanatory_groups(
    candidates: Sequence[Conditions],
    bitmaps: Bitmaps,
    failed: np.ndarray,
    is_second: np.ndarray,
    users: np.ndarray,
    max_fdr: float,
    disclosure: DisclosureRule,
) -> list[Conditions]:
    """Return groups whose failure rate changed relative to the rest, or whose share changed while their rate differs.

    Selection is greedy. A selected group's searches are excluded from later rounds, so no change is explained twice.
    """
    if not candidates:
        return []
    # Bonferroni correction, with `max_fdr` split equally among group lengths, so short groups have a lower threshold.
    lengths = Counter(map(len, candidates))
    z_thresholds = {length: stats.norm.isf(max_fdr / 4 / len(lengths) / count) for length, count in lengths.items()}
    side_bits, selected_groups, remaining = pack_bits(is_second), list[Conditions](), np.ones(len(failed), bool)
    items = {item for group in candidates for item in group}
    mismatches = {item: count_bits(bitmaps.intersect([item]) ^ side_bits) for item in items}
    aliases = {item for item, count in mismatches.items() if abs(count / len(failed) - 0.5) > _ALIAS_SHARE - 0.5}
    queue = [group for group in candidates if aliases.isdisjoint(group)]
    compute_parent_z = build_parent_test(count_failures(candidates, bitmaps, failed))

    @cache
    def is_mix_candidate(group: Conditions) -> bool:
        """Return whether every condition affects failure; otherwise any subgroup of a new browser seems to grow."""
        return all(abs(compute_parent_z(group, parent)) >= _MIN_PARENT_Z for parent in get_parent_groups(group))

    while queue and len(selected_groups) < _MAX_GROUPS:
        masks = [pack_bits(remaining & side & part) for side in (~is_second, is_second) for part in (failed, remaining)]
        group_bits = map(bitmaps.intersect, queue)
        counts = np.array([[count_bits(bits & mask) for mask in masks] for bits in group_bits], float)
        quality, mix = _compute_unclustered_z(counts, np.array(list(map(count_bits, masks)), float))
        min_z = np.array([z_thresholds[len(group)] for group in queue])
        is_mix = [z >= limit and is_mix_candidate(group) for z, limit, group in zip(mix, min_z, queue, strict=True)]
        max_z = np.maximum(quality, np.where(is_mix, mix, 0))
        scores = max_z**2 - _CONDITION_PENALTY * np.array(list(map(len, queue)))
        indices = np.flatnonzero(max_z >= min_z)
        order = sorted(indices, key=lambda index: (-round(scores[index], 6), *get_simplicity_key(queue[index])))
        queue = [queue[index] for index in order[:_SHORTLIST_SIZE]]
        for group in queue[:_MAX_ATTEMPTS]:
            queue.remove(group)
            if not disclosure.is_showable(group, bitmaps):
                continue
            is_member = bitmaps.get_mask(group)
            if _compute_clustered_z(is_member, remaining, failed, is_second, users) >= z_thresholds[len(group)]:
                selected_groups.append(group)
                remaining &= ~is_member
                break
        else:
            break
    return selected_groups


def _compute_unclustered_z(counts: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the z of each group's quality change and mix change from its counts per side, without user clustering."""
    (y1, n1, y2, n2), (rest_y1, rest_n1, rest_y2, rest_n2) = counts.T, (totals - counts).T
    with np.errstate(divide="ignore", invalid="ignore"):
        rate, share = (totals[0] + totals[2]) / (totals[1] + totals[3]), (n1 + n2) / (totals[1] + totals[3])
        group_change, rest_change = y2 / n2 - y1 / n1, rest_y2 / rest_n2 - rest_y1 / rest_n1
        variance = rate * (1 - rate)
        quality = (group_change - rest_change) / np.sqrt(variance * (1 / n1 + 1 / n2 + 1 / rest_n1 + 1 / rest_n2))
        growth = (n2 / totals[3] - n1 / totals[1]) / np.sqrt(share * (1 - share) * (1 / totals[1] + 1 / totals[3]))
        gap = (y1 + y2) / (n1 + n2) - (rest_y1 + rest_y2) / (rest_n1 + rest_n2)
        gap /= np.sqrt(variance * (1 / (n1 + n2) + 1 / (rest_n1 + rest_n2)))
    # A group and its complement have the same z. Prefer the one whose rate changed more, or whose share grew.
    quality = np.where(np.abs(group_change) > np.abs(rest_change), np.abs(quality), 0)
    return np.nan_to_num(quality), np.nan_to_num(np.minimum(np.abs(growth), np.abs(gap)) + 1e-3 * (growth > 0))


def _compute_clustered_z(
    is_member: np.ndarray, remaining: np.ndarray, failed: np.ndarray, is_second: np.ndarray, users: np.ndarray
) -> float:
    members, rest = remaining & is_member, remaining & ~is_member
    is_first = ~is_second
    positive_masks, negative_masks = [members & is_second, rest & is_first], [members & is_first, rest & is_second]
    quality = compute_contrast_z_score(failed, users, positive_masks, negative_masks)
    growth = compute_contrast_z_score(is_member, users, [remaining & is_second], [remaining & is_first])
    gap = compute_contrast_z_score(failed, users, [members], [rest])
    return max(abs(quality), min(abs(growth), abs(gap)))


def decompose_change(cells: pl.DataFrame) -> pl.DataFrame:
    """Apply Kitagawa's decomposition to the differences in `cells`, which partition the searches.

    `quality` is a cell's rate change times its mean share. `mix` is its share change times its mean rate, relative to
    the overall rate. Summed over the cells, they equal the total change.
    """
    shares = {f"{side}_share": pl.col(f"{side}_n") / pl.col(f"{side}_n").sum() for side in ("first", "second")}
    share, rate = pl.mean_horizontal(list(shares)), pl.mean_horizontal("first", "second")
    rows = cells.with_columns(**shares).with_columns(
        quality=(share * pl.col("difference")).fill_null(0),
        mix=((pl.col("second_share") - pl.col("first_share")) * (rate - (share * rate).sum())).fill_null(0),
    )
    rows = rows.with_columns(contribution=pl.col("quality") + pl.col("mix"))
    rows = rows.sort(pl.col("conditions").list.len() == 0, -pl.col("contribution").abs())
    return rows.select("conditions", "contribution", "quality", "mix", *shares, "first", "second", "ci_low", "ci_high")
