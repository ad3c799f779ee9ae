"""Runs the `make dist` build on a Spark standalone cluster with two workers, and kills one during the job."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pyspark
import pytest

from tests.servers import BIN_DIRECTORY, assert_same_tables, find_free_port, kill_process_tree, run_process, wait_until

ROOT, SPARK_HOME = Path(__file__).parents[2], Path(pyspark.__file__).parent
DEPLOY_PACKAGE = "org.apache.spark.deploy"


@pytest.fixture(scope="module")
def dist_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    subprocess.run(
        ["make", "dist", f"DIST={directory}", f"UV={BIN_DIRECTORY}/uv", f"PYTHON={sys.executable}"],
        cwd=ROOT,
        check=True,
    )
    yield directory
    shutil.rmtree(directory)  # Over a gigabyte.


def build_isolated_environment(directory):
    """Return environment variables that expose Spark and Java, but not the tests' Python environment."""
    (directory / "log4j2.properties").write_text(
        "rootLogger.level=info\nrootLogger.appenderRef.a.ref=a\nappender.a.type=Console\nappender.a.name=a\n"
    )
    excluded_prefixes = ("PYTHON", "PYSPARK", "SPARK", "VIRTUAL_ENV")
    return {name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)} | {
        "PATH": os.pathsep.join(entry for entry in os.get_exec_path() if Path(entry) != BIN_DIRECTORY),
        "SPARK_HOME": str(SPARK_HOME),
        "SPARK_CONF_DIR": str(directory),
        "SPARK_LOCAL_DIRS": str(directory / "work"),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false",
    }


def test_tables_equal_the_reference_run_after_a_worker_is_killed(dist_directory, reference_run, tmp_path):
    environment, port, log_path = build_isolated_environment(tmp_path), find_free_port(), tmp_path / "driver.log"
    master_url = f"spark://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, tmp_path / "work", ignore_errors=True)

        def start_daemon(name, class_name, daemon_port, *flags):
            command = [
                SPARK_HOME / "bin/spark-class",
                f"{DEPLOY_PACKAGE}.{class_name}",
                "--host",
                "127.0.0.1",
                "--port",
                daemon_port,
            ]
            command += ["--webui-port", find_free_port(), *flags]
            return stack.enter_context(run_process(command, tmp_path / f"{name}.log", daemon_port, environment))

        start_daemon("master", "master.Master", port)
        workers = {
            name: start_daemon(
                name, "worker.Worker", find_free_port(), "-c", 1, "-m", "1g", "-d", tmp_path / "work" / name, master_url
            )
            for name in ("one", "two")
        }
        submit_command = [
            SPARK_HOME / "bin/spark-submit",
            "--master",
            master_url,
            "--properties-file",
            dist_directory / "conf/spark-cluster.conf",
        ]
        submit_command += ["--archives", f"{dist_directory}/environment.tar.gz#environment", "--driver-memory", "1g"]
        submit_command += ["--executor-cores", 1, "--executor-memory", "1g", "-c", "spark.ui.enabled=false"]
        submit_command += [
            "-c",
            "spark.sql.shuffle.partitions=2",
            "-c",
            "spark.cores.max=2",
            "-c",
            "spark.locality.wait=0",
        ]
        submit_command += ["-c", "spark.scheduler.minRegisteredResourcesRatio=1"]
        submit_command += ["-c", "spark.scheduler.maxRegisteredResourcesWaitingTime=5min"]
        submit_command += [dist_directory / "jobs/run.py", *reference_run.flags, "--out", tmp_path / "out"]
        python_variables = {
            "PYSPARK_DRIVER_PYTHON": f"{dist_directory}/environment/bin/python",
            "PYSPARK_PYTHON": "./environment/bin/python",
        }
        driver = stack.enter_context(run_process(submit_command, log_path, env=environment | python_variables))

        def find_user_pass_task():
            """Match the log line of the first task started after the per-user pass created its staging directory."""
            if not log_offsets and any(tmp_path.glob("out/_satisfaction/staging/*/fact_counts/_SUCCESS")):
                log_offsets.append(len(log_path.read_text()))
            return log_offsets and re.search(r"Starting task .*executor (\d+),", log_path.read_text()[log_offsets[0] :])

        log_offsets = []
        wait_until(find_user_pass_task, driver, log_path)
        executor_id = find_user_pass_task()[1]
        kill_process_tree(
            next(worker for name, worker in workers.items() if any(tmp_path.glob(f"work/{name}/app-*/{executor_id}")))
        )
        assert driver.wait(600) == 0, log_path.read_text()[-5_000:]
    assert f"Lost executor {executor_id}" in log_path.read_text()
    assert_same_tables(tmp_path / "out", reference_run.out)
