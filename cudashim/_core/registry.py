"""Every change to torch is a record. Installing, the report, scan and the matrix read these."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .._backends.base import Backend


class Fidelity(enum.Enum):
    """In the order that a report lists them."""

    UNSUPPORTED = "unsupported"
    DEGRADED = "degraded"
    NOMINAL = "nominal"
    IGNORED = "ignored"
    EMULATED = "emulated"
    DIRECT = "direct"


class Support(NamedTuple):
    fidelity: Fidelity
    reason: str = ""
    advice: str = ""


DIRECT = Support(Fidelity.DIRECT)


def emulated(reason: str) -> Support:
    return Support(Fidelity.EMULATED, reason)


def nominal(reason: str) -> Support:
    return Support(Fidelity.NOMINAL, reason)


def ignored(reason: str) -> Support:
    return Support(Fidelity.IGNORED, reason)


def degraded(reason: str) -> Support:
    return Support(Fidelity.DEGRADED, reason)


def unsupported(
    reason: str, advice: str = "Remove the call, or catch RuntimeError around it."
) -> Support:
    return Support(Fidelity.UNSUPPORTED, reason, advice)


SupportRule = Support | Callable[["Backend"], Support]


@dataclass(frozen=True, eq=False, kw_only=True)
class Record:
    """What every kind of record has. It is applied once its module has been imported."""

    since: str | None = None  # the versions of the module's package that it is for
    before: str | None = None
    only_if: Callable[[Backend], bool] | None = None  # it then waits until the backend is bound
    optional: bool = False  # some versions lack its target, and no program can miss it there

    @property
    def module(self) -> str:
        return "torch"


@dataclass(frozen=True, eq=False)
class Patch(Record):
    """Replaces an attribute."""

    target: str  # "module:attribute" or "module:Class.attribute"
    replace: Callable[[Any, Patch], Any] | None = None  # None: the name works as it is
    support: SupportRule = DIRECT
    aliases: tuple[str, ...] = ()  # other modules that export the same name
    constant: bool = False  # a compiler may fold the call

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def name(self) -> str:
        """The spelling that programs use: the shortest of the aliases."""
        return f"{min((self.module, *self.aliases), key=len)}.{self.target.partition(':')[2]}"

    def support_on(self, backend: Backend) -> Support:
        return self.support if isinstance(self.support, Support) else self.support(backend)


@dataclass(frozen=True, eq=False)
class Hook(Record):
    """Runs a function, which puts whatever it changes in the ledger."""

    after_import: str
    run: Callable[[ModuleType], None]

    @property
    def module(self) -> str:
        return self.after_import


@dataclass(frozen=True, eq=False)
class Kernel(Record):
    """Registers a function with torch's dispatcher. It is called with the operator first."""

    operator: str  # "aten::name.overload"
    key: str | None  # a dispatch key; None is the backend's own
    function: Callable[..., Any]
    with_keyset: bool = False  # then the call's dispatch keys come second


def if_offered(name: str, otherwise: Support) -> SupportRule:
    """Direct where the backend's module has `name`."""
    return lambda backend: DIRECT if backend.offers(name) else otherwise
