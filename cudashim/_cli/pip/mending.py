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


def _summary(failure: Failure) -> str:
    return failure.error.partition("\n")[0][:160]


def mend(outcome: Outcome, failure: Failure) -> str | None:
    """Add a lesson, if one may help. Returns the package that it moves to another release."""
    lessons, picks = outcome.lessons, outcome.picks
    is_hopeless = failure.error.startswith("ImportError") and any(
        words in failure.error for words in _HOPELESS
    )
    if outcome.hashed or is_hopeless:
        return None
    user, provider = failure.user or failure.name, failure.provider or ""
    if failure.missing == "pkg_resources":
        bring_back_pkg_resources(lessons, user)
        return None
    if failure.missing == "triton":  # on NVIDIA it comes with torch, so few packages declare it
        lessons.limits.setdefault("triton", Bound("", f"{user} imports it"))
        return None
    if failure.name == TORCH_WITH_NUMPY:
        user, provider = "torch", "numpy"
        if "numpy" in picks and not picks["numpy"].version.startswith("1."):
            lessons.limits["numpy"] = Bound("<2", "this torch does not work with NumPy 2")
            return None
    for free, pinned in ((user, provider), (provider, user)):
        if _can_take_the_day_of(outcome, free, pinned):
            lessons.peers[free] = pinned
            return free
    for name in _suspects(outcome, user, provider, failure.name):
        floor = lessons.floors.get(name)
        is_exhausted = name in picks and floor and floor.value == picks[name].version
        if name in picks and picks[name].how != "newest" and not is_exhausted:
            version = picks[name].version
            problem = f"does not work with {user}" if name == provider else "does not import here"
            lessons.floors[name] = Bound(version, f"{version} {problem} ({_summary(failure)})")
            return name
    return None


def _can_take_the_day_of(outcome: Outcome, free: str, pinned: str) -> bool:
    """Whether an unpinned package is newer than a pinned one, and can go back to meet it."""
    picks = outcome.picks
    if free not in picks or pinned not in picks or picks[pinned].how not in ("pinned", "moved"):
        return False
    if outcome.as_of == "now" or free in distributions.NEVER_DATED or free in outcome.lessons.peers:
        return False
    can_go_back = picks[free].how == "newest" or _is_of_its_day(outcome, free)
    return can_go_back and _is_older(outcome, pinned, free)


def _suspects(outcome: Outcome, user: str, provider: str, requirement: str) -> list[str]:
    """Which package to move to a later release: of two that disagree, the older."""
    picks = outcome.picks
    if user not in picks:  # one of today's, such as torchvision, or else the checkout itself
        return [provider, requirement] if distributions.goes_with_torch(user) else [requirement]
    is_provider_behind = provider in picks and _is_older(outcome, provider, user)
    return [provider, user] if is_provider_behind else [user]


def _is_older(outcome: Outcome, first: str, second: str) -> bool:
    """Where a time is unknown, only what pip took as the newest is known to be the younger."""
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


def last_word_on(failure: Failure) -> str:
    error = _summary(failure)
    if failure.name == TORCH_WITH_NUMPY:
        return f"numpy does not work beside this torch ({error}). Ask for another release."
    return f"{failure.name} is installed, but does not import ({error}). {_advice_for(failure)}."


def _advice_for(failure: Failure) -> str:
    if failure.missing == "triton":
        return "Install your vendor's Triton, if it has one"
    if failure.missing == "pkg_resources":
        return f"Install 'setuptools{WITH_PKG_RESOURCES}'"
    if twin := distributions.cpu_twin(failure.name):
        return f"Install {twin} in its place, which has the same import"
    if distributions.goes_with_torch(failure.name):
        return "Install it from where torch came from"
    return "Install what the error names, or ask for another release"
