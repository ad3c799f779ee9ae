"""Tests the `performance`, `rank` and `export` stages, and the query performance regression."""

import json
from contextlib import contextmanager
from datetime import date

import numpy as np
import polars as pl
import pytest

from satisfaction_spark.analysis.periods import get_training_end
from satisfaction_spark.analysis.queries.regression import predict_performance
from satisfaction_spark.cli.job import open_job
from satisfaction_spark.core.documents.mining import MINING_DOCUMENT, Mining
from satisfaction_spark.core.errors import UserError
from satisfaction_spark.core.settings import Settings, TrainingSettings
from satisfaction_spark.core.tables import QUERY
from satisfaction_spark.simulation.log import simulate_block
from satisfaction_spark.simulation.population import SimulationConfig
from satisfaction_spark.spark.arrow import distribute_frame
from satisfaction_spark.stages.export import export
from satisfaction_spark.stages.performance import performance
from satisfaction_spark.stages.rank import rank
from satisfaction_spark.stages.sessionize import sessionize
from satisfaction_spark.stages.state.lineage import stage_lineage
from satisfaction_spark.stages.state.stored import read_searches
from tests.support import build_query, read_table, write_events


@contextmanager
def open_sessionized_job(events, directory, tracking_settings, **relevance):
    settings = Settings(tracking=tracking_settings, relevance=relevance, training={"max_trees": 2})
    with open_job(str(directory / "out"), settings, quiet=True) as job:
        sessionize(job, [str(write_events(directory / "log.parquet", events))])
        yield job


def test_a_minimal_log_reports_missing_inputs_and_still_exports_its_queries(spark, tracking_settings, tmp_path):
    texts = ["red sofa", "me@example.com"]
    events = [build_query(100 * index, text, user=user) for user in "abc" for index, text in enumerate(texts)]
    with open_sessionized_job([*events, build_query(500, "mine alone", user="a")], tmp_path, tracking_settings) as job:
        assert set(performance(job).missing) == {"documents", "judgments", "clicks"}
        assert list(rank(job).missing) == ["result_ids"]
        assert export(job, "quepid") == [f"{tmp_path}/out/export/quepid.csv"]
        with pytest.raises(UserError, match="satisfaction rescue"):
            export(job, "synonyms")
        with pytest.raises(UserError, match="Did you mean 'quepid'"):
            export(job, "qepid")
    assert (tmp_path / "out/export/quepid.csv").read_text() == "query,docid,rating\nred sofa,,\n"
    row = read_table(tmp_path / "out", "queries").filter(normalized_query="red sofa").row(0, named=True)
    non_null_values = {name: value for name, value in row.items() if value is not None}
    assert non_null_values == {QUERY: "red sofa", "searches": 3, "users": 3, "query_length": 2}


def test_the_misranked_group_is_detected_reranked_and_exported(spark, tracking_settings, tmp_path):
    tables = simulate_block(0, SimulationConfig(user_count=2_000))
    tables["judgments"].write_parquet(tmp_path / "judgments.parquet")
    groups = pl.DataFrame({"rank": [1, 2], "conditions": [["term=unheard"], ["term=sofa"]], "searches": 1_000})
    with open_sessionized_job(
        tables["events"].drop("date"), tmp_path, tracking_settings, judgments=str(tmp_path / "judgments.parquet")
    ) as job:
        job.out.stage("groups", distribute_frame(spark, groups))
        mining = Mining(outcome="rule", searches=2_000, candidates=2, miss_chance=0, left_out={})
        job.out.stage_document(MINING_DOCUMENT, mining)
        stage_lineage(job, read_searches(job), "mine")
        job.out.publish()
        performance_summary, comparison = performance(job), rank(job).comparison
        export(job, "workbench", 2)
    assert {row.normalized_query.split()[-1] for row in performance_summary.worst_ranked} == {"sofa"}
    assert read_table(tmp_path / "out", "queries")["observed_until"].max() == comparison.fitted_until
    assert comparison.conditions == ["term=sofa"]
    judgment_test = next(test for test in comparison.tests if (test.by, test.depth) == ("judgments", 10))
    assert judgment_test.lead["logged"].interval[0] > 0
    exported = json.loads((tmp_path / "out/export/group-2/workbench-judgments.json").read_text())["judgmentRatings"]
    ratings = {
        (row["query"], rating["docId"], float(rating["rating"])) for row in exported for rating in row["ratings"]
    }
    assert len(ratings) > 100
    assert ratings <= set(tables["judgments"].filter(pl.col("query").str.contains("sofa")).drop("date").rows())


def test_performance_is_predicted_from_behaviour_without_target_leakage(spark):
    rng, query_count = np.random.default_rng(0), 600
    queries = pl.DataFrame(
        {
            QUERY: [f"q{index}" for index in range(query_count)],
            "earlier_success": rng.random(query_count),
            "earlier_clicks": rng.random(query_count),
        }
    ).with_columns(earlier_success_searches=9, later_success_searches=9, query_length=1, query_dcg=pl.lit(None, float))
    queries = queries.with_columns(later_success=0.7 * pl.col("earlier_clicks") + 0.3 * rng.random(query_count))
    training_end, training_settings = date(2024, 1, 1), TrainingSettings(max_trees=2)
    predictions, evaluation = predict_performance(spark, queries, training_end, training_settings)
    assert evaluation.baseline.value < 0.03 and 0.4 < evaluation.lead.interval[0] < 0.9
    changed_queries = queries.with_columns(
        later_success=pl.when(pl.col(QUERY) == "q0").then(1.0).otherwise("later_success")
    )
    assert predict_performance(spark, changed_queries, training_end, training_settings)[0][0, 1] == pytest.approx(
        predictions[0, 1]
    )
    assert predict_performance(None, queries.head(100), training_end, training_settings) is None


@pytest.mark.parametrize(("day_count", "expected_end"), [(1, None), (2, date(2024, 1, 1)), (8, date(2024, 1, 6))])
def test_the_training_and_test_periods_are_never_empty(day_count, expected_end):
    assert get_training_end([date(2024, 1, day + 1) for day in range(day_count)], 0.25) == expected_end
