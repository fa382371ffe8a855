"""Keep the timing that kernels count on without saying so.

Here a thread runs on until it has to wait, which no GPU does. Published kernels lean on two things
that a GPU gives them: a warp's lanes move as one, and every thread has read shared memory soon
after a barrier, well before a fast thread comes round to write it again.
"""

from __future__ import annotations

from collections.abc import Iterator

from .tokens import Declaration, Source, is_name

_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", "|=", "&=", "^=")


def rewrite(source: Source, declaration: Declaration) -> set[int]:
    """Returns the places at which a thread may now wait."""
    words, span = source.words, range(declaration.start, declaration.end)
    if {"__global__", "__device__"}.isdisjoint(words[span.start : span.stop]):
        return set()
    barriers = [at for at in span if words[at].startswith("__sync") or words[at] == "sync"]
    in_step = set(_volatile_subscripts(source, span))
    late_writes: set[int] = set()
    for uses in _shared_uses(source, declaration, bool(barriers)):
        if barriers:
            late_writes.update(_overwriting(source, declaration, uses, barriers))
            uses = _combining_neighbours(source, uses)
        in_step.update(at + 1 for at in uses if words[at + 1] == "[")
    for at in in_step:
        source.append(at, f"::cudashim::in_step({source.statement_start(at)}, (")
        source.prepend(source.partner[at], "))")
    for at in late_writes - {bracket - 1 for bracket in in_step}:
        source.output[at] = f"(::cudashim::let_others_catch_up(), {words[at]})"
    return in_step | late_writes


def _declared_with(source: Source, qualifier: int) -> tuple[list[str], int]:
    """The names that a declaration gives a qualifier to, and where it ends."""
    words, names, expecting = source.words, [], True
    end = source.next_of(qualifier, ";", ")", "{")
    for at in source.same_level(qualifier, end):
        if expecting and is_name(words[at]) and words[at + 1] in ("[", "=", ",", ";", ")"):
            names.append(words[at])
            expecting = False
        expecting |= words[at] == "," and words[end] == ";"
    return names, end


def _uses(source: Source, name: str, start: int, end: int) -> list[int]:
    """Less members and declarations of the same name."""
    words = source.words
    return [
        at
        for at in range(start, end)
        if words[at] == name
        and not is_name(words[at - 1])
        and words[at - 1] not in (".", "->", "::")
        and not (words[at - 1] in ("*", "&") and words[at + 1] == "=")
    ]


def _volatile_subscripts(source: Source, span: range) -> Iterator[int]:
    for qualifier in (at for at in span if source.words[at] == "volatile"):
        names, end = _declared_with(source, qualifier)
        for name in names:
            uses = _uses(source, name, end, span.stop)
            yield from (at + 1 for at in uses if source.words[at + 1] == "[")
        if source.words[end] == ")" and not names:  # ((volatile T*)pointer)[index]
            closer = source.next_of(end + 1, ")", ";")
            if source.reads(closer, ") ["):
                yield closer + 1


def _shared_uses(
    source: Source, declaration: Declaration, has_barrier: bool
) -> Iterator[list[int]]:
    """For each variable that is in shared memory or points there, where it is used."""
    words, (start, body, end) = source.words, declaration
    known: dict[str, int] = {}  # a name: where its declaration ends
    for at in range(start, end):
        if words[at] == "__shared__":
            names, stop = _declared_with(source, at)
            known.update(dict.fromkeys(names, stop))
        elif words[at] in ("*", "auto") and is_name(words[at + 1]):
            if at < body and has_barrier and "__global__" not in words[start:body]:
                known[words[at + 1]] = body  # a helper with a barrier is handed shared memory
            elif words[at + 2] == "=":
                stop = source.next_of(at, ",", ";")
                if not known.keys().isdisjoint(words[at + 2 : stop]):
                    known[words[at + 1]] = stop
    for name, stop in known.items():
        yield _uses(source, name, stop, end)


def _element(source: Source, use: int) -> list[str]:
    """The name with its subscripts."""
    after = next(at for at in source.same_level(use + 1) if source.words[at] != "[")
    return source.words[use:after]


def _is_written(source: Source, use: int) -> bool:
    return source.words[use + len(_element(source, use))] in _ASSIGNMENTS


def _combining_neighbours(source: Source, uses: list[int]) -> list[int]:
    """The uses in statements such as `s[i] += s[i + 16]`."""
    found = []
    for write in (use for use in uses if _is_written(source, use)):
        end = source.next_of(write, ";")
        reads = [use for use in uses if write < use < end]
        if any(_element(source, read) != _element(source, write) for read in reads):
            found += [write, *reads]
    return found


def _overwriting(
    source: Source, declaration: Declaration, uses: list[int], barriers: list[int]
) -> Iterator[int]:
    """The writes that can follow a read of another thread's element with no barrier between."""
    words = source.words
    reads = [use for use in uses if not _is_written(source, use)]
    repeated = [
        (at, source.partner[at])
        for at in range(declaration.body, declaration.end)
        if words[at] == "{" and _may_repeat(source, declaration, at)
    ]

    def since_barrier(end: int) -> range:
        return range(max((at for at in barriers if at < end), default=declaration.start), end)

    for write in set(uses) - set(reads):
        before = since_barrier(write)
        tails = [since_barrier(end) for start, end in repeated if start in before and write < end]
        element = _element(source, write)
        for read in reads:
            is_own_element = len(element) > 1 and _element(source, read) == element
            if not is_own_element and any(read in stretch for stretch in (before, *tails)):
                yield write


def _may_repeat(source: Source, declaration: Declaration, brace: int) -> bool:
    """Whether a brace opens a loop, or a function that a kernel may call again."""
    words = source.words
    if words[brace - 1] != ")":
        return words[brace - 1] in ("do", "const")
    if brace == declaration.body:
        return "__global__" not in words[declaration.start : brace]
    return words[source.partner[brace - 1] - 1] not in ("if", "constexpr", "switch")
