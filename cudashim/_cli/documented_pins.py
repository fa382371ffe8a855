"""The versions that a repository's README and other guides tell the reader to install.

Many repositories have no requirements file, and say `pip install timm==0.4.12` in a guide. Only
the version is taken from there. Whether to install a package is decided by what the code imports.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from . import requirements

GUIDE = re.compile(r"(readme|install\w*|setup|get(ting)?.?started)(\.(md|rst|txt))?", re.IGNORECASE)
_INSTALL = re.compile(r"\bpip3? +install +([^\n`#;&|]*)")
_VERSIONED = re.compile(r"[\w.-]+(?:[=<>~!]=?[\w.*+]+,?)+")


def in_guides(texts: Iterable[str]) -> dict[str, str]:
    """Each package's specifier, by its canonical name. Where the guides disagree there is none."""
    said: dict[str, set[str]] = {}
    for text in texts:
        for arguments in _INSTALL.findall(text.replace("\\\n", " ")):
            for word in (each.strip("'\".,") for each in arguments.split()):
                if _VERSIONED.fullmatch(word) and (need := requirements.parse(word)):
                    said.setdefault(need.name, set()).add(need.specifier)
    return {name: specifiers.pop() for name, specifiers in said.items() if len(specifiers) == 1}
