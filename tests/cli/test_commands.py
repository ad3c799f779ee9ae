"""Tests the CLI's error messages, lazy imports and side effects."""

import os
import subprocess
import sys

import pytest

from satisfaction_spark.cli import main
from tests.servers import CLI_COMMAND


@pytest.mark.parametrize(
    ("config", "expected_message"),
    [
        ("sessions: {gap_minuts: 5}", "sessions: unknown key 'gap_minuts'. Did you mean 'gap_minutes'"),
        ("minning: {}", "Did you mean 'mining'"),
        ("input: {time_zone: Mars}", "'Mars' is not a time zone"),
        ("sessions: {gap_minutes: -1}", "greater than 0"),
        ("input: [", "not valid YAML"),
        ("labels: {thresholds: {frustation: 2}}", "Did you mean 'frustration'"),
    ],
)
def test_an_invalid_config_exits_with_a_specific_message(tmp_path, config, expected_message):
    (tmp_path / "config.yaml").write_text(config)
    with pytest.raises(SystemExit, match=expected_message):
        main(["mine", "--config", str(tmp_path / "config.yaml")])


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["train", "--tasks", "search_failur"], "Did you mean 'search_failure'"),
        (["sessionize", "--input", "x", "--from", "2024-03-02", "--to", "2024-03-01"], "the earlier date first"),
        (["sessionize", "--input", "x", "--format", "ubbi"], "Did you mean 'ubi'"),
        (["mine"], "Run `satisfaction sessionize`"),
    ],
)
def test_invalid_arguments_exit_with_a_specific_message(spark, tmp_path, arguments, expected_message):
    with pytest.raises(SystemExit, match=expected_message):
        main([*arguments, "--out", str(tmp_path)])


def test_help_imports_neither_spark_nor_mlflow():
    script = "import sys; from satisfaction_spark.cli import main; main(['--help'])"
    script += "; assert not {'pyspark', 'mlflow'} & set(sys.modules)"
    assert (
        "sessionize"
        in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    )


def test_the_missing_java_error_names_the_package_to_install(tmp_path):
    process = subprocess.run(
        [*CLI_COMMAND, "demo"],
        env=os.environ | {"JAVA_HOME": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1
    assert "openjdk-17" in process.stderr
    assert "Traceback" not in process.stderr


def test_a_command_that_logs_nothing_creates_no_mlflow_store(spark, tmp_path):
    main(["simulate", "--users", "5", "--out", str(tmp_path)])
    assert (tmp_path / "events").exists()
    assert not (tmp_path / "mlflow.db").exists()
