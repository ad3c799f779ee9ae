"""Tests of counting groups on bitmaps."""

from itertools import combinations

import numpy as np
import polars as pl

from satisfaction_spark.analysis.groups.bitmaps import Bitmaps
from satisfaction_spark.analysis.groups.items import ITEMS_SCHEMA


def test_group_counts_match_boolean_masks():
    rng, size = np.random.default_rng(0), 1_003
    masks = {f"term={index}": rng.random(size) < share for index, share in enumerate([0.5, 0, 0.9, 0.02, 0.3, 1])}
    items = pl.DataFrame([list(masks), [np.flatnonzero(mask).tolist() for mask in masks.values()]], ITEMS_SCHEMA)
    groups, failed = [group for width in (3, 1, 4, 2) for group in combinations(masks, width)], rng.random(size) < 0.4
    group_masks = (np.all([masks[item] for item in group], axis=0) for group in groups)
    expected = [[(mask & failed).sum(), mask.sum()] for mask in group_masks]
    assert Bitmaps(items, groups, size).count_flags(groups, failed).tolist() == expected
