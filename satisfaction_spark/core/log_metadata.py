"""The inferred properties of a whole log that determine its stored rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated

from pydantic import PlainSerializer


class Signal(StrEnum):
    """A kind of data that a log may lack. A value that depends on an absent signal is null, never zero."""

    CLICKS = "clicks"
    DWELL = "dwell"
    POSITIONS = "positions"
    RESULT_COUNTS = "result_counts"
    CONVERSIONS = "conversions"
    SWITCHES = "switches"


@dataclass(frozen=True)
class LogMetadata:
    signals: Annotated[frozenset[Signal], PlainSerializer(sorted)]
    position_bases: Mapping[str, int] = field(default_factory=dict)  # By `hash_name` of the application.
    is_zero_user_placeholder: bool = False
    has_only_clicked_searches: bool = False
