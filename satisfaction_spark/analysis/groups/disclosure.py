"""Applies the privacy rule to group conditions on a sample, which can only undercount people."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from satisfaction_spark.analysis.disclosure import flag_sensitive_texts
from satisfaction_spark.analysis.groups.bitmaps import Bitmaps
from satisfaction_spark.analysis.groups.items import TERM_PREFIX, Conditions, explode_items, strip_negation
from satisfaction_spark.core import privacy
from satisfaction_spark.core.privacy import PERSON
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.spark.partitioned_frame import PartitionedFrame

_PREFIX_ROWS = 64  # Most conditions reach `min_people` within this many searches, so the others are not read.


@dataclass(frozen=True)
class DisclosureRule:
    """A term counts only in queries that are not sensitive: in others it may be part of an address or a number."""

    rows: pl.DataFrame  # `PERSON` and `is_sensitive` for each search of the sample.
    min_people: int

    @staticmethod
    def from_sample(sample: pl.DataFrame, searches: PartitionedFrame, settings: Settings) -> "DisclosureRule":
        is_sensitive = flag_sensitive_texts(searches, sample["normalized_query"], settings)
        return DisclosureRule(sample.select(PERSON, is_sensitive=is_sensitive), settings.privacy.min_users)

    def filter_items(self, items: pl.DataFrame) -> pl.DataFrame:
        """Return the rows of `items` whose `item` passes the privacy rule as a single condition."""
        is_term, rows = pl.col("item").str.starts_with(TERM_PREFIX), pl.col("rows")
        items = items.filter(rows.list.len() >= self.min_people)
        items = items.filter(is_term | ~privacy.is_personal(pl.col("item").str.splitn("=", 2).struct[1]))
        is_shared = self._flag_shared_items(items.with_columns(rows.list.head(_PREFIX_ROWS)))
        is_shared[~is_shared] = self._flag_shared_items(items.filter(~is_shared))
        return items.filter(is_shared)

    def is_showable(self, conditions: Conditions, bitmaps: Bitmaps) -> bool:
        """Return whether `min_people` people meet `conditions` and as many typed its terms (even negated) together."""
        terms = [item for item in map(strip_negation, conditions) if item.startswith(TERM_PREFIX)]
        if not self._has_min_people(bitmaps.get_indices(conditions)):
            return False
        return not terms or self._has_min_people(np.flatnonzero(bitmaps.get_mask(terms) & ~self._is_sensitive))

    @cached_property
    def _is_sensitive(self) -> np.ndarray:
        return self.rows["is_sensitive"].fill_null(True).to_numpy()

    def _has_min_people(self, indices: np.ndarray) -> bool:
        return len(indices) > 0 and any(
            max(1, self.rows[PERSON].gather(part).drop_nulls().n_unique()) >= self.min_people
            for part in (indices[:_PREFIX_ROWS], indices)
        )

    def _flag_shared_items(self, items: pl.DataFrame) -> np.ndarray:
        pairs, is_term = explode_items(items), items["item"].str.starts_with(TERM_PREFIX)
        rows = pairs.hstack(self.rows[pairs["row"]]).filter(~(is_term.gather(pairs["number"]) & pl.col("is_sensitive")))
        counts = rows.group_by("number").agg(people=privacy.count_people())
        is_shared = np.zeros(len(items), bool)
        is_shared[counts.filter(pl.col("people") >= self.min_people)["number"].to_numpy()] = True
        return is_shared
