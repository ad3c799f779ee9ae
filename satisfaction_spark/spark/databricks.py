"""Detects the Databricks runtime and Unity Catalog volume paths."""

import os

VOLUME_PREFIX = "/Volumes/"


def is_on_databricks() -> bool:
    return "DATABRICKS_RUNTIME_VERSION" in os.environ


def get_volume_path(path: str) -> str | None:
    """Return `path` in the form that both Spark and Python accept if it is on a Unity Catalog volume, else None."""
    mount_path = path.removeprefix("dbfs:")
    return mount_path.rstrip("/") if is_on_databricks() and mount_path.startswith(VOLUME_PREFIX) else None
