"""Exports ratings for a Quepid case, as the CSV that its Import dialog accepts."""

import polars as pl

from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.exports.export_result import ExportResult, drop_unsupported_text

# The dialog splits lines at every comma, quoted or not. Where semicolons separate cells, one can start a formula too.
_UNSUPPORTED_PATTERN = r'[,"\p{Cc}\u2028\u2029]|(?:^|;)\s*[=+\-@]'


def build_quepid_export(ratings: pl.DataFrame) -> ExportResult:
    """Build the CSV with no byte-order mark and LF line endings, since the dialog compares the header exactly."""
    reason = "Quepid's CSV cannot contain a comma or quotation mark, and a spreadsheet evaluates a leading = + - or @"
    rows, notes = drop_unsupported_text(ratings, _UNSUPPORTED_PATTERN, reason)
    rating = pl.col("grade").round(mode="half_away_from_zero").cast(pl.Int64)
    return ExportResult({"quepid.csv": rows.select(query=QUERY, docid="result_id", rating=rating).write_csv()}, notes)
