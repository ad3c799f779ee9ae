"""Later searches with their users' earlier totals have the same features as with the whole history."""

import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from satisfaction_spark.core.settings import DEFAULT_SETTINGS
from satisfaction_spark.learning import encoders
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.features.units import get_unit_keys
from satisfaction_spark.learning.features.user_totals import USER_DAYS_SCHEMA, add_earlier_totals, summarize_user_days
from satisfaction_spark.learning.model import build_baseline_signals, build_features, needs_earlier_searches
from satisfaction_spark.learning.tasks.task import get_task, list_tasks
from tests.learning.features.test_leakage import build_context, build_dataset
from tests.support import build_click, build_query, run_user_pass

INCREMENTAL_TASKS = [
    name for name in list_tasks() if not needs_earlier_searches(get_task(name), get_task(name).families)
]


@pytest.fixture(scope="module")
def context(simulated_tables):
    return build_context(simulated_tables["events"])


def build_model_inputs(context, task, families, states):
    parts = [get_unit_keys(context, task.unit), build_features(context, task, families, states)]
    for baseline in task.baselines:
        signals = build_baseline_signals(context, task, baseline, states)
        parts.append(signals.select(pl.all().name.prefix(baseline.name)))
    return pl.DataFrame([column for part in parts for column in part])


def test_only_switch_and_defection_need_earlier_searches():
    assert set(list_tasks()) - set(INCREMENTAL_TASKS) == {"switch", "defection"}


@pytest.mark.parametrize("name", INCREMENTAL_TASKS)
def test_earlier_totals_replace_earlier_searches(name, context, simulated_tables):
    dataset = build_dataset(name, context, simulated_tables)
    task, families = dataset.examples.task, dataset.families
    encoder_names = [family for family in families if family in encoders.list_encoders()]
    states = {family: encoders.get_encoder(family).fit(dataset.examples) for family in encoder_names}
    searches = context.stored_searches.drop("^_total_.*$")
    is_later = pl.col("date") >= random.Random(name).choice(searches["date"].unique().sort().to_list()[1:-1])
    user_days = summarize_user_days(FeatureContext(searches.filter(~is_later), DEFAULT_SETTINGS))
    later_searches = add_earlier_totals(searches.filter(is_later).lazy(), user_days.lazy()).collect()
    later_context = FeatureContext(later_searches, DEFAULT_SETTINGS)

    expected = build_model_inputs(context, task, families, states).filter(is_later)
    assert len(expected) > 0
    assert later_context.searches["_total_searches"].sum() > 0
    assert_frame_equal(build_model_inputs(later_context, task, families, states), expected, check_exact=True)


def test_user_days_hold_the_totals_of_each_date_in_thousandths():
    events = [build_query(0, "sofa"), build_click(5), build_query(50, '"red rug"'), build_query(86_400, "lamp")]
    user_days = summarize_user_days(FeatureContext(run_user_pass(events)["searches"], DEFAULT_SETTINGS))
    assert user_days.schema == USER_DAYS_SCHEMA
    totals = user_days.select(
        f"_total_{name}" for name in ("searches", "sessions", "clicks", "operators", "query_chars")
    )
    assert totals.rows() == [(2000, 1000, 1000, 1000, 13_000), (1000, 1000, 0, 0, 4000)]
