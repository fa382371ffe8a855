"""Write down what the resolver settled on: the changes for the user, and the picks for later."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..._catalog import distributions
from .. import releases
from .index import Index
from .outcome import Outcome, Pick
from .rewriting import Made


def tell_of_changes(outcome: Outcome, made: Iterable[Made], winners: list[Any]) -> None:
    """Only those that count: the resolver also looks at releases that it then passes over."""
    versions = {winner.project_name: winner.version for winner in winners}
    for what, change, parent, moved in made:
        if (parent and parent not in winners) or (moved and moved not in versions):
            continue
        if change.missing and what not in outcome.missing:
            outcome.missing.append(what)
        origin = f" (for {parent.project_name} {parent.version})" if parent else ""
        reason = f"moved to {versions[moved]}, since {change.reason}" if moved else change.reason
        outcome.changes.append(f"{what}{origin}: {reason}")


def tell_of_devices(outcome: Outcome, index: Index, names: Iterable[str]) -> None:
    for name in sorted(names):
        if tag := index.set_aside.get(name):
            outcome.changes.append(
                f"{name}: its {tag} builds were set aside, being for another torch"
            )
        if twin := distributions.cpu_twin(name):
            outcome.changes.append(f"{name}: it will run on the CPU, like the smaller {twin}")
        if name == "sageattention" and name not in index.rules.stand_ins:
            outcome.changes.append(f"{name}: it needs Triton, so run with --provide triton")


def record_picks(outcome: Outcome, index: Index, winners: list[Any], new: dict[str, Any]) -> None:
    """`new` has pip's requirement for each package that it will install."""
    chooser, earlier = index.chooser, outcome.picks
    outcome.picks = {}
    for winner in winners:
        name, version = winner.project_name, releases.parse_version(winner.version)
        is_from_url = name in new and new[name].original_link
        if chooser is None or version is None or is_from_url or not index.is_ordinary(name):
            continue
        if name in new or name in chooser.moves:
            outcome.picks[name] = chooser.pick(name, version, name in index.ordered)
        elif name in earlier:
            outcome.picks[name] = earlier[name]
        elif chooser.is_pinned(name):
            outcome.picks[name] = Pick(str(version), None, "pinned")


def tell_of_the_day(outcome: Outcome, index: Index, without_history: str | None) -> None:
    """Nothing is said where every release was pinned, or installed already."""
    ways = {pick.how for pick in outcome.picks.values()}
    if without_history and "newest" in ways:
        outcome.changes.append(
            f"{without_history} has no git history, so unpinned requirements are the newest, as "
            "with pip. For those of an earlier day, pass --as-of YYYY-MM-DD"
        )
    if outcome.day and outcome.as_of is None and "dated" in ways:
        outcome.changes.append(
            f"the last commit is from {outcome.day}, so unpinned requirements are of that day. "
            "For the newest, pass --as-of now"
        )
    if index.chooser and (untimed := index.chooser.without_times & outcome.picks.keys()):
        names = ", ".join(sorted(untimed))
        outcome.notes.append(f"{names}: the newest, since the index gives no upload times")
