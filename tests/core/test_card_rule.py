"""The rule, over allocations, values and backends: work runs on the card that the value names, or
using it is an error that gives the value to set.

Only the vendor's runtime is modelled: which cards it numbers, given its variable.
"""

import itertools
import os
import re
import warnings
from unittest import mock

import pytest

from cudashim._backends import discovery
from cudashim._backends.visibility import selection, uuids
from cudashim._core import ledger

NAME, CARDS = "CUDA_VISIBLE_DEVICES", 4
BACKENDS = ["npu", "xpu", "mlu", "musa", "hpu", "sim", "mps"]
LISTS = [each for n in (1, 2, 3) for each in itertools.permutations(range(CARDS + 1), n)]
ALLOCATIONS = [None, (1,), (1, 2), (2, 3), (0, 2, 3)]


def spelt(ids):
    return ",".join(map(str, ids))


def numbered_by_the_runtime(name, rule):
    value = os.environ.get(rule.variable) if rule else None
    if value is None:
        return list(range(CARDS))
    listed = [int(entry) for entry in value.split(",") if entry]
    if name == "xpu":
        return sorted(card for card in listed if card < CARDS)
    present = list(itertools.takewhile(lambda card: card < CARDS, listed))
    return [] if name == "npu" and listed != sorted(listed) else present


def outcome(name, allocation, scheduler_sets_both, value):
    """The card of each device that can be used, and the error of the first that cannot."""
    kind = discovery.known[name]
    variables = {kind.visibility.variable: spelt(allocation)} if allocation else {}
    if scheduler_sets_both:
        variables[NAME] = spelt(allocation)
    start = ledger.mark()
    with mock.patch.dict(os.environ, variables), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            selection.follow([kind])
            os.environ[NAME] = value
            backend, numbered = kind(), numbered_by_the_runtime(name, kind.visibility)
            backend.real_count, backend.driver_count = lambda: len(numbered), None
            for index in range(backend.count_without_starting()):
                try:
                    backend.check_index(index)
                except RuntimeError as error:
                    return numbered[:index], str(error)
            return numbered[: backend.device_count()], None
        finally:
            ledger.undo(start)


@pytest.mark.parametrize("name", BACKENDS)
def test_the_named_card_or_an_error_with_a_value_that_works(name):
    has_variable = discovery.known[name].visibility is not None
    for allocation, both in itertools.product(ALLOCATIONS if has_variable else [None], (0, 1)):
        cards, both, meanings = allocation or range(CARDS), allocation and both, []
        for positions in LISTS:
            named = [cards[n] for n in itertools.takewhile(len(cards).__gt__, positions)]
            used, error = outcome(name, allocation, both, spelt(positions))
            assert used == (named[: len(used)] if error else named), (allocation, positions)
            if error:
                advised = re.search(rf"Set {NAME}=([\d,]*\d)", error)[1]
                assert outcome(name, allocation, both, advised)[1] is None or CARDS in positions
            meanings += used * (len(positions) == 1)
        assert len(set(meanings)) == len(meanings) > 0  # no two values mean one card


@pytest.mark.parametrize("name", BACKENDS[:-1])
def test_a_uuid_names_the_same_card_in_any_allocation(name):
    for allocation in ALLOCATIONS:
        for card in allocation or range(CARDS):
            value = f"GPU-{uuids.made_up(name, str(card))}"
            assert outcome(name, allocation, False, value) == ([card], None)
            assert outcome(name, allocation, False, value[:14]) == ([card], None)
