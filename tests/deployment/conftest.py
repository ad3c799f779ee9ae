"""Defines the local-mode reference run that the deployment tests compare against."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from satisfaction_spark.cli import main
from tests.support import read_table


@pytest.fixture(scope="session")
def reference_run(spark, simulated_tables, tmp_path_factory):
    """Run the `run` command in local mode, and return its CLI `flags` and its output directory `out`."""
    directory, config_path = tmp_path_factory.mktemp("reference"), Path(__file__).parents[2] / "conf/quick.yaml"
    # Drop `result_ids` to skip ranker training, which takes longer than all other stages combined.
    simulated_tables["events"].drop("date", "result_ids").write_csv(directory / "events.csv")
    flags = ["--input", str(directory / "events.csv"), "--tasks", "search_failure", "--config", str(config_path)]
    main(["run", *flags, "--out", str(directory / "out")])
    assert len(read_table(directory / "out", "groups"))
    return SimpleNamespace(flags=flags, out=directory / "out")
