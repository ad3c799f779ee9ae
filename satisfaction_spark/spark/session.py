"""Gets or starts the Spark session and applies defaults, without overriding the user's configuration."""

import atexit
import logging
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from satisfaction_spark.spark import local_session
from satisfaction_spark.spark.databricks import is_on_databricks

type PersistFunction = Callable[[DataFrame], DataFrame]

# PySpark 4 emits this on every `mapInArrow` and on importing its Connect client, although rows are transferred as Arrow
# and not as pandas. The filter is installed on import, so it also applies to a caller's own session and to workers.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning, r"pyspark\.")

SQL_DEFAULTS = {
    # One open file per date avoids the sort that Spark otherwise does before a partitioned write.
    "spark.sql.maxConcurrentOutputFileWriters": "40",
    # A join whose smaller side is under this size in every partition uses a hash join, which avoids a sort.
    "spark.sql.adaptive.maxShuffledHashJoinLocalMapThreshold": "64m",
    # Inferring constraints takes time exponential in the number of aliases, and a wide CSV file has hundreds.
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # pandas writes nanoseconds, which Spark otherwise rejects.
    "spark.sql.legacy.javaCharsets": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
}

_PARTITIONS_KEY = "spark.sql.shuffle.partitions"
_AUTO_PARTITIONS_KEY = "spark.satisfaction.shuffle.partitions"  # The last value that this package set.
_ROWS_PER_SHUFFLE_PARTITION = 500_000
# Returning memory to the OS between partitions causes page faults that cost a fifth of the per-user pass.
WORKER_DEFAULTS = {
    "_RJEM_MALLOC_CONF": "dirty_decay_ms:30000",
    "POLARS_THP": "1",
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}


def get_spark(has_small_data: bool = False) -> SparkSession:
    """Return the active session, else the one that spark-submit or `SPARK_REMOTE` configures, else a new local one."""
    spark = SparkSession.getActiveSession()
    if spark is None:
        is_provided = {"PYSPARK_GATEWAY_PORT", "SPARK_REMOTE"} & os.environ.keys() or is_on_databricks()
        spark = SparkSession.builder.getOrCreate() if is_provided else local_session.start_local_session(has_small_data)
        if not is_provided:
            set_shuffle_partitions(spark, 0)
        if has_jvm(spark) and not (local_session.has_custom_logging() or is_on_databricks() or _has_log_conf(spark)):
            spark.sparkContext.setLogLevel("OFF")
        if not (has_jvm(spark) or is_on_databricks()):
            atexit.register(spark.stop)  # Otherwise releasing a live model blocks forever on the server call.
        for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
            logging.getLogger(name).disabled = True  # They print a stack trace for errors that become a `UserError`.
    set_conf_defaults(spark, SQL_DEFAULTS)
    if has_jvm(spark):
        thread_env = {"POLARS_MAX_THREADS": spark.conf.get("spark.task.cpus", "1")}
        for name, value in (WORKER_DEFAULTS | thread_env).items():
            spark.sparkContext.environment.setdefault(name, value)
    return spark


def _has_log_conf(spark: SparkSession) -> bool:
    conf_entries = spark.sparkContext.getConf().getAll()
    return any(key == "spark.log.level" or "log4j" in value for key, value in conf_entries)


def set_conf_defaults(spark: SparkSession, defaults: Mapping[str, str]) -> None:
    for key, value in defaults.items():
        if spark.conf.get(key, None) is None:
            spark.conf.set(key, value)


def set_shuffle_partitions(spark: SparkSession, row_count: int) -> None:
    """Scale the shuffle partition count to `row_count`, unless the user has set it."""
    if spark.conf.get(_PARTITIONS_KEY, None) == spark.conf.get(_AUTO_PARTITIONS_KEY, None):
        partitions_per_core = 1 + row_count // _ROWS_PER_SHUFFLE_PARTITION // get_core_count(spark)
        for key in (_PARTITIONS_KEY, _AUTO_PARTITIONS_KEY):
            spark.conf.set(key, str(partitions_per_core * get_core_count(spark)))


@contextmanager
def restore_shuffle_partitions(spark: SparkSession) -> Iterator[None]:
    original_conf = {key: spark.conf.get(key, None) for key in (_PARTITIONS_KEY, _AUTO_PARTITIONS_KEY)}
    try:
        yield
    finally:
        with suppress(Exception):  # An error from a stopped session must not mask the original exception.
            for key, value in original_conf.items():
                spark.conf.unset(key) if value is None else spark.conf.set(key, value)


def has_jvm(spark: SparkSession) -> bool:
    return "connect" not in type(spark).__module__  # A Spark Connect client has no JVM.


def activate_session(spark: SparkSession) -> None:
    """Make a Spark Connect session active in this thread, because MLlib reads the thread-local session."""
    if not has_jvm(spark):
        session: Any = spark
        session._set_default_and_active_session(spark)


def get_core_count(spark: SparkSession) -> int:
    """Return the default parallelism, or an estimate over Spark Connect, which does not expose it."""
    return spark.sparkContext.defaultParallelism if has_jvm(spark) else 8


def get_driver_heap_bytes(spark: SparkSession) -> float:
    session: Any = spark
    return session._jvm.java.lang.Runtime.getRuntime().maxMemory() if has_jvm(spark) else math.inf


@contextmanager
def open_persist_scope() -> Iterator[PersistFunction]:
    """Yield a function that persists a frame until the block exits, so that no later run reads a stale cache."""
    with ExitStack() as stack:

        def persist(frame: DataFrame) -> DataFrame:
            if not frame.storageLevel.useDisk:  # If `frame` is already persisted, the outer context unpersists it.
                stack.callback(frame.unpersist)
            return frame.persist()

        yield persist
