"""Finds strings in a vocabulary, several times faster than a join or `replace_strict`."""

import numpy as np
import pandas as pd
import polars as pl


class TextIndex:
    """An index of distinct `texts` by their 64-bit hashes."""

    def __init__(self, texts: pl.Series) -> None:
        self._hashes = pd.Index(texts.hash().to_numpy())
        # This check also builds the hash table, which pandas would otherwise do lazily and without a lock.
        if not self._hashes.is_unique:
            raise ValueError(f"`texts` must be distinct: {len(texts)} values have {self._hashes.nunique()} hashes.")

    def find_indices(self, values: pl.Series) -> np.ndarray:
        """Return the index in `texts` of each of `values`, or -1 for an absent or null value."""
        return np.asarray(self._hashes.get_indexer(values.cast(pl.String).hash().to_numpy()))
