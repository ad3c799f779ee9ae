"""Starts a local Spark session, with JVM logging suppressed, for a command that has no session."""

import math
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from itertools import accumulate, chain
from pathlib import Path

import psutil
from pyspark.sql import SparkSession

from satisfaction_spark.core.errors import UserError

# By default the optimizing JIT compiler takes a fifth of a short command's CPU time, mostly for code that
# is about to stop running. These thresholds are ten times the defaults.
_JIT_THRESHOLD_OPTIONS = (
    "-XX:Tier4InvocationThreshold=50000 -XX:Tier4MinInvocationThreshold=6000 "
    "-XX:Tier4CompileThreshold=150000 -XX:Tier4BackEdgeThreshold=400000"
)
# On a small log, the optimizing compiler and the profiling that feeds it cost more than the optimized code saves.
# Without it the default code cache shrinks to 48 MB, which Spark overflows.
_BASELINE_JIT_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m"
_MAX_SMALL_DATA_BYTES = 8 * 2**20


def _get_conf_path(name: str) -> Path:
    return Path(os.environ.get("SPARK_CONF_DIR") or Path(os.environ.get("SPARK_HOME", "/nonexistent"), "conf"), name)


def has_custom_logging() -> bool:
    return _get_conf_path("log4j2.properties").exists() or bool(os.environ.get("SATISFACTION_DEBUG"))


def is_small_data(locations: Sequence[str]) -> bool:
    """Return whether `locations` are local paths, not URIs, tables or globs, of at most 8 MB in total."""
    if any(re.search(r"[:*?\[{]", location) for location in locations):
        return False
    paths = (path for root in map(Path, locations) for path in chain([root], root.glob("**/*")))
    try:
        sizes = (path.stat().st_size if path.is_file() else math.inf if path.is_symlink() else 0 for path in paths)
        return all(total_bytes <= _MAX_SMALL_DATA_BYTES for total_bytes in accumulate(sizes))
    except OSError:
        return False


def start_local_session(has_small_data: bool = False) -> SparkSession:
    """With `has_small_data`, disable the JVM's optimizing compiler."""
    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=str(Path(java_home, "bin")) if java_home else None):
        raise UserError(
            "Spark needs Java 17 or 21, and none was found. Install it (apt install openjdk-17-jre-headless, or "
            "brew install openjdk@17), or set JAVA_HOME."
        )
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    _set_local_defaults(_BASELINE_JIT_OPTIONS if has_small_data else _JIT_THRESHOLD_OPTIONS)
    if has_custom_logging():
        return SparkSession.builder.getOrCreate()
    # The JVM inherits standard error at startup, so redirect it to a file that the error message can quote.
    with tempfile.TemporaryFile() as jvm_log, os.fdopen(os.dup(2)) as original_stderr:
        os.dup2(jvm_log.fileno(), 2)
        try:
            return SparkSession.builder.getOrCreate()
        except Exception as error:
            jvm_log.seek(0)
            log_lines = jvm_log.read().decode(errors="replace").splitlines()
            messages = [line for line in log_lines if not line.startswith("\t")]
            raise UserError("\n".join(["Spark did not start. It needs Java 17 or 21.", *messages[-4:]])) from error
        finally:
            os.dup2(original_stderr.fileno(), 2)


def _set_local_defaults(jit_options: str) -> None:
    """Set single-machine defaults for the options that `spark-defaults.conf` and `PYSPARK_SUBMIT_ARGS` do not set."""
    defaults_path = _get_conf_path("spark-defaults.conf")
    file_conf = defaults_path.read_text() if defaults_path.exists() else ""
    user_conf = os.environ.get("PYSPARK_SUBMIT_ARGS", "") + file_conf
    if re.search(r"master[\s=]+(?!local)\S", user_conf):
        return
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    heap_gb = min(8, max(1, psutil.virtual_memory().total // 3 >> 30))
    if "memory" not in user_conf and os.environ.setdefault("SPARK_DRIVER_MEMORY", f"{heap_gb}g") == f"{heap_gb}g":
        # Favor throughput over pause time, and set an initial heap size to avoid growth through full collections.
        collector = "" if "GC" in user_conf + os.environ.get("JAVA_TOOL_OPTIONS", "") else "-XX:+UseParallelGC"
        huge_pages = "-XX:+UseTransparentHugePages" if sys.platform == "linux" else ""
        memory_options = f"{collector} -Xms{heap_gb * 256}m -XX:MetaspaceSize=256m {huge_pages}"
        os.environ.setdefault("SPARK_SUBMIT_OPTS", f"{memory_options} {jit_options}")
    properties = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.buffer.pageSize": "4m",  # Otherwise every task allocates 64 MB for each sort and aggregate.
        "spark.cleaner.periodicGC.interval": "2min",  # Only a full collection deletes unused shuffle files.
        # MLlib creates three small broadcasts per tree level. Each allocates a whole block, and none leaves the JVM.
        "spark.broadcast.blockSize": "128k",
        "spark.broadcast.checksum": "false",
        "spark.shuffle.checksum.enabled": "false",  # Used only to diagnose corruption; one more file per map task.
        "spark.python.sql.dataFrameDebugging.enabled": "false",  # Otherwise each column operation sends its call site.
        # Generated classes are cached by class loader, and isolation gives each cloned session its own loader.
        "spark.sql.artifact.isolation.enabled": "false",
        "spark.sql.codegen.cache.maxEntries": "1000",
    }
    arguments = [f"--conf {key}={value}" for key, value in properties.items() if key not in user_conf]
    os.environ["PYSPARK_SUBMIT_ARGS"] = " ".join([*arguments, os.environ.get("PYSPARK_SUBMIT_ARGS", "pyspark-shell")])
