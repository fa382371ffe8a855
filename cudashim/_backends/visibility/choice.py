"""The rule: which cards a value of CUDA_VISIBLE_DEVICES names, and which of them can be reached.

Each entry is a position among the job's cards, or a UUID. `cuda:N` is the card that entry N names,
or else using it is an error that gives the value to set. It is never another card.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from . import cuda_variable, uuids

_NAME = cuda_variable.NAME


class Choice(NamedTuple):
    """What a value comes to."""

    cards: list[str]  # by the vendor's ids: those of cuda:0, cuda:1 and so on that can be reached
    refused: int = 0  # how many more the value names
    refusal: str = ""  # why those cannot be used, and what to set

    def limited_to(self, count: int, refusal: str) -> Choice:
        if count >= len(self.cards):
            return self
        return Choice(self.cards[:count], self.refused + len(self.cards) - count, refusal)


def first_positions(count: int) -> str:
    return ",".join(map(str, range(count)))


def named(value: str, backend: str, allocation: list[str] | None) -> Choice:
    """The cards that a value names. `allocation` has the job's, unless it has the machine's."""
    entries, cards = cuda_variable.parse(value), list[str]()
    for entry in entries:
        is_uuid = cuda_variable.is_uuid(entry)
        position = uuids.position_of(entry, backend, allocation) if is_uuid else int(entry)
        if position is None:
            refusal = (
                f"{entry} in {_NAME} is the UUID of no {backend} card that this job has. "
                f"List the cards by position, as in {_NAME}={first_positions(len(entries))}."
            )
            return Choice([], len(entries), refusal)
        if allocation is not None and position >= len(allocation):
            break  # as on CUDA, the list ends at its first invalid entry
        cards.append(str(position) if allocation is None else allocation[position])
    if len(set(cards)) < len(cards):
        return Choice([])  # as on CUDA
    if allocation and len(cards) < len(entries) and (not cards or entries == allocation):
        # The card may well exist, and so a program that is told of no GPU would be misled.
        refusal = (
            f"{_NAME}={value} counts among the cards that this job was allotted, which are "
            f"{','.join(allocation)}. Set {_NAME}={first_positions(len(allocation))} for all of "
            "them, or some of those positions."
        )
        return Choice([], len(entries), refusal)
    return Choice(cards)


def ascending(cards: list[str]) -> list[str]:
    return sorted(cards, key=lambda card: [part.zfill(9) for part in card.split(".")])


def without_reordering(choice: Choice, variable: str, allocation: list[str] | None) -> Choice:
    """For a vendor that numbers the visible cards in the machine's order, whatever the list's."""
    pairs = map(list, itertools.pairwise(choice.cards))
    in_order = len(list(itertools.takewhile(lambda pair: ascending(pair) == pair, pairs))) + 1
    ordered = ascending(choice.cards)
    positions = ordered if allocation is None else [str(allocation.index(c)) for c in ordered]
    refusal = f"{variable} cannot reorder cards. Set {_NAME}={','.join(positions)}."
    return choice.limited_to(in_order, refusal)


def among(choice: Choice, numbered: list[str], refusal: str) -> Choice:
    """For a runtime that has numbered these cards already: all that is left is to hide the last."""
    agreeing = itertools.takewhile(
        lambda pair: pair[0] == pair[1], zip(choice.cards, numbered, strict=False)
    )
    return choice.limited_to(len(list(agreeing)), refusal)
