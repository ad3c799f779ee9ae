"""The exception that is shown to users without a stack trace, and name suggestions for its messages."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """An error in the input, the configuration or the command line. Its message names the cause and the fix."""


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `valid_names`, or lists them all if none is close to `name`."""
    choices = sorted(valid_names)
    matches = difflib.get_close_matches(name.lower(), choices, n=1)
    return f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {', '.join(choices)}."
