"""Turn CUDA's additions to C++ into calls of the runtime in csrc/cudashim/launch.h."""

from __future__ import annotations

from . import statements
from .functions import MARKS, DeviceCode, declared_name
from .tokens import Declaration, Source


def rewrite(code: DeviceCode, linked_device_code: bool) -> None:
    """Everything but kernels' bodies, which are schedule.py's."""
    source = code.source
    for at in source.find(*MARKS):
        source.output[at] = ""
    for at in source.find("__noinline__", "inline", "__inline__"):
        if _only_nvcc_allows(source, at):
            source.output[at] = ""
    if not linked_device_code:
        for declaration in code.declarations:
            _keep_to_this_file(source, declaration)
    # Not where a lambda would capture the reference by value, or a jump would pass it.
    simple = (f for f in code.functions if not f.lambdas and f.words.isdisjoint(("goto", "struct")))
    outermost = {statement.span.start for f in simple for statement in f.body.children}
    for at in source.find("__shared__"):
        _shared(source, at, is_found_once=source.statement_start(at) in outermost)
    for at in source.find("__activemask", "coalesced_threads"):
        if source.reads(at + 1, "( )"):
            source.append(at + 1, str(at))
    for at in source.find("__assert_fail"):
        source.output[at] = "::cudashim::fail_assertion"
    for at in source.find("asm", "__asm", "__asm__"):
        _inline_assembly(source, at)
    marks = source.find("__global__")
    names = (declared_name(source, at, source.next_of(at, "{", ";")) for at in marks)
    _remember_signatures(source, {source.words[name] for name in names if name})
    _launches(source)


def _only_nvcc_allows(source: Source, at: int) -> bool:
    """`__noinline__` as a keyword, and `inline` beside `__forceinline__`."""
    if source.words[at] == "__noinline__":
        return source.words[at - 1] != "("
    at -= 1
    while source.words[at] in (*MARKS, "static", "constexpr"):
        at -= 1
    return source.words[at] in ("inline", "__inline__")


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
    name = head.get("operator", declared_name(source, start, body))
    is_member = name is not None and source.words[name - 1] == "::"
    if not (is_instance or is_member or source.words[mark - 1] in ("*", "&", "]")):
        source.output[mark] = "static"


def _shared(source: Source, mark: int, is_found_once: bool) -> None:
    """A block stays on one host thread, so that thread's memory is the block's.

    In a library, each use of a `thread_local` costs a call. With `is_found_once`, the name becomes
    a local reference instead.
    """
    words, start, end = source.words, source.statement_start(mark), source.next_of(mark, ";")
    level = list(source.same_level(start, end))
    source.output[mark] = "thread_local"
    externs = [at for at in level if words[at] == "extern"]
    arrays = [at for at in level if source.reads(at + 1, "[ ]")]
    if not externs:
        if not any(words[at] == "alignas" for at in level):
            source.append(mark, " __attribute__((aligned(16)))")
        for own, at, *_ in statements.declared(source, range(start, end)) * is_found_once:
            source.output[at] = f"cudashim_shared_{own}"
            source.append(end, f" auto& {own} = ::cudashim::located(cudashim_shared_{own});")
        return
    source.output[externs[0]] = "static"
    if is_found_once and arrays:
        source.output[externs[0]] = source.output[mark] = ""
    for name in arrays:
        source.output[name] = f"(&{words[name]})"
        source.append(
            source.next_of(name, ",", ";") - 1,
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


def _launches(source: Source) -> None:
    """After the other edits of host code, since it moves text."""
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
        call = range(source.operand_start(at - 1), source.partner[closer + 3] + 1)
        source.wrap(call, f"(::cudashim::Launch({shape}), ", ")")
