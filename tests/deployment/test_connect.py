"""Runs the `run` command through a Spark Connect server, from a client without Java."""

import subprocess

import pyspark
import pytest

from tests.servers import CLI_COMMAND, assert_same_tables, build_environment, find_free_port, run_process

pytestmark = pytest.mark.skipif(pyspark.__version__ < "4", reason="pip's Spark 3.5 has no Connect server")


def test_spark_connect_tables_equal_the_reference_run(reference_run, tmp_path):
    port = find_free_port()
    server_command = [
        "spark-submit",
        "--master",
        "local[2]",
        "--class",
        "org.apache.spark.sql.connect.service.SparkConnectServer",
    ]
    server_command += [
        "-c",
        "spark.connect.grpc.binding.address=127.0.0.1",
        "-c",
        f"spark.connect.grpc.binding.port={port}",
    ]
    server_command += ["-c", "spark.ui.enabled=false", "-c", "spark.sql.shuffle.partitions=2", "spark-internal"]
    with run_process(server_command, tmp_path / "server.log", port):
        client_environment = build_environment(SPARK_REMOTE=f"sc://127.0.0.1:{port}", JAVA_HOME=str(tmp_path))
        command = [*CLI_COMMAND, "run", *reference_run.flags, "--out", tmp_path / "out"]
        process = subprocess.run(command, env=client_environment, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    assert_same_tables(tmp_path / "out", reference_run.out)
