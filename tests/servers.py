"""Starts server processes on loopback for a test, and kills their process trees afterwards."""

import os
import random
import socket
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from polars.testing import assert_frame_equal

from tests.support import read_table

BIN_DIRECTORY = Path(sys.executable).parent
CLI_COMMAND = [sys.executable, "-c", "from satisfaction_spark.cli import main; main()"]


def find_free_port():
    """Return a port below the ephemeral range, from which Spark could take it before the server binds it."""
    while True:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", random.SystemRandom().randrange(20_000, 32_000))) as listener,
        ):
            return listener.getsockname()[1]


def build_environment(**variables):
    path = f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "SPARK_LOCAL_IP": "127.0.0.1", "MLFLOW_DISABLE_TELEMETRY": "true"} | variables


def wait_until(condition, process, log_path, timeout_s=300):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()[-5_000:]
        time.sleep(0.05)


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


def kill_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        process_tree = [process, *process.children(recursive=True)]
        for member in process_tree:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


@contextmanager
def run_process(command, log_path, port=None, env=None):
    """Run `command` in the directory of `log_path`, and yield the process once it listens on `port`, if not None."""
    with log_path.open("w") as log_file:
        process = psutil.Popen(
            list(map(str, command)),
            stdout=log_file,
            stderr=log_file,
            cwd=log_path.parent,
            env=env or build_environment(),
        )
    try:
        wait_until(lambda: port is None or is_listening(port), process, log_path)
        yield process
    finally:
        kill_process_tree(process)


def assert_same_tables(output_directory, expected_directory):
    for name in ("searches", "sessions", "clicks", "rejects", "metrics", "groups", "scores/search_failure"):
        assert_frame_equal(read_table(output_directory, name), read_table(expected_directory, name))
    assert (output_directory / "audit.json").read_text() == (expected_directory / "audit.json").read_text()
