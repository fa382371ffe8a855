"""Who sees an NVIDIA machine (legacy code) and who sees the truth (native code)."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeVar, cast

from . import state

_Function = TypeVar("_Function", bound=Callable[..., Any])

# torchrun counts GPUs for --nproc_per_node=gpu, and test suites ask torch's helpers for devices.
_LEGACY_MODULES = ("torch.distributed.run", "torch.testing._internal", "torch.testing._utils")

# These call things on someone else's behalf, so their caller decides.
_RELAYS = (
    "wrapt",
    "unittest.mock",
    "functools",
    "contextlib",
    "typing_extensions",
    "warnings",
    "_py_warnings",
)

verdicts: dict[object, bool] = {}  # module name: is legacy
open_blocks: set[object] = set()  # lets hot paths skip the context variable
_blocks: ContextVar[tuple[object, ...]] = ContextVar("cudashim.native", default=())
before_first_block: list[
    Callable[[], None]
] = []  # set-up that programs without native() need not pay for
state.on_reset(verdicts.clear)


@functools.cache
def _prefixes(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{name}." for name in names)


def within(module: str, names: tuple[str, ...]) -> bool:
    return f"{module}.".startswith(_prefixes(names))


def is_always_native(module: str) -> bool:
    """Whether a module sees the truth on every backend, with no setting."""
    return state.is_native_package(module)


def module_is_legacy(module: str) -> bool:
    if not state.patched:
        return False
    if within(module, _LEGACY_MODULES):
        return True
    backend = state.backend
    if within(module, state.settings.native) or (backend and backend.is_known_to(module)):
        return False
    return not is_always_native(module)


def module_of(namespace: dict[str, Any]) -> str:
    name = namespace.get("__name__")
    if name in ("__main__", "__mp_main__"):
        return getattr(namespace.get("__spec__"), "name", name)
    return name if isinstance(name, str) else ""


def in_native_block() -> bool:
    return bool(open_blocks) and not open_blocks.isdisjoint(_blocks.get())


def redirecting() -> bool:
    """Whether a request for CUDA goes to the backend, which it does whoever makes it."""
    return state.patched and not in_native_block()


def frame_is_legacy(frame: FrameType | None) -> bool:
    while frame is not None:
        name = frame.f_globals.get("__name__")
        verdict = verdicts.get(name)
        if verdict is None:
            module = module_of(frame.f_globals)
            if within(module, _RELAYS):
                frame = frame.f_back
                continue
            verdict = verdicts[name] = module_is_legacy(module)
        return verdict and not (open_blocks and in_native_block())
    return redirecting()


def caller() -> FrameType | None:
    """The frame that called the function which calls this one. A thread's entry point has none."""
    try:
        return sys._getframe(2)
    except ValueError:
        return None


def outside_caller() -> FrameType | None:
    """The nearest frame that is not cudashim's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(
        ("cudashim._", "wrapt.")
    ):
        frame = frame.f_back
    return frame


class native:
    """Unshimmed torch, in this thread or asyncio task only. A context manager and a decorator."""

    __module__ = "cudashim"

    def __enter__(self) -> None:
        while before_first_block and type(self) is native:
            before_first_block.pop()()
        block = object()
        _blocks.set((*_blocks.get(), block))
        open_blocks.add(block)

    def __exit__(self, *exc_info: object) -> None:
        blocks = _blocks.get()
        _blocks.set(blocks[:-1])
        open_blocks.difference_update(blocks[-1:])

    def __call__(self, function: _Function) -> _Function:
        import inspect

        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            # The consumer runs between steps, and must keep its own view.
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                try:
                    with self:
                        item = resume(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:
                    resume, value = generator.throw, error

        if inspect.isasyncgenfunction(function):
            raise TypeError(
                "native() cannot decorate an async generator. Use `with cudashim.native():` "
                "inside it."
            )
        wrapper: Callable[..., Any] = call
        if inspect.iscoroutinefunction(function):
            wrapper = call_async
        elif inspect.isgeneratorfunction(function):
            wrapper = generate
        return cast(_Function, functools.wraps(function)(wrapper))


class briefly_native(native):
    """For cudashim's own use, around code that starts no backward pass."""
