"""Tests that tables stored by past releases load without data loss, and that their models reproduce their scores.

Each `format-N` holds a few simulated users' `searches`, and the models that the release trained, with their scores.
The files are never rewritten. A new format version adds a directory.
"""

import json
from pathlib import Path

import polars as pl
import pytest

from satisfaction_spark.core import tables
from satisfaction_spark.core.settings import DEFAULT_SETTINGS
from satisfaction_spark.learning.features.context import FeatureContext
from satisfaction_spark.learning.model import Model
from satisfaction_spark.spark.arrow import collect_frame
from satisfaction_spark.stages.state.rewriting import read_stored_searches
from satisfaction_spark.storage.file_system_output import FileSystemOutput
from tests.support import read_table

FIXTURE_DIRECTORY = Path(__file__).parent
MODEL_PATHS = sorted(FIXTURE_DIRECTORY.glob("format-*/models/*.json"))


@pytest.mark.parametrize("version", range(1, tables.FORMAT_VERSION + 1))
def test_stored_searches_load_without_data_loss(spark, version):
    output_directory = FIXTURE_DIRECTORY / f"format-{version}"
    actual = collect_frame(read_stored_searches(FileSystemOutput(spark, str(output_directory)))).sort(
        "user_id", "timestamp", "search_id"
    )
    assert actual.select(tables.SEARCHES.names()).schema == tables.SEARCHES
    expected = read_table(output_directory, "searches")
    assert actual.select(expected.columns).equals(expected)


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_stored_model_reproduces_its_stored_scores(path):
    output_directory = path.parents[1]
    scores = Model.from_json(path.read_bytes()).predict(
        FeatureContext(read_table(output_directory, "searches"), DEFAULT_SETTINGS)
    )
    assert scores == pytest.approx(json.loads((output_directory / "scores.json").read_text())[path.stem], abs=1e-5)
    assert pl.Series(scores).n_unique() > 5
