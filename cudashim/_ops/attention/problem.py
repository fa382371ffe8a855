"""What is to be computed, apart from the tensors: who sees whom, and where sequences lie."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common import is_capturing, refuse

MAX_SCORES = 1 << 22  # how many scores a route may hold at once, short of its smallest tile


class Rule(NamedTuple):
    scale: float
    left: int | None = None  # how many keys a query sees before its own; None: all
    right: int | None = None  # and after it; 0 is causal
    top_left: bool = False  # the first query sits on the first key, not the last on the last
    dropout: float = 0.0
    softcap: float = 0.0
    deterministic: bool = False  # the gradients must be the same from run to run
    slopes: Tensor | None = None  # ALiBi's: (1 or sequences, heads)
    bias: Tensor | None = None  # (batch, 1 or heads, queries, keys), added to the scaled scores

    def has_usual_scale(self, dim: int) -> bool:
        return abs(self.scale * self.scale * dim - 1) < 1e-9

    def shift(self, queries: int, keys: int) -> int:
        return 0 if self.top_left else keys - queries

    def band(self, queries: int, keys: int) -> Band:
        shift = self.shift(queries, keys)
        lowest = -queries if self.left is None else shift - self.left
        highest = keys if self.right is None else shift + self.right
        return Band(queries, keys, lowest, highest)

    def loosened(self, queries: int, keys: int) -> Rule:
        """Without the limits that hide nothing at these lengths."""
        rule, band = self, self.band(queries, keys)
        if self.left is not None and band.lowest <= 1 - queries:
            rule = rule._replace(left=None)
        if self.right is not None and band.highest >= keys - 1:
            rule = rule._replace(right=None)
        return rule

    def for_sequences(self, sequences: slice) -> Rule:
        if self.slopes is None or len(self.slopes) == 1:
            return self
        return self._replace(slopes=self.slopes[sequences])


class Band(NamedTuple):
    """Query i sees key j where lowest <= j - i <= highest."""

    queries: int
    keys: int
    lowest: int
    highest: int

    def rows(self) -> slice:
        """The queries that see a key."""
        first = min(max(0, -self.highest), self.queries)
        last = min(self.queries, self.keys - self.lowest) if self.keys else 0
        return slice(first, max(first, last))

    def columns(self, rows: slice) -> slice:
        """The keys that these queries see."""
        return slice(max(0, rows.start + self.lowest), min(self.keys, rows.stop + self.highest))

    def tiles(self, height: int) -> list[tuple[slice, slice]]:
        seeing = self.rows()
        tops = range(seeing.start, seeing.stop, height)
        strips = [slice(top, min(top + height, seeing.stop)) for top in tops]
        return [(rows, self.columns(rows)) for rows in strips]

    def hidden(self, rows: slice, columns: slice, device: torch.device) -> Tensor | None:
        """A tile's mask, True where a key is out of sight. None if all are in sight."""
        cuts_left = columns.start - (rows.stop - 1) < self.lowest
        cuts_right = (columns.stop - 1) - rows.start > self.highest
        if not cuts_left and not cuts_right:
            return None
        i = torch.arange(rows.start, rows.stop, device=device, dtype=torch.int32)[:, None]
        j = torch.arange(columns.start, columns.stop, device=device, dtype=torch.int32)
        if not cuts_left:
            return j > i + self.highest
        return (j < i + self.lowest) | (j > i + self.highest)


class Run(NamedTuple):
    """Neighbouring sequences of one shape, which can be viewed as a batch."""

    first: int
    size: int
    q_start: int
    queries: int
    k_start: int
    keys: int

    @property
    def sequences(self) -> slice:
        return slice(self.first, self.first + self.size)

    def of_queries(self, packed: Tensor) -> Tensor:
        span = packed.narrow(1, self.q_start, self.size * self.queries)
        return span.view(self.size, self.queries, *packed.shape[2:])

    def of_keys(self, packed: Tensor) -> Tensor:
        span = packed.narrow(1, self.k_start, self.size * self.keys)
        return span.view(self.size, self.keys, *packed.shape[2:])


class Packing(NamedTuple):
    """Sequences laid end to end in a batch of one. Each field is a list or a tensor of integers."""

    q_starts: Any  # one more than there are sequences
    k_starts: Any
    k_lengths: Any = None  # only where a sequence's keys stop short of the next one's

    def runs(self, queries: int, keys: int) -> list[Run]:
        q_starts = _on_host(self.q_starts)
        k_starts = q_starts if self.k_starts is self.q_starts else _on_host(self.k_starts)
        k_lengths = _lengths(k_starts) if self.k_lengths is None else _on_host(self.k_lengths)
        runs: list[Run] = []
        sequences = zip(q_starts, _lengths(q_starts), k_starts, k_lengths, strict=False)
        for index, (q_start, n_q, k_start, n_k) in enumerate(sequences):
            outside = q_start + n_q > queries or k_start + n_k > keys
            if outside or min(q_start, n_q, k_start, n_k) < 0:
                raise RuntimeError(
                    f"sequence {index} has queries {q_start}:{q_start + n_q} and keys "
                    f"{k_start}:{k_start + n_k}, but there are {queries} queries and {keys} keys. "
                    "Cumulative lengths must not fall, nor pass the number of tokens."
                )
            last = runs[-1] if runs else None
            same_shape = last is not None and (last.queries, last.keys) == (n_q, n_k)
            if last and same_shape and last.k_start + last.size * n_k == k_start:
                runs[-1] = last._replace(size=last.size + 1)
            else:
                runs.append(Run(index, 1, q_start, n_q, k_start, n_k))
        return runs

    def is_on_device(self) -> bool:
        return all(each is None or (isinstance(each, Tensor) and not each.is_cpu) for each in self)

    def seen(self, rule: Rule, queries: int, keys: int) -> Tensor:
        """Who sees whom, as (queries, keys), worked out on the device from the tensors."""
        q_starts, k_starts = self.q_starts, self.k_starts
        rows = torch.arange(queries, device=q_starts.device, dtype=q_starts.dtype)
        owners = torch.searchsorted(q_starts[1:-1].contiguous(), rows, right=True)
        lengths = (k_starts.diff() if self.k_lengths is None else self.k_lengths)[owners]
        columns = torch.arange(keys, device=rows.device, dtype=rows.dtype) - k_starts[owners, None]
        seen = (columns >= 0) & (columns < lengths[:, None])
        seen &= ((rows >= q_starts[0]) & (rows < q_starts[-1]))[:, None]
        own = rows - q_starts[owners] if rule.top_left else rows - q_starts[owners + 1] + lengths
        if rule.left is not None:
            seen &= columns >= own[:, None] - rule.left
        if rule.right is not None:
            seen &= columns <= own[:, None] + rule.right
        return seen


def _lengths(starts: list[int]) -> list[int]:
    return [end - start for start, end in itertools.pairwise(starts)]


def _on_host(values: Any) -> list[int]:
    return read(values, "sequence lengths") if isinstance(values, Tensor) else values


def read(tensor: Tensor, what: str) -> list[int]:
    """A graph would replay what it read at capture, whatever the tensor holds by then."""
    if is_capturing():
        refuse(
            "attention in a CUDA graph",
            f"it must read {what} on the host, which a graph cannot replay",
            "Run this part of the program outside the graph.",
        )
    return tensor.tolist()


Runs = list[Run] | None  # None: an ordinary batch


class Route(NamedTuple):
    """Somebody else's kernel. Every query that it is given sees at least one key."""

    name: str
    accepts: Callable[[Tensor, Tensor, Tensor, Rule, Runs], bool]
    compute: Callable[[Tensor, Tensor, Tensor, Rule, Runs], Tensor]
    is_capturable: bool = True  # in a graph
