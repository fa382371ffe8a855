"""A patch is a record. Installing, reporting, scanning and the matrix all read these."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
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


@dataclass(frozen=True, eq=False)
class Patch:
    target: str  # "module:attribute" or "module:Class.attribute"
    replace: Callable[[Any, Patch], Any] | None = None  # None: the name works as it is
    support: SupportRule = DIRECT
    aliases: tuple[str, ...] = ()  # other modules that export the same name
    since: str | None = None  # the versions of the target's package that have the target
    before: str | None = None
    only_if: Callable[[Backend], bool] | None = (
        None  # such a patch waits until the backend is bound
    )
    optional: bool = False  # a public name that some versions lack, so that no program can miss it
    constant: bool = False  # a compiler may fold the call

    @property
    def name(self) -> str:
        """The spelling that programs use: the shortest of the aliases."""
        module, _, attribute = self.target.partition(":")
        return f"{min((module, *self.aliases), key=len)}.{attribute}"

    def support_on(self, backend: Backend) -> Support:
        return self.support if isinstance(self.support, Support) else self.support(backend)


def if_offered(name: str, otherwise: Support) -> SupportRule:
    """Direct where the backend's module has `name`."""
    return lambda backend: DIRECT if backend.offers(name) else otherwise
