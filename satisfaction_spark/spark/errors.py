"""Translates Spark exceptions to `UserError`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from satisfaction_spark.core.errors import UserError


def _extract_cause(error: Exception) -> str:
    """Return the message of `error` without its stack trace or query plan."""
    lines = str(error).splitlines()
    causes = [line for line in lines if line.startswith((": ", "Caused by: "))] or [line for line in lines if line]
    cause_lines = causes[-1:] if "Traceback" in str(error) else dict.fromkeys([causes[0], causes[-1]])
    if not isinstance(error, Py4JJavaError) and "Traceback" not in str(error):
        cause_lines = [next(line for line in lines if line)]
    class_or_sqlstate = r"^(?:: |Caused by: )?(?:[\w$]+\.)+\w+: | SQLSTATE.*"
    return " ".join(re.sub(class_or_sqlstate, "", line)[:500] for line in cause_lines)


@contextmanager
def translate_spark_errors(context: str, fix: str) -> Iterator[None]:
    """Re-raise a Spark exception from the block as a `UserError` with `context`, the cause and `fix`."""
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        raise UserError(f"{context}: {_extract_cause(error)}\n{fix}") from error
