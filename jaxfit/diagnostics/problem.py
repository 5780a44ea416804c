"""One finding about a fit."""

from typing import NamedTuple


class Problem(NamedTuple):
    kind: str
    reason: str
    advice: str
