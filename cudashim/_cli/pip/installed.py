"""What this environment holds, and which of it the backend depends on."""

from __future__ import annotations

import re
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from ..._backends import discovery
from ..._catalog import distributions, packages
from .outcome import Bound

_PLUGIN_GROUPS = ("torch.backends", discovery.ENTRY_POINT_GROUP)


def _distributions() -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    for distribution in metadata.distributions():
        found.setdefault(packages.canonical(distribution.metadata["Name"] or "?"), distribution)
    return found


def versions() -> dict[str, str]:
    return {name: distribution.version for name, distribution in _distributions().items()}


def kept() -> dict[str, str]:
    """torch, its companions and the vendor's plugin, with their versions."""
    plugins = {packages.canonical(backend.plugin or "") for backend in discovery.known.values()}
    return {
        name: distribution.version
        for name, distribution in _distributions().items()
        if name in plugins
        or distributions.goes_with_torch(name)
        or any(entry.group in _PLUGIN_GROUPS for entry in distribution.entry_points)
    }


def is_compiled(name: str) -> bool:
    return any(file.suffix in (".so", ".pyd") for file in metadata.files(name) or ())


def torch_build() -> str:
    """The tag of torch's build, such as "cpu" or "cu126". PyPI's has it only in its source."""
    try:
        torch = metadata.distribution("torch")
        source = Path(str(torch.locate_file("torch/version.py")))
        text = torch.version + "\n" + (source.read_text() if source.is_file() else "")
    except metadata.PackageNotFoundError:
        return ""
    match = re.search(r"\d\+([\w.]+)", text)
    return match[1] if match else ""


def needed_by(names: Collection[str]) -> dict[str, list[Bound]]:
    """The bounds that these distributions set on others, directly or not.

    pip heeds only the requirements of what it is asked to install. It would let an old pin of
    typing_extensions break torch.
    """
    bounds: dict[str, list[Bound]] = {}
    pending = [(name, name) for name in names]
    seen = set(names)
    for name, root in pending:  # it grows
        try:
            texts = metadata.requires(name) or []
        except metadata.PackageNotFoundError:
            continue
        for text in texts:
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                continue
            if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
                continue
            needed = packages.canonical(requirement.name)
            if requirement.specifier and needed not in names:
                reason = f"{root} needs {needed}{requirement.specifier}"
                bounds.setdefault(needed, []).append(Bound(str(requirement.specifier), reason))
            if needed not in seen:
                seen.add(needed)
                pending.append((needed, root))
    return bounds
