"""Declares the native format: one row per event, with the columns that `docs/logs.md` lists."""

from satisfaction_spark.ingest.formats import LogFormat

FORMAT = LogFormat()
