"""Discovers the modules of a plugin package, such as formats or tasks, so that a new plugin is one new file."""

import functools
import importlib
import pkgutil
from typing import Any

from satisfaction_spark.core.errors import UserError, suggest_name


@functools.cache
def list_modules(package: str) -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__))


def load_declaration(package: str, name: str, constant: str) -> Any:
    """Import the module `name` of `package` and return its `constant`, such as `TASK`."""
    if name not in list_modules(package):
        raise UserError(f"There is no {constant.lower()} named '{name}'. {suggest_name(name, list_modules(package))}")
    return getattr(importlib.import_module(f"{package}.{name}"), constant)
