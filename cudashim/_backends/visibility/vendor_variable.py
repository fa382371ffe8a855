"""How a vendor's counterpart of CUDA_VISIBLE_DEVICES is spelt."""

from __future__ import annotations

import os
import re
from typing import NamedTuple


class Visibility(NamedTuple):
    variable: str
    keeps_order: bool = True
    empty_shows_all: bool = False
    nothing: str = ""  # the value that hides every device
    outranked_by: tuple[str, ...] = ()  # variables that the vendor reads first
    prefix: str = ""  # what comes before the list of ids
    second_filter: Visibility | None = None  # used instead if it lists ids, as the two do not mix
    read_at_import: bool = (
        False  # the plugin counts its devices as it is imported, so it loads late
    )

    def in_force(self) -> Visibility:
        other = self.second_filter
        if other is None:
            return self
        listing = re.escape(other.prefix) + r"[0-9]+(,[0-9]+)*"
        return other if re.fullmatch(listing, os.environ.get(other.variable, "")) else self
