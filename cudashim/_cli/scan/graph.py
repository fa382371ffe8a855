"""Which parts of a program lead to which, and so how surely a failure in each would stop it."""

from __future__ import annotations

import collections
from collections.abc import Iterable

from .guards import ERRORS, Context, Error, Risk, fate

Node = tuple[str, str]  # a file, and a scope in it
_Risks = tuple[Risk, ...]  # one for each of ERRORS, were it raised there
_NONE = (Risk.UNREACHED,) * len(ERRORS)
_INDEX = {error: index for index, error in enumerate(ERRORS)}


def _through(outside: _Risks, context: Context) -> _Risks:
    """The risks at a line, from those of its scope and from the branches and handlers around it."""
    if not context.tries:
        return tuple([risk if risk < context.risk else context.risk for risk in outside])
    fates = (fate(error, context.tries) for error in ERRORS)
    return tuple(min(risk, context.risk, outside[_INDEX[error]]) for risk, error in fates)


class Graph:
    def __init__(self) -> None:
        self.edges: dict[Node, set[tuple[Node, Context]]] = collections.defaultdict(set)
        self.entered: set[Node] = set()
        self._risks: dict[Node, _Risks] = {}

    def link(self, file: str, context: Context, target: Node) -> None:
        if target != (file, context.scope):
            self.edges[file, context.scope].add((target, context))
            self.entered.add(target)

    def spread(self, starts: Iterable[Node]) -> None:
        """A node's risks only ever rise, and by few steps, so this takes linear time."""
        pending = collections.deque(starts)
        self._risks.update(dict.fromkeys(pending, (Risk.CERTAIN,) * len(ERRORS)))
        while pending:
            node = pending.popleft()
            for target, context in self.edges.get(node, ()):
                before = self._risks.get(target, _NONE)
                after = tuple(map(max, before, _through(self._risks[node], context)))
                if after != before:
                    self._risks[target] = after
                    pending.append(target)

    def risk(self, file: str, context: Context, errors: tuple[Error, ...] = (SystemExit,)) -> Risk:
        """With no errors given, how surely the place is reached at all."""
        risks = _through(self._risks.get((file, context.scope), _NONE), context)
        return min(risks[_INDEX[error]] for error in errors)

    def within(self, starts: Iterable[Node], scopes: tuple[str, ...]) -> set[Node]:
        """What is reached without entering any other scope than these."""
        seen = set(starts)
        pending = list(seen)
        while pending:
            for target, _ in self.edges.get(pending.pop(), ()):
                if target[1] in scopes and target not in seen:
                    seen.add(target)
                    pending.append(target)
        return seen
