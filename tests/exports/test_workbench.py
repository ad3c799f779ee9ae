"""Tests the Search Relevance Workbench export."""

import json

from satisfaction_spark.exports.workbench import build_workbench_export
from tests.exports.support import build_ratings


def test_workbench_export_has_query_set_and_judgment_bodies():
    export = build_workbench_export(
        build_ratings(("sofa", "a", 3), ("sofa", "b", 0), ("rug", None, None), ('"x"', "a", 1)), "N", "D"
    )
    metadata = {"name": "N", "description": "D"}
    judgments = [{"query": "sofa", "ratings": [{"docId": "a", "rating": "3.000"}, {"docId": "b", "rating": "0.000"}]}]
    assert list(map(json.loads, export.files.values())) == [
        metadata | {"sampling": "manual", "querySetQueries": [{"queryText": "sofa"}, {"queryText": "rug"}]},
        metadata | {"type": "IMPORT_JUDGMENT", "judgmentRatings": judgments},
    ]
    assert "1 of the queries" in export.notes[0]


def test_query_set_is_truncated_to_the_workbench_limit():
    export = build_workbench_export(build_ratings(*((f"q{index}", None, None) for index in range(1_001))), "N", "D")
    assert json.loads(export.files["workbench-query-set.json"])["querySetQueries"][-1] == {"queryText": "q999"}
    assert "1,000 of 1,001" in export.notes[0]
