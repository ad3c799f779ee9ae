"""Stores one bitmap per condition, with one bit per search, so that a group is counted by bitwise AND."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
import polars as pl

from satisfaction_spark.analysis.groups.items import Conditions, strip_negation


def pack_bits(flags: np.ndarray) -> np.ndarray:
    return np.packbits(np.pad(flags, (0, -len(flags) % 64))).view(np.uint64)


def count_bits(bits: np.ndarray) -> int:
    return int(np.add.reduce(np.bitwise_count(bits), dtype=np.uint32))


class Bitmaps:
    def __init__(self, items: pl.DataFrame, groups: Iterable[Conditions], size: int) -> None:
        self._size, self._all_bits = size, pack_bits(np.ones(size, bool))
        conditions = {condition for group in groups for condition in group}
        self._bits = dict.fromkeys(map(strip_negation, conditions), np.zeros_like(self._all_bits))
        used_items = items.filter(pl.col("item").is_in(list(self._bits)))
        for item, rows in zip(used_items["item"], used_items["rows"], strict=True):
            flags = np.zeros(size, bool)
            flags[rows.to_numpy()] = True
            self._bits[item] = pack_bits(flags)
        for negation in conditions - self._bits.keys():
            self._bits[negation] = self._all_bits ^ self._bits[strip_negation(negation)]

    def intersect(self, conditions: Sequence[str]) -> np.ndarray:
        return reduce(np.bitwise_and, (self._bits[item] for item in conditions)) if conditions else self._all_bits

    def get_mask(self, conditions: Sequence[str]) -> np.ndarray:
        return np.unpackbits(self.intersect(conditions).view(np.uint8), count=self._size).view(bool)

    def get_indices(self, conditions: Sequence[str]) -> np.ndarray:
        return np.flatnonzero(self.get_mask(conditions))
