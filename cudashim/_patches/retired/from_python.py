"""What Python's standard library has removed since 3.6."""

from __future__ import annotations

import time
from collections import namedtuple
from typing import Any

from .records import Gone, Name, Retired, given, moved

_ABSTRACT_CLASSES = """AsyncGenerator AsyncIterable AsyncIterator Awaitable ByteString Callable
    Collection Container Coroutine Generator Hashable ItemsView Iterable Iterator KeysView Mapping
    MappingView MutableMapping MutableSequence MutableSet Reversible Sequence Set Sized
    ValuesView"""


def _argument_spec() -> type:
    return namedtuple("ArgSpec", "args varargs keywords defaults", module="inspect")


def getargspec(func: Any) -> Any:
    import inspect

    from .serving import names

    full = inspect.getfullargspec(func)
    if full.kwonlyargs or full.annotations:
        raise ValueError(
            "Function has keyword-only parameters or annotations, use inspect.signature() API "
            "which can support them"
        )
    return names.value_of(_ARGUMENT_SPEC)(*full[:4])


def gcd(a: Any, b: Any) -> Any:
    """Unlike `math.gcd`, it takes floats, and its result has the sign of `b`."""
    while b:
        a, b = b, a % b
    return a


_ARGUMENT_SPEC = Name("inspect:ArgSpec", "Python 3.11", _argument_spec)
RETIRED: list[Retired] = [
    *(
        moved(f"collections:{name}", "Python 3.10", f"collections.abc:{name}")
        for name in _ABSTRACT_CLASSES.split()
    ),
    _ARGUMENT_SPEC,
    given("inspect:getargspec", "Python 3.11", getargspec),
    given("fractions:gcd", "Python 3.9", gcd),
    given("time:clock", "Python 3.8", time.process_time),  # its meaning on Unix
    moved("base64:encodestring", "Python 3.9", "base64:encodebytes"),
    moved("base64:decodestring", "Python 3.9", "base64:decodebytes"),
    moved("threading:Thread.isAlive", "Python 3.9", "threading:Thread.is_alive"),
    Gone("imp", "Python 3.12", "Use Python 3.11, or importlib."),
]
