"""What pip prints, with credentials masked, and the last line of an install that failed."""

from __future__ import annotations

import json
import re
from typing import Any

from packaging.specifiers import SpecifierSet

from ..._catalog import packages
from ..._core.output import without_credentials
from .. import releases, requirements
from .index import Index
from .private import pip, wrap


def mask_credentials() -> None:
    """pip masks most of its own lines, but not a token in a query, nor a package's metadata."""
    formatter = pip("utils.logging:IndentingFormatter")
    wrap(formatter, "format", lambda format_, *args: without_credentials(format_(*args)))
    report = pip("models.installation_report:InstallationReport")
    wrap(report, "to_dict", lambda make, self: _masked(make(self)))
    wrap(pip("exceptions:DiagnosticPipError"), "__init__", _diagnostic)


def _masked(report: dict[str, Any]) -> Any:
    return json.loads(without_credentials(json.dumps(report)))


def _diagnostic(initialize: Any, error: Exception, **parts: Any) -> None:
    """These errors are drawn without the formatter."""
    for name, part in parts.items():
        if part is not None and (masked := without_credentials(str(part))) != str(part):
            parts[name] = type(part)(masked)
    initialize(error, **parts)


def place_of(requirement: Any) -> tuple[str, int] | None:
    """The file and the line that one of pip's requirements stands on."""
    origin = requirement.comes_from
    match = re.fullmatch(r"-[rc] (.+) \(line (\d+)\)", origin) if isinstance(origin, str) else None
    return (match[1], int(match[2])) if match else None


def described(requirement: Any) -> str:
    what = str(requirement.req or requirement.link.url).partition(";")[0]
    if place := place_of(requirement):
        return f"{what} ({place[0]}, line {place[1]})"
    parent = getattr(requirement.comes_from, "name", None)
    return f"{what} (for {parent})" if parent else what


def for_failed_build(requirement: Any) -> str:
    step = "Install what its output above asks for, or ask for another release."
    return f"{described(requirement)} did not build. {step}"


def for_failed_fetch(requirement: Any, error: Exception) -> str:
    what = described(requirement)
    if isinstance(error, pip("exceptions:HashError")):
        problem = "has no hash, or one that its file does not match"
        return f"{what} {problem}. Check where the file comes from, then correct the line."
    return f"{what} could not be fetched or read. Check its address, and pip's message above."


def for_error(error: Exception, index: Index) -> str:
    causes = getattr(error.__cause__, "causes", ())
    wanted = [cause.requirement.get_candidate_lookup()[1] for cause in causes]
    names = list(
        dict.fromkeys(
            described(each) if each else f"{cause.requirement}{_for(cause.parent)}"
            for each, cause in zip(wanted, causes, strict=True)
        )
    )
    if len(names) > 1:
        return f"cannot install {' and '.join(names)} together. Loosen or remove one of them."
    if names:
        return f"cannot install {names[0]}: {_why_not(wanted[0], index)}"
    if errors := getattr(error, "errors", None):  # of hashes
        return for_failed_fetch(errors[0].req, errors[0])
    first_line = str(error).strip().partition("\n")[0].rstrip(".:")
    if not isinstance(error, pip("exceptions:PipError")):
        return f"the installer itself failed ({first_line}). Please report the traceback above."
    return f"nothing was installed: {first_line}. Correct that, and run this again."


def _for(parent: Any) -> str:
    return f" (for {parent.project_name} {parent.version})" if parent else ""


def _why_not(requirement: Any, index: Index) -> str:
    if requirement is None:
        return "pip's message above says why. Ask for another release."
    name = packages.canonical(requirement.name)
    if tag := index.set_aside.get(name):
        return (
            f"the sources that pip was given have only its {tag} build, which is for another "
            f"torch. Install {name} from where torch came from, then run this again."
        )
    listed = index.releases(name)
    if index.unreachable:
        return "a source did not answer. Check the network, and the index's address and login."
    if not listed:
        return "no source that pip was given has it. Check its name, or name its index."
    specifier: SpecifierSet = requirements.specifier_set(str(requirement.specifier))
    allowed = releases.matching(specifier, listed)
    if not allowed:
        newest = listed[-1].version
        return f"no source has such a release, and the newest is {newest}. Change the version."
    if obstacle := index.chooser and index.chooser.obstacle(name, allowed[-1]):
        return f"{obstacle}, and no other release will do. Remove it, or use another Python."
    if not releases.can_be_installed(specifier, listed):
        return f"it {allowed[-1].obstacle}. Ask for another release."
    return "a constraint or an option rules out its releases. See pip's message above."
