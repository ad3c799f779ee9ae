"""Tests the simulated result lists."""

import numpy as np
import polars as pl
import pytest

from satisfaction_spark.core.settings import DEFAULT_SETTINGS
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.extraction import compute_features
from satisfaction_spark.learning.features.family import Unit
from satisfaction_spark.learning.measures import compute_quality
from satisfaction_spark.simulation.log import simulate_block
from satisfaction_spark.simulation.population import SimulationConfig
from tests.support import run_user_pass


@pytest.fixture(scope="module")
def searches(simulated_tables):
    return run_user_pass(simulated_tables["events"])["searches"]


def test_a_search_with_results_lists_ten_documents(simulated_tables, searches):
    result_ids = searches.filter(pl.col("result_count") > 0)["result_ids"]
    assert result_ids.list.n_unique().unique().to_list() == [10]
    assert set(result_ids.explode()) <= set(simulated_tables["products"]["result_id"])
    assert searches.filter(result_count=0)["result_ids"].count() == 0


def test_clicks_and_conversions_reference_listed_results(searches):
    steps = searches.filter(repeats=0).select("search_id", "result_ids", "trail").explode("trail").unnest("trail")
    clicks, conversions = steps.filter(action="click"), steps.filter(action="convert")
    listed_id = pl.col("result_ids").list.get(pl.col("position") - 1, null_on_oob=True)
    # A repeat folds into the search before it, although it has a different result list.
    assert clicks.filter(pl.col("position") <= 10).select((listed_id == pl.col("result_id")).mean()).item() > 0.99
    assert len(conversions) > 50
    assert conversions.join(clicks, on=["search_id", "result_id"], how="anti").is_empty()


@pytest.mark.parametrize("has_faults", [True, False])
def test_sofas_are_ranked_badly_only_where_faults_are_injected(has_faults):
    outputs = simulate_block(0, SimulationConfig(user_count=300, has_faults=has_faults))
    top_results = outputs["events"].select("query", result_id=pl.col("result_ids").list.head(3)).explode("result_id")
    graded = top_results.join(outputs["judgments"], on=["query", "result_id"])
    mean_grades = dict(graded.group_by(pl.col("query").str.contains("sofa")).agg(pl.col("grade").mean()).rows())
    assert (mean_grades[True] < mean_grades[False] - 0.6) == has_faults


def test_result_lists_do_not_leak_satisfaction(simulated_tables, searches):
    context = FeatureContext(searches, DEFAULT_SETTINGS)
    rows = context.searches.select("user_id", "timestamp", "result_count").hstack(
        compute_features(context, Unit.SEARCH, ["results"]).select(pl.col("^.*(repeated_share|visited)$"))
    )
    rows = rows.join(simulated_tables["truth"], on=["user_id", "timestamp"]).filter(pl.col("result_count") > 0)
    for name in rows.columns[3:5]:
        non_null_rows = rows.drop_nulls(name)
        auc = compute_quality(
            non_null_rows["satisfied"].to_numpy().astype(np.float64), non_null_rows[name].to_numpy(), graded=False
        )
        assert abs(auc - 0.5) < 0.08, name
