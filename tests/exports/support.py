"""Shared inputs for the export tests."""

import polars as pl
from hypothesis import strategies as st

from satisfaction_spark.analysis.relevance.reference_data import JUDGMENTS_SCHEMA

special_text = st.text(st.sampled_from('xyé椅 ,;"\\=>#+-@<\n\r\t\x85\u2028'), min_size=1, max_size=8)


def build_ratings(*rows):
    return pl.DataFrame(list(rows), JUDGMENTS_SCHEMA, orient="row")
