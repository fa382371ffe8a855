"""The Python side of csrc/runtime.cpp: an extension's launches, and what it asks."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import torch

from cudashim._core import dispatch, state
from cudashim._ops import graph_recording

from ..host_kernels import account
from . import addresses
from .build import compute_capability

# Launches take turns, as on one stream. Mirrors, and the handlers for faults, count on it.
_one_at_a_time = threading.RLock()
_ON_A_MIRROR = (
    " cudashim: kernels get host copies of the bytes that their tensors span, and this address is "
    "in none. If the kernel is right to use it, run with --backend cpu, which copies nothing."
)


class _Callbacks(ctypes.Structure):
    _fields_ = (
        ("ask", CFUNCTYPE(c_int, c_int, c_int)),
        ("launch", CFUNCTYPE(None, c_char_p, c_void_p, c_void_p, c_size_t)),
        ("mirror_of", CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_size_t, c_size_t)),
        ("storage_at", CFUNCTYPE(c_void_p, c_void_p, POINTER(c_size_t))),
        ("uses_host_memory", c_bool),
    )


class Runtime:
    """One library's. It must live as long as the library is loaded."""

    def __init__(self, native: ctypes.CDLL, name: str) -> None:
        self._native, self._backend = native, state.bound()
        native.cudashim_adopt_v2.restype = native.cudashim_run.restype = c_char_p
        native.cudashim_run.argtypes = (c_void_p, c_int)
        native.cudashim_discard.argtypes = (c_void_p,)
        kinds: dict[str, Any] = {name: kind for name, kind, *_ in _Callbacks._fields_}
        self._callbacks = _Callbacks(
            kinds["ask"](self._reporting(self._answer)),
            kinds["launch"](self._reporting(self._launch)),
            kinds["mirror_of"](self._reporting(self._mirror_of)),
            kinds["storage_at"](self._reporting(self._storage_at)),
            self._backend.uses_host_memory,
        )
        built_for = native.cudashim_adopt_v2(ctypes.byref(self._callbacks)).decode()
        if built_for != dispatch.own_key():
            native.cudashim_adopt_v2(None)
            raise ImportError(
                f"cudashim: the CUDA extension {name} was built for another kind of device "
                f"({built_for}) than {self._backend.name}. Build it again with this backend."
            )

    def _reporting(self, function: Callable[..., int | None]) -> Callable[..., int | None]:
        """ctypes would print an exception and carry on, so have the C++ side throw it."""
        function = account.never_traced(function)

        def call(*arguments: object) -> int | None:
            try:
                return function(*arguments)
            except BaseException as error:
                self._native.cudashim_fail((str(error) or repr(error)).encode(errors="replace"))
                if isinstance(error, KeyboardInterrupt):
                    _thread.interrupt_main()
                return 0

        return call

    def _answer(self, question: int, argument: int) -> int:
        """In the order of `Question` in csrc/cudashim/shim.h."""
        answers: tuple[Callable[[], int | None], ...] = (
            self._backend.current_device,
            self._backend.device_count,
            functools.partial(self._backend.set_device, argument),
            torch.get_num_threads,
            compute_capability,
            graph_recording.is_capturing,
        )
        return answers[question]() or 0

    def _mirror_of(self, storage: int, start: int, stop: int, item_size: int) -> int:
        with _one_at_a_time:
            return addresses.mirror_of(storage, start, stop, item_size)

    def _storage_at(self, address: int, offset: ctypes._Pointer[c_size_t]) -> int:
        with _one_at_a_time:
            storage, offset[0] = addresses.storage_at(address)
        return storage

    def _launch(self, name: bytes | None, job: int, arguments: int, size: int) -> None:
        is_mirrored = not self._backend.uses_host_memory
        words = (c_size_t * (size // 8)).from_address(arguments)

        def run() -> None:
            memory = (
                addresses.brought_to_host(words[:]) if is_mirrored else contextlib.nullcontext()
            )
            with _one_at_a_time, memory:
                if error := self._native.cudashim_run(job, torch.get_num_threads()):
                    advice = _ON_A_MIRROR * (is_mirrored and b"illegal memory" in error)
                    raise RuntimeError(f"{error.decode()} (in {kernel or 'a copy'}).{advice}")

        kernel = f"CUDA kernel {name.decode(errors='replace')}" if name else None
        weakref.finalize(run, self._native.cudashim_discard, job).atexit = False
        account.launch(kernel, account.COMPILED, run)
