"""Lets the stages of one job share the frames that they derive from a stored table, until that table changes."""

from collections.abc import Callable
from typing import Any, cast

from satisfaction_spark.spark.session import PersistFunction
from satisfaction_spark.storage.manifest import compute_digest
from satisfaction_spark.storage.output import Output


class TableCache:
    def __init__(self, output: Output, persist: PersistFunction) -> None:
        self.persist = persist  # Persists a frame until the job ends.
        self._output = output
        self._values: dict[str, Any] = {}

    def get_or_compute[T](self, table: str, arguments: object, compute: Callable[[], T]) -> T:
        """Return the result of `compute`, which depends only on `table` and on the JSON-serializable `arguments`."""
        key = compute_digest([table, self._output.publication_counts[table], arguments])
        if key not in self._values:
            self._values[key] = compute()
        return cast(T, self._values[key])
