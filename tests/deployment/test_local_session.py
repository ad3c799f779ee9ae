"""Tests the size estimate that selects the JIT options of a local Spark session."""

import pytest

from satisfaction_spark.spark.local_session import is_small_data


def test_file_sizes_are_summed_across_locations_and_subdirectories(tmp_path):
    (tmp_path / "out" / "searches").mkdir(parents=True)
    for name in ("events.csv", "out/searches/part.parquet"):
        (tmp_path / name).write_bytes(bytes(5 * 2**20))
    events, output, missing = (str(tmp_path / name) for name in ("events.csv", "out", "missing"))
    assert is_small_data([events, missing])
    assert is_small_data([output])
    assert not is_small_data([events, output])


@pytest.mark.parametrize("location", ["table:main.search", "file:///logs", "logs/*.csv", "logs/{a,b}.csv"])
def test_a_location_of_unknown_size_is_not_small(location):
    assert not is_small_data([location])
