"""The small real distribution that stands for a stand-in.

It holds metadata and a marker that opts in, but no module. Without the shim the package is
therefore absent, and a library that merely looks for it is not led into an import that fails.
"""

from __future__ import annotations

import base64
import hashlib
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from ..._catalog.packages import StandIn
from ..._provided import _choice, _metadata


def _near(bound: Version) -> Iterator[Version]:
    """A bound, and the releases on either side of it."""
    yield bound
    *leading, last = (*bound.release, 0, 0)[: max(3, len(bound.release))]
    yield Version(".".join(map(str, (*leading, last + 1))))
    while last == 0 and leading:
        last = leading.pop()
    if last:
        yield Version(".".join(map(str, (*leading, last - 1, 0)[: max(3, len(leading) + 1)])))


def version_for(specifier: str, preferred: str) -> str | None:
    """The version to claim: the preferred one if it is allowed, else one that the bounds name."""
    allowed = SpecifierSet(specifier, prereleases=True)
    if preferred in allowed:
        return preferred
    candidates: list[Version] = []
    for clause in allowed:
        try:
            candidates += _near(Version(clause.version.removesuffix(".*")))
        except InvalidVersion:
            continue
    fitting = [version for version in candidates if version in allowed]
    if not fitting:
        return None
    # The nearest to the release that the stand-in follows.
    return str(min(fitting) if min(fitting) > Version(preferred) else max(fitting))


def write(
    folder: Path, name: str, stand_in: StandIn, version: str, requires: Iterable[str] = ()
) -> Path:
    stem = f"{name.replace('-', '_')}-{version}"
    described = _metadata.files_for(name, stand_in, version)
    described["METADATA"] += "".join(f"Requires-Dist: {needed}\n" for needed in requires)
    described["WHEEL"] = (
        "Wheel-Version: 1.0\nGenerator: cudashim\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    files = {f"{stem}.dist-info/{file}": text for file, text in described.items()}
    files[f"{_choice.MARKERS}/{name}"] = f"{stand_in.name}=={version}\n"
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(map(_record_line, files.items())) + f"{record},,\n"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(zipfile.ZipInfo(file), text)  # undated, so that its hash is stable
    return path


def _record_line(file: tuple[str, str]) -> str:
    content = file[1].encode()
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{file[0]},sha256={digest},{len(content)}\n"
