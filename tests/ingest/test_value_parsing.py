"""Tests the parsing of numbers, booleans and lists from text."""

import polars as pl
import pytest

from satisfaction_spark.ingest.schema import REJECT_REASON
from satisfaction_spark.ingest.value_parsing import ParseOptions, parse_columns


@pytest.mark.parametrize(
    ("text", "dtype", "decimal_comma", "expected"),
    [
        ("\uff12\uff19\uff0e\uff16\uff16\uff14", pl.Float64, False, 29.664),  # Full-width digits and point.
        ("$29.664", pl.Float64, False, 29.664),
        ("3.0", pl.Int32, False, 3),
        ('{"index": 1}', pl.Int32, False, 1),
        ("1,234", pl.Int64, False, 1234),
        ("1.234", pl.Int64, True, 1234),
        ("1 234", pl.Int64, False, 1234),
        ("12,5", pl.Float64, True, 12.5),
        ("29,664", pl.Float64, True, 29.664),
        ("29.664", pl.Float64, True, 29.664),
        ("€1.234,50", pl.Float64, True, 1234.5),
        ("N/A", pl.Float64, False, None),
        ("TRUE", pl.Boolean, False, True),
        ('["a b", 7]', pl.List(pl.String), False, ["a b", "7"]),
        ("a|b", pl.List(pl.String), False, ["a", "b"]),
        ("[]", pl.List(pl.String), False, []),
    ],
)
def test_formatted_values_are_parsed(text, dtype, decimal_comma, expected):
    rows = pl.DataFrame({"value": [text], REJECT_REASON: pl.Series([None], dtype=pl.String)})
    assert parse_columns(rows, {"value": dtype}, ParseOptions(decimal_comma=decimal_comma)).rows() == [(expected, None)]


@pytest.mark.parametrize("text", ["first", "1.5", "1e30"])
def test_unreadable_value_sets_reject_reason(text):
    rows = pl.DataFrame({"position": [text], REJECT_REASON: pl.Series([None], dtype=pl.String)})
    assert parse_columns(rows, {"position": pl.Int32}, ParseOptions()).rows() == [(None, "unreadable position")]
