"""Choose how each kernel's threads are run, and wrap its body for that. See csrc/cudashim/launch.h.

| The kernel | Runs as |
|---|---|
| waits for no other thread | one loop over the block's threads |
| waits, or strides over an array, and split.py can split it | several loops |
| any other | a fiber for each thread that has to wait |
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection

from . import lockstep
from .functions import SPECIFIERS, DeviceCode, Function
from .hazards import Hazards
from .split import DEFERRED, Splitter, Unsplittable
from .tokens import Source
from .variables import Analysis

_WAITS = re.compile(
    r"__(syncthreads|syncwarp|shfl|ballot|match_a|reduce_\w+_sync)\w*|__(any|all|uni)(_sync)?"
    r"|__activemask|__nanosleep|this_thread_block|thread_block|this_grid|coalesced_threads"
)
_SPLIT_FILE = re.compile(r"<split (\d+)>")
_BLOCK = "uint3 blockIdx, dim3 blockDim, dim3 gridDim"


def failed_splits(compiler_output: str) -> set[int]:
    """The functions whose split versions the compiler's messages name."""
    return set(map(int, _SPLIT_FILE.findall(compiler_output)))


class Schedule:
    def __init__(self, code: DeviceCode, is_linked: bool, unsplit: Collection[int]) -> None:
        """`is_linked`: kernels may call into other files. `unsplit` is from `failed_splits`."""
        self.code, self.source, self._unsplit = code, code.source, unsplit
        self.hazards, self.analysis = Hazards(code), Analysis(code)
        built_in = set(filter(_WAITS.fullmatch, set(self.source.words)))
        timed = self.hazards.steps | self.hazards.late_writes
        self.waiting = code.reaching(
            lambda f: not built_in.isdisjoint(f.words) or self.hazards.has_any(f, timed)
        )
        self._waiting_names = built_in | {f.name for f in self.waiting if not f.is_kernel}
        # A default argument, or a member's initialiser, may be used without being named.
        self._index_is_read_elsewhere = any(
            not any(at in function.body.span for function in code.functions)
            for at in self.source.find("threadIdx")
        )
        self.all_may_wait = (
            is_linked
            or self.source.skips_device_code
            or any(map(code.is_reached_unnamed, self.waiting))
        )
        self._helpers: dict[Function, str] = {}

    def _publishes(self, kernel: Function, is_split: bool) -> bool:
        """Whether anything but the kernel's own text may read threadIdx."""
        readers = self.code.reaching(
            lambda f: (
                "threadIdx" in f.words and not f.is_kernel and not (is_split and f in self.waiting)
            )
        )
        is_unseen = self._index_is_read_elsewhere or any(map(self.code.is_reached_unnamed, readers))
        return is_unseen or kernel in readers or _hides_indices(self.source, kernel)

    def rewrite(self) -> None:
        source = self.source
        split = {kernel: self._split_kernel(kernel) for kernel in self.code.kernels}
        for helper, twin in self._helpers.items():
            source.wrap(helper.span, "", self._as_file(helper, twin, helper.span[-1]))
        for function in self.code.functions:
            if function in self.waiting and not split.get(function):
                lockstep.rewrite(self.hazards, function)
        for kernel, text in split.items():
            body, name = kernel.body.span, f'"{kernel.name}"'
            publishes = str(self._publishes(kernel, bool(text))).lower()
            if text:
                block = f"::cudashim::SplitBlock<{publishes}>& cudashim_block"
                text = (
                    f"run_split<{publishes}>({name}, [=]({block}, {_BLOCK}) mutable {{ {text} }});"
                )
                source.erase(body.start, body.stop)
                source.output[body.start] = self._as_file(
                    kernel, f"{{ ::cudashim::{text} }}", body.start
                )
                continue
            waits = self.all_may_wait or kernel in self.waiting
            run = "run_general" if waits else f"run_plain<{publishes}>"
            indices = f"uint3 threadIdx, {_BLOCK}"
            if _hides_indices(source, kernel):
                indices = "uint3, uint3, dim3, dim3"
            source.wrap(
                body, f"{{ ::cudashim::{run}({name}, [=]({indices}) mutable -> void {{", "}); }"
            )

    def _as_file(self, function: Function, text: str, at: int) -> str:
        return self.source.as_file(f"<split {function.name_at}>", text, at)

    def _splitter(self, function: Function) -> Splitter:
        if function.name_at in self._unsplit or _hides_indices(self.source, function):
            raise Unsplittable
        return Splitter(self.hazards, self.analysis, function, self._waiting_names)

    def _split_kernel(self, kernel: Function) -> str | None:
        with contextlib.suppress(Unsplittable):
            splitter = self._splitter(kernel)
            if not self.all_may_wait and (kernel in self.waiting or splitter.has_sweep()):
                text = splitter.kernel()
                self._helpers |= self._split_helpers(splitter.calls, before=kernel)
                return text
        return None

    def _split_helpers(self, names: set[str], before: Function) -> dict[Function, str]:
        """Every overload of each name, and what those call in turn."""
        texts = {}
        for name in names:
            overloads = [helper for helper in self.code.helpers if helper.name == name]
            if not overloads or any(helper.name_at >= before.name_at for helper in overloads):
                raise Unsplittable
            for helper in overloads:
                splitter = self._splitter(helper)
                texts[helper] = self._deferring(helper, splitter.helper())
                texts |= self._split_helpers(splitter.calls, before=helper)
        return texts

    def _deferring(self, helper: Function, body: str) -> str:
        """A function with the helper's parameters, which returns a `Deferred` call of `body`."""
        source, words, start = self.source, self.source.words, helper.head.start
        template = range(start, start)
        if words[start] == "template":
            template = range(start, _template_head_end(source, start + 1))
        result = [at for at in range(template.stop, helper.name_at) if words[at] not in SPECIFIERS]
        listed = source.parts(helper.parameter_list, names_a_type=True)
        is_plain = helper.is_free and len(template) != 3 and len(listed) == len(helper.parameters)
        if not is_plain or not {"auto", "&", "(", "."}.isdisjoint(words[at] for at in result):
            raise Unsplittable
        names = [variable.name for variable, _ in helper.parameters]
        types = [f"cudashim_type{number}" for number in range(len(names))]
        aliases = "".join(f"using {t} = decltype({n}); " for t, n in zip(types, names, strict=True))
        return (
            f"{source.copy(template)} inline auto {DEFERRED}{helper.name}"
            f"({source.copy(helper.parameter_list)}) {{ {aliases}"
            f"using cudashim_result = {' '.join(words[at] for at in result)}; "
            f"return ::cudashim::defer<{', '.join(['cudashim_result', *types])}>("
            "[](auto& cudashim_block, const ::cudashim::Threads& cudashim_callers, "
            f"auto& cudashim_calls, auto& cudashim_results) {{ {body} }}"
            f"{''.join(', ' + name for name in names)}); }}"
        )


def _template_head_end(source: Source, opener: int) -> int:
    depth = 0
    for at in source.same_level(opener):
        depth += {"<": 1, ">": -1}.get(source.words[at], 0)
        if not depth:
            return at + 1
    raise Unsplittable


def _hides_indices(source: Source, function: Function) -> bool:
    """A local class, or a lambda that does not capture them, cannot see copies of the indices."""
    words = source.words
    inner = [
        each
        for each in function.lambdas
        if words[each.name_at + 1] not in ("=", "&") or words[each.name_at + 2] not in ("]", ",")
    ]
    return bool(inner) or not {"struct", "class"}.isdisjoint(source.within(function.body.span))
