"""Turn CUDA's additions to C++ into calls of the runtime in csrc/cudashim/launch.h."""

from __future__ import annotations

import re

from . import rewrite_timing
from .tokens import Declaration, Source

_MARKS = ("__global__", "__device__", "__host__", "__constant__")
# With one of these a thread may wait for others, or needs its index outside the kernel's own body.
_NEEDS_SCHEDULER = re.compile(
    r"__(syncthreads|syncwarp|shfl|ballot|match_a|reduce_\w+_sync)\w*|__(any|all|uni)(_sync)?"
    r"|__activemask|__nanosleep|this_thread_block|thread_block|this_grid|coalesced_threads"
)
_INDICES = "uint3 threadIdx, uint3 blockIdx, dim3 blockDim, dim3 gridDim"


def rewrite(source: Source, linked_device_code: bool) -> None:
    declarations = list(source.declarations())
    waits = {at for each in declarations for at in rewrite_timing.rewrite(source, each)}
    kernels = dict(filter(None, (_kernel_at(source, at) for at in source.find("__global__"))))
    scheduled = _scheduled_kernels(source, declarations, kernels, waits)
    for body, name in kernels.items():
        if source.words[body] == "{":
            _wrap_body(source, body, name, linked_device_code or body in scheduled)
    for at in source.find(*_MARKS):
        source.output[at] = ""
    for at in source.find("__noinline__", "inline", "__inline__"):
        if _only_nvcc_allows(source, at):
            source.output[at] = ""
    if not linked_device_code:
        for declaration in declarations:
            _keep_to_this_file(source, declaration)
    for at in source.find("__shared__"):
        _shared(source, at)
    for at in source.find("__activemask", "coalesced_threads"):
        if source.reads(at + 1, "( )"):
            source.append(at + 1, str(at))
    for at in source.find("__assert_fail"):
        source.output[at] = "::cudashim::fail_assertion"
    for at in source.find("asm", "__asm", "__asm__"):
        _inline_assembly(source, at)
    _remember_signatures(source, set(kernels.values()))


def _only_nvcc_allows(source: Source, at: int) -> bool:
    """`__noinline__` as a keyword, and `inline` beside `__forceinline__`."""
    if source.words[at] == "__noinline__":
        return source.words[at - 1] != "("
    at -= 1
    while source.words[at] in (*_MARKS, "static", "constexpr"):
        at -= 1
    return source.words[at] in ("inline", "__inline__")


def _declared_name(source: Source, start: int, end: int) -> int | None:
    """Where the name is in the head of a function."""
    for at in source.same_level(start, end):
        if source.words[at] == "(":
            name = source.name_before(at)
            if source.words[name] not in ("__attribute__", "alignas", "decltype"):
                return name
    return None


def _kernel_at(source: Source, mark: int) -> tuple[int, str] | None:
    body = source.next_of(mark, "{", ";")
    name = _declared_name(source, mark, body)
    return None if name is None else (body, source.words[name])


def _scheduled_kernels(
    source: Source, declarations: list[Declaration], kernels: dict[int, str], waits: set[int]
) -> set[int]:
    """The kernels that cannot be a plain loop. When in doubt, all of them."""
    if source.skips_device_code:
        return set(kernels)
    words = source.words
    needy = {word for word in set(words) if _NEEDS_SCHEDULER.fullmatch(word)}

    def needs_scheduler(start: int, end: int) -> bool:
        return not needy.isdisjoint(words[start:end]) or any(start <= at < end for at in waits)

    others = [each for each in declarations if each.body not in kernels and each.body != each.end]
    helpers: set[str] = set()
    while found := [
        each
        for each in others
        if needs_scheduler(each.start, each.end) or "threadIdx" in words[each.start : each.end]
    ]:
        for each in found:
            others.remove(each)
            name = _declared_name(source, each.start, each.body)
            head = words[each.start : each.body]
            # A member, an operator or a lambda may be reached without being named.
            if (
                not name
                or words[name - 1] == "::"
                or "operator" in head
                or "__device__" not in head
            ):
                return set(kernels)
            helpers.add(words[name])
        needy |= helpers
    called = {source.name_before(at) for at in source.find("(")}
    if not called.issuperset(source.find(*helpers)):
        return set(kernels)
    return {body for body in kernels if needs_scheduler(body, source.partner.get(body, body))}


def _wrap_body(source: Source, body: int, name: str, scheduled: bool) -> None:
    words, end = source.words, source.partner[body]
    # A local class, or a lambda that does not capture them, cannot see the copies of the indices.
    hidden = any(
        words[at] in ("struct", "class")
        or (words[at] == "[" and words[at - 1] in ("=", "(", ",") and not _captures_all(source, at))
        for at in range(body, end)
    )
    run = "run_general" if scheduled or hidden else "run_plain"
    indices = "uint3, uint3, dim3, dim3" if hidden else _INDICES
    source.prepend(body, f'{{ ::cudashim::{run}("{name}", [=]({indices}) mutable -> void {{')
    source.append(end, "}); }")


def _captures_all(source: Source, bracket: int) -> bool:
    return source.words[bracket + 1] in ("=", "&") and source.words[bracket + 2] in ("]", ",")


def _keep_to_this_file(source: Source, declaration: Declaration) -> None:
    """Device code is not linked across files, so two of them may use one name differently."""
    start, body, _ = declaration
    head = {source.words[at]: at for at in source.same_level(start, body)}
    mark = head.get("__device__", head.get("__constant__"))
    if mark is None or head.keys() & {"__host__", "static", "extern", "typedef", "__shared__"}:
        return
    is_instance = source.words[start] == "template" and not (
        source.words[start + 1] == "<" and source.words[start + 2] != ">"
    )
    name = head.get("operator", _declared_name(source, start, body))
    is_member = name is not None and source.words[name - 1] == "::"
    if not (is_instance or is_member or source.words[mark - 1] in ("*", "&", "]")):
        source.output[mark] = "static"


def _shared(source: Source, mark: int) -> None:
    """A block stays on one host thread, so that thread's memory is the block's."""
    words, start, end = source.words, source.statement_start(mark), source.next_of(mark, ";")
    level = list(source.same_level(start, end))
    source.output[mark] = "thread_local"
    externs = [at for at in level if words[at] == "extern"]
    arrays = [at for at in level if source.reads(at + 1, "[ ]")]
    if not externs:
        if not any(words[at] == "alignas" for at in level):
            source.append(mark, " __attribute__((aligned(16)))")
        return
    source.output[externs[0]] = "static"
    for name in arrays:
        source.output[name] = f"(&{words[name]})"
        source.prepend(
            source.next_of(name, ",", ";"),
            f" = ::cudashim::dynamic_shared<::std::remove_reference_t<decltype({words[name]})>>()",
        )


def _inline_assembly(source: Source, keyword: int) -> None:
    opener = source.next_of(keyword, "(")
    end = source.partner.get(opener, keyword) + 1
    if any(
        word.strip('"')
        for word in source.words[opener + 1 : source.next_of(opener + 1, ":", "::", ")")]
    ):
        source.erase(keyword, end)
        source.output[keyword] = "::cudashim::inline_ptx()"


def _remember_signatures(source: Source, kernels: set[str]) -> None:
    """Where a kernel is cast to void*, note its parameters for cudaLaunchKernel."""
    words = source.words
    for at in source.find("void"):
        if words[at + 1] != "*" or words[at + 2] not in (")", ">"):
            continue
        operand = at + 3
        while words[operand] in ("(", "&", "::") or source.reads(operand + 1, "::"):
            operand += 1
        if words[operand] in kernels or _holds_kernel(source, operand, kernels):
            cast = at + 2 + (words[at + 2] == ">" and words[at + 3] == "(")
            source.append(cast, "(::cudashim::Erased)" + "(" * (cast > at + 2))
            if cast > at + 2:
                source.prepend(source.partner[cast], ")")
                source.output[at - 2 - (words[at - 1] == "const")] = "static_cast"


def _holds_kernel(source: Source, variable: int, kernels: set[str]) -> bool:
    words = source.words
    return words[variable - 1] != "&" and any(
        source.reads(at, f"{words[variable]} =") and not kernels.isdisjoint(words[at + 2 : at + 6])
        for at in range(max(0, variable - 400), variable)
    )


def rewrite_launches(source: Source) -> None:
    """Last of all, since it moves text."""
    words = source.words
    for at in source.find("<"):
        if not source.reads(at, "< < <") or words[at - 1] == "operator":
            continue
        level = source.same_level(at, source.next_of(at, ";"))
        closer = next((end for end in level if source.reads(end, "> > > (")), None)
        if closer is None:
            continue  # the compiler says what is wrong
        shape = source.cut(at + 3, closer)
        source.erase(at, closer + 3)
        source.prepend(source.operand_start(at - 1), f"(::cudashim::Launch({shape}), ")
        source.append(source.partner[closer + 3], ")")
