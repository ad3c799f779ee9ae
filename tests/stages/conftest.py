"""Runs the pipeline once on a simulated log that includes injection strings and personal data."""

from datetime import timedelta

import polars as pl
import pytest

from satisfaction_spark.cli import main
from satisfaction_spark.simulation.log import simulate_block
from satisfaction_spark.simulation.population import SimulationConfig
from tests.support import build_event_frame

INJECTION_QUERIES = ["<script>alert(1)</script>", "=1+1", '"><img src=x onerror=alert(2)> {{7*7}}', "w" * 400]
PERSONAL_QUERIES = ["jane.doe@example.com", "call 555 867 5309", "4111-1111-1111-1111"]
SINGLE_USER_QUERY = "kowalczyk zymurgy quokka"  # Each term is unique to one user.


@pytest.fixture(scope="session")
def input_tables():
    input_tables = simulate_block(0, SimulationConfig(user_count=1_500, rater_count=120, has_reasons=False))
    events, start_time = input_tables["events"].drop("date"), input_tables["events"]["timestamp"].min()
    user_queries = [
        (f"guest{index}-{user}", text)
        for index, text in enumerate(INJECTION_QUERIES + PERSONAL_QUERIES)
        for user in range(45)
    ]
    user_queries += [("=loner", SINGLE_USER_QUERY)] * 45
    query_fields = {"action": "query", "result_count": 20}
    rows = [
        {
            "user_id": user,
            "timestamp": start_time + timedelta(minutes=100 * index),
            "query": text,
            "category": text,
            **query_fields,
        }
        for index, (user, text) in enumerate(user_queries)
    ]
    return input_tables | {"events": pl.concat([events, build_event_frame(rows)], how="diagonal_relaxed")}


@pytest.fixture(scope="session")
def output_directory(spark, input_tables, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    result_ids_json = "[" + pl.col("result_ids").list.eval('"' + pl.element() + '"').list.join(",") + "]"
    input_tables["events"].with_columns(result_ids=result_ids_json).write_csv(directory / "events.csv")
    input_tables["labels"].drop("date").write_csv(directory / "labels.csv", separator=";")
    (directory / "config.yaml").write_text("training: {max_trees: 8, folds: 3}")
    common_flags = ["--config", f"{directory}/config.yaml", "--out", f"{directory}/out"]
    tasks = "search_failure,no_answer,query_satisfaction,good_abandonment,switch"
    main(
        [
            "run",
            "--input",
            f"{directory}/events.csv",
            "--labels",
            f"{directory}/labels.csv",
            "--tasks",
            tasks,
            *common_flags,
        ]
    )
    main(["compare", "--by", "arm", "--split", "0.2", *common_flags])
    main(["report", *common_flags])
    return directory / "out"
