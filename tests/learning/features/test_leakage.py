"""Leakage tests for every task: no feature depends on events after prediction time or on the label."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from satisfaction_spark.core.settings import DEFAULT_SETTINGS
from satisfaction_spark.learning import datasets, encoders, trainer
from satisfaction_spark.learning.features.context import FeatureContext, build_labeled_context
from satisfaction_spark.learning.features.extraction import compute_features
from satisfaction_spark.learning.features.family import Family, Feature, Moment, Unit, get_next
from satisfaction_spark.learning.features.units import get_id_column, get_unit_keys, get_unit_rows
from satisfaction_spark.learning.measures import compute_quality
from satisfaction_spark.learning.model import build_features
from satisfaction_spark.learning.switching.masking import get_masked_sessions
from satisfaction_spark.learning.tasks.task import get_task, list_tasks
from tests.support import build_click, build_event, build_query, run_user_pass

timestamp, prediction_time = pl.col("timestamp"), pl.col("moment")


@pytest.fixture(scope="module")
def events(simulated_tables):
    """Return simulated events in which some clicks have the previous search's `query_id`, as from another tab."""
    rows = simulated_tables["events"].unique(maintain_order=True).sort("user_id", "timestamp")
    query_number = (pl.col("action") == "query").cum_sum() - (
        (pl.col("action") == "click") & (pl.int_range(pl.len()) % 7 == 0)
    )
    return rows.with_columns(query_id=query_number.cast(pl.String))


def build_context(events):
    """Return a `FeatureContext` with stub values for the columns that Spark joins, which are tested separately."""
    searches = run_user_pass(events)["searches"].with_columns(
        _before_gap_s=60.0, _other_is_better=pl.col("category") == "garden"
    )
    return FeatureContext(
        searches.with_columns(pl.col("_other_is_better") ^ (pl.col("search_id").hash() % 4 == 0)), DEFAULT_SETTINGS
    )


@pytest.fixture(scope="module")
def context(events):
    return build_context(events)


def build_dataset(task_name, context, simulated_tables):
    if (get_task(task_name).label_task or task_name) in simulated_tables["labels"]["task"]:
        return datasets.build_file_datasets(task_name, context, simulated_tables["labels"])[0]
    return datasets.build_log_dataset(task_name, context, 2**62)


def perturb_future_events(events, context, moment, delete_future):
    """Select one search per user, and delete or scramble the data that is unavailable at its `moment`."""
    candidates = context.searches[get_unit_rows(context, Unit.USER if moment == Moment.WEEK_END else Unit.SEARCH)]
    selected_searches = candidates.sample(fraction=1, shuffle=True, seed=0).unique("user_id", keep="first")
    moment_column = {Moment.SEARCH_END: "end", Moment.SESSION_END: "session_end", Moment.WEEK_END: "week_end"}.get(
        moment, "timestamp"
    )
    rows = events.join(selected_searches.select("user_id", "is_last", moment=moment_column), on="user_id")
    past, future = rows.filter(timestamp <= prediction_time), rows.filter(timestamp > prediction_time)
    is_current_query = (timestamp == prediction_time) & (pl.col("action") == "query")
    replacements = {}
    if moment == Moment.BEFORE_SUBMISSION or moment == Moment.SEARCH_END:
        is_current_query &= ~pl.col("is_last") | (moment == Moment.BEFORE_SUBMISSION)
        replacements = {"result_count": 7, "answer_shown": True, "suggestion": pl.lit("other")}
    if moment == Moment.SEARCH_END:
        replacements["query"] = pl.lit("something else entirely")
    past = past.with_columns(
        pl.when(is_current_query).then(value).otherwise(name).alias(name) for name, value in replacements.items()
    )
    scrambled = future.with_columns(
        timestamp + pl.duration(seconds=3), pl.col("query").str.reverse(), pl.col("position") + 2, dwell_s=1.0
    )
    perturbed_events = past if delete_future else pl.concat([past, scrambled], how="diagonal_relaxed")
    return build_context(perturbed_events.drop("moment", "is_last")), selected_searches


def build_selected_features(context, selected_searches, task, families, states):
    id_column, visible_context = (
        get_id_column(task.unit),
        get_masked_sessions(context) if task.hides_switches else context,
    )
    rows = get_unit_keys(context, task.unit).hstack(build_features(visible_context, task, families, states))
    return rows.filter(
        pl.col(id_column).is_in(selected_searches[id_column].implode()),
        (timestamp <= pl.col("session_end")) | (task.unit == Unit.USER),
    ).drop("session_end")


def assert_no_future_leakage(events, context, examples, families):
    states = {name: encoders.get_encoder(name).fit(examples) for name in families if name in encoders.list_encoders()}
    for delete_future in (True, False):
        perturbed_context, selected_searches = perturb_future_events(
            events, context, examples.task.moment, delete_future
        )
        expected, actual = (
            build_selected_features(variant, selected_searches, examples.task, families, states)
            for variant in (context, perturbed_context)
        )
        assert len(expected) > 200
        assert_frame_equal(expected, actual, abs_tol=1e-5)


@pytest.mark.parametrize("name", list_tasks())
def test_events_after_prediction_time_change_no_feature(name, events, context, simulated_tables):
    dataset = build_dataset(name, context, simulated_tables)
    assert_no_future_leakage(events, context, dataset.examples, dataset.families)


@pytest.mark.parametrize("leaky_expression", [pl.col("n_clicks"), get_next(pl.col("search_number"))])
def test_a_leaky_feature_is_detected(leaky_expression, events, context, simulated_tables, monkeypatch):
    leaky_family = Family("", Moment.BEFORE_SUBMISSION, [Feature("leak", leaky_expression, "")])
    monkeypatch.setattr("satisfaction_spark.learning.features.extraction.get_family", lambda name: leaky_family)
    with pytest.raises(AssertionError, match="different"):
        assert_no_future_leakage(
            events,
            context,
            datasets.build_log_dataset("search_failure", context, 2**62).examples,
            [str(leaky_expression)],
        )


@pytest.mark.parametrize("name", list_tasks())
def test_no_feature_leaks_the_label(name, context, simulated_tables):
    dataset = build_dataset(name, context, simulated_tables)
    examples, row_indices = dataset.examples, np.flatnonzero(dataset.examples.has_label)
    is_target_user = examples.user_indices == examples.map_to_units(examples.user_indices)[row_indices[0]]

    def flip_labels(labels, unit=None):
        return np.where(
            examples.map_to_units(is_target_user, unit), np.nanmax(labels) + np.nanmin(labels) - labels, labels
        )

    flipped_examples = replace(
        examples,
        y=flip_labels(examples.y),
        satisfaction={unit: flip_labels(y, unit) for unit, y in examples.satisfaction.items()},
    )
    columns = list(
        compute_features(
            examples.context,
            examples.task.unit,
            [family for family in dataset.families if family not in encoders.list_encoders()],
        )[row_indices]
    )
    for family in set(dataset.families) & set(encoders.list_encoders()):
        original_features, flipped_features = (
            trainer.encode_out_of_fold(family, variant, row_indices) for variant in (examples, flipped_examples)
        )
        assert_frame_equal(
            *(
                variant.filter(examples.map_to_units(is_target_user)[row_indices])
                for variant in (original_features, flipped_features)
            )
        )
        columns.extend(original_features)
    y = examples.y[row_indices] > np.median(np.unique(examples.y[row_indices]))
    assert max(abs(compute_quality(1.0 * y, column.fill_null(-1).to_numpy(), False) - 0.5) for column in columns) < 0.45


def test_click_features_do_not_leak_the_weak_label(events, context):
    """The weak label depends on the next query's text, so the click features must not."""
    dataset = datasets.build_log_dataset("click_satisfaction", context, 2**62)
    perturbed_context, selected_searches = perturb_future_events(
        events, context, Moment.SEARCH_END, delete_future=False
    )
    states = {"dwell": encoders.get_encoder("dwell").fit(dataset.examples)}
    expected, actual = (
        build_selected_features(variant, selected_searches, dataset.examples.task, dataset.families, states)
        for variant in (context, perturbed_context)
    )
    clicks_before_end = (
        expected.join(selected_searches.select("search_id", "end"), on="search_id")
        .filter(timestamp < pl.col("end"))
        .select("search_id", "timestamp")
    )
    assert dataset.label_source == "weak"
    assert_frame_equal(
        *(variant.join(clicks_before_end, on=clicks_before_end.columns, how="semi") for variant in (expected, actual))
    )


def test_switch_features_match_those_of_a_log_without_switches(simulated_tables):
    """Both contexts read each user's switch history from labels, because one log has no switch events."""
    events = simulated_tables["events"].unique(maintain_order=True).sort("user_id", "timestamp")
    all_searches = run_user_pass(events)["searches"]
    first_searches = all_searches.filter(search_number=1).select("user_id", "timestamp", first="engine")
    rows = events.join_asof(first_searches, on="timestamp", by="user_id", check_sortedness=False)
    engine = pl.col("engine").forward_fill().over("user_id")
    first_engine_events = rows.filter(engine == pl.col("first"), pl.col("action") != "switch").drop("first")
    labels = all_searches.group_by("session_id").agg(
        pl.col("user_id", "timestamp").first(), _label=pl.col("switched").any().cast(pl.Float64)
    )
    labels = labels.drop("session_id").with_columns(_task=pl.lit("switch"), _line=0)
    with_switches, without_switches = (
        build_labeled_context(pl.concat([variant, labels], how="diagonal"), DEFAULT_SETTINGS)
        for variant in (all_searches, run_user_pass(first_engine_events)["searches"])
    )
    assert with_switches.searches["switched"].sum() > 50 > without_switches.searches["switched"].sum() == 0
    dataset = datasets.build_log_dataset("switch", with_switches, 2**62)
    states = {
        name: encoders.get_encoder(name).fit(dataset.examples)
        for name in dataset.families
        if name in encoders.list_encoders()
    }
    assert_frame_equal(
        *(
            build_features(get_masked_sessions(variant), dataset.examples.task, dataset.families, states)
            for variant in (with_switches, without_switches)
        )
    )


def test_next_switch_features_do_not_depend_on_the_next_action(context):
    initial_events = [build_query(0, "sofa", engine="a"), build_click(5), build_click(20)]
    endings = [
        [],
        [build_event(30, "switch")],
        [build_query(40, "sofa", engine="b")],
        [build_query(90, "rug", engine="a")],
        [build_event(25, "exit")],
    ]
    dataset = datasets.build_log_dataset("next_switch", context, 2**62)
    states = {
        name: encoders.get_encoder(name).fit(dataset.examples)
        for name in dataset.families
        if name in encoders.list_encoders()
    }
    feature_rows = [
        build_features(
            FeatureContext(run_user_pass(initial_events + ending)["searches"], DEFAULT_SETTINGS),
            dataset.examples.task,
            dataset.families,
            states,
        ).row(0)
        for ending in endings
    ]
    assert len(set(feature_rows)) == 1


def test_cross_device_features_do_not_depend_on_clicks_of_the_same_search():
    task = get_task("cross_device_performance")
    logs = [
        [build_query(0, "sofa"), *clicks]
        for clicks in ([], [build_click(5, position=1)], [build_click(9, position=7), build_event(12, "exit")])
    ]
    assert (
        len(
            {
                build_features(
                    FeatureContext(run_user_pass(log)["searches"], DEFAULT_SETTINGS), task, task.families, {}
                ).row(0)
                for log in logs
            }
        )
        == 1
    )
