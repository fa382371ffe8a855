"""What the next run of pip should change when a requirement installs but does not import."""

from __future__ import annotations

from ..._catalog import distributions
from .importer import TORCH_WITH_NUMPY
from .imports import Failure
from .outcome import Bound, Lessons, Outcome

WITH_PKG_RESOURCES = "<82"  # the releases of setuptools that have it
# Another release will not bring a library of the system's, nor one of NVIDIA's.
_HOPELESS = ("cannot open shared object file: No such", "Library not loaded", "DLL load failed")


def bring_back_pkg_resources(lessons: Lessons, user: str) -> None:
    reason = f"{user} imports pkg_resources, which setuptools 82 has dropped"
    lessons.limits.setdefault("setuptools", Bound(WITH_PKG_RESOURCES, reason))


def summary(failure: Failure) -> str:
    return failure.error.partition("\n")[0][:160]


def mend(outcome: Outcome, failure: Failure) -> str | None:
    """Add a lesson, if one may help. Returns the package that it moves to another release.

    Of two packages that disagree the older moves on, unless it is a pin and the other is free.
    """
    lessons, picks = outcome.lessons, outcome.picks
    is_hopeless = failure.error.startswith("ImportError") and any(
        words in failure.error for words in _HOPELESS
    )
    if outcome.hashed or is_hopeless or failure.missing == "triton":
        return None
    if failure.missing == "pkg_resources":
        bring_back_pkg_resources(lessons, failure.user or failure.name)
        return None
    user, provider = failure.user or failure.name, failure.provider or ""
    if failure.name == TORCH_WITH_NUMPY:
        user, provider = "torch", "numpy"
        if "numpy" in picks and not picks["numpy"].version.startswith("1."):
            lessons.limits["numpy"] = Bound("<2", "this torch does not work with NumPy 2")
            return None
    culprit = user if user in picks else provider if provider in picks else failure.name
    if culprit == user and provider in picks and _is_older(outcome, provider, user):
        is_free = picks[user].how == "newest" or _is_of_its_day(outcome, user)
        if picks[provider].how in ("pinned", "moved") and is_free and user not in lessons.peers:
            if outcome.as_of == "now" or user in distributions.NEVER_DATED:
                return None
            lessons.peers[user] = provider
            return user
        culprit = (
            provider if picks[user].how != "pinned" or picks[provider].how != "pinned" else user
        )
    pick = picks.get(culprit)
    if pick is None or pick.how == "newest":
        return None
    problem = "does not import here" if culprit == user else f"does not work with {user}"
    lessons.floors[culprit] = Bound(pick.version, f"{pick.version} {problem} ({summary(failure)})")
    return culprit


def _is_older(outcome: Outcome, first: str, second: str) -> bool:
    """Without upload times, only what pip took as the newest is known to be the younger."""
    one, other = outcome.picks[first], outcome.picks[second]
    if one.uploaded and other.uploaded:
        return one.uploaded < other.uploaded
    return other.how == "newest" and one.how != "newest"


def _is_of_its_day(outcome: Outcome, name: str) -> bool:
    """Whether a date chose it, and it was not forced later, so that earlier ones may install."""
    pick = outcome.picks[name]
    is_on_time = bool(pick.uploaded and outcome.day and pick.uploaded <= outcome.day)
    return pick.how == "dated" and is_on_time and name not in outcome.lessons.floors


def take_back(lessons: Lessons, names: set[str]) -> None:
    """Return to the first choices, where the others were no better."""
    for name in names:
        lessons.floors[name] = None
        lessons.peers.pop(name, None)


def advice_for(failure: Failure) -> str:
    if failure.missing == "triton":
        return "Install triton too"
    if failure.missing == "pkg_resources":
        return f"Install 'setuptools{WITH_PKG_RESOURCES}'"
    if twin := distributions.cpu_twin(failure.name):
        return f"Install {twin} in its place, which has the same import"
    if distributions.goes_with_torch(failure.name):
        return "Install it from where torch came from"
    return "Install what the error names, or ask for another release"
