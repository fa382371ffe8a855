"""A stand-in's distribution metadata, as `importlib.metadata` reads it and as pip installs it."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path
from typing import Any

from .._catalog.packages import StandIn
from ._choice import HOME


def files_for(name: str, stand_in: StandIn, version: str) -> dict[str, str]:
    # flash_attn spells its name so, and libraries look it up in packages_distributions().
    if name.replace("-", "_") in stand_in.modules:
        name = name.replace("-", "_")
    return {
        "METADATA": (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            f"Summary: cudashim's stand-in for {stand_in.name}\n"
        ),
        "top_level.txt": "".join(f"{module}\n" for module in stand_in.modules),
    }


class Distribution(metadata.Distribution):
    def __init__(self, name: str, stand_in: StandIn, version: str) -> None:
        self._files = files_for(name, stand_in, version)

    def read_text(self, filename: str) -> str | None:
        return self._files.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(HOME, path)
