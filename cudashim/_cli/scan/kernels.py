"""What would keep a repository's CUDA sources from being built for the host."""

from __future__ import annotations

from .findings import Finding
from .launch import Launch


def obstacles(launch: Launch, build: Finding) -> list[Finding]:
    return []
