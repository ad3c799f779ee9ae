"""Tests the Quepid CSV export."""

import re

from hypothesis import given

from satisfaction_spark.exports.quepid import build_quepid_export
from tests.exports.support import build_ratings, special_text


def test_quepid_csv_has_header_integer_ratings_and_unrated_queries():
    export = build_quepid_export(
        build_ratings(("sofa", "007", 2.5), ("sofa", "=1", 1), ("rug", None, None), ("=cmd", "a", 1), ("bed", "a,b", 1))
    )
    assert export.files == {"quepid.csv": "query,docid,rating\nsofa,007,3\nrug,,\nbed,,\n"}
    assert "1 of the queries and 2 of the judgments" in export.notes[0]


@given(special_text, special_text)
def test_no_text_breaks_a_quepid_line_or_starts_a_formula(query, result):
    export = build_quepid_export(build_ratings((query, result, 1)))
    lines = export.files["quepid.csv"].splitlines()[1:]
    assert [line.split(",") for line in lines] in ([[query, result, "1"]], [[query, "", ""]], [])
    assert bool(export.notes) == (lines != [f"{query},{result},1"])
    assert not any(cell.strip().startswith(tuple("=+-@")) for line in lines for cell in re.split("[,;]", line))
