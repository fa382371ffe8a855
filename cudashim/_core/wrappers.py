"""Replacements that pass for their originals: equal, same hash, same signature, and picklable."""

from __future__ import annotations

import inspect
import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from . import ledger, speedups, usage, views
from .registry import Patch

Kwargs = dict[str, Any]
Args = tuple[Any, ...]
Around = Callable[[Any, Any, Args, Kwargs], Any]  # original, instance, args, kwargs
Replace = Callable[[Any, Patch], Any]
KEYWORD_ONLY = sys.maxsize  # a position that no call reaches


class _BoundWrapper(wrapt.BoundFunctionWrapper):
    def __reduce_ex__(self, protocol: object) -> Any:
        target = self._self_parent._self_patch.target
        if self._self_instance is None:
            return pkgutil.resolve_name, (target,)
        return getattr, (self._self_instance, target.rpartition(".")[2])

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        import copy

        if self._self_instance is None:
            return self
        return self._self_parent.__get__(copy.deepcopy(self._self_instance, memo), self._self_owner)


class Wrapper(wrapt.FunctionWrapper):
    __bound_function_wrapper__ = _BoundWrapper

    def __init__(
        self,
        original: Any,
        around: Around,
        patch: Patch,
        legacy: Callable[..., Any] | None = None,
        enabled: Callable[[], bool] | None = None,
    ) -> None:
        super().__init__(original, around, enabled)
        self._self_patch = patch
        self._self_legacy = legacy  # what legacy callers get, for compilers to consult

    def __reduce_ex__(self, protocol: object) -> Any:
        name = getattr(self, "__name__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return pkgutil.resolve_name, (self._self_patch.target,)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return self


def is_wrapper(value: object) -> bool:
    return issubclass(type(value), Wrapper)


def wrap_always(around: Around) -> Replace:
    """For hot paths, which work out for themselves whether they are active."""
    return lambda original, patch: Wrapper(original, around, patch)


def wrap_unless_native(around: Around) -> Replace:
    """Used for every caller outside `native()`."""
    return lambda original, patch: Wrapper(original, around, patch, enabled=views.redirecting)


@speedups.caller_test  # torch calls some of these in every optimizer step
def _caller_is_legacy() -> bool:
    return views.frame_is_legacy(views.caller())


def wrap_for_legacy(around: Around) -> Replace:
    """Used for legacy callers only, and not counted as a CUDA call."""
    return lambda original, patch: Wrapper(original, around, patch, enabled=_caller_is_legacy)


def replace_for_legacy(function: Callable[..., Any]) -> Replace:
    """Legacy callers get `function`, which has CUDA's signature; others get the original."""

    def replace(original: Any, patch: Patch) -> Wrapper:
        def around(
            wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
        ) -> Any:
            return legacy(*args, **kwargs)

        def legacy(*args: Any, **kwargs: Any) -> Any:
            usage.account(patch)
            return function(*args, **kwargs)

        return Wrapper(original, around, patch, legacy, enabled=_caller_is_legacy)

    return replace


def argument(
    args: Args, kwargs: Kwargs, position: int | None, name: str, default: Any = None
) -> Any:
    if position is not None and position < len(args):
        return args[position]
    return kwargs.get(name, default)


def with_argument(
    args: Args, kwargs: Kwargs, position: int | None, name: str, value: object
) -> tuple[Args, Kwargs]:
    if position is not None and position < len(args):
        return (*args[:position], value, *args[position + 1 :]), kwargs
    return args, {**kwargs, name: value}


def parameter_of(function: Callable[..., Any], name: str) -> tuple[int | None, Any]:
    """A parameter's position (None if it is keyword-only or absent) and its default."""
    parameters = inspect.signature(function).parameters
    parameter = parameters.get(name)
    if parameter is None:
        return None, None
    position = list(parameters).index(name) if parameter.kind < parameter.VAR_POSITIONAL else None
    return position, None if parameter.default is parameter.empty else parameter.default


def converting(name: str, convert: Callable[[Any], Any], position: int | None = None) -> Replace:
    """A request that needs only one argument converted.

    Functions written in C need its `position`.
    """

    def replace(original: Any, patch: Patch) -> Any:
        found: list[tuple[int | None, Any]] = [] if position is None else [(position, None)]

        def around(
            wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
        ) -> Any:
            if not found:
                found.append(parameter_of(wrapped, name))
            place, default = found[0]
            given = argument(args, kwargs, place, name, default)
            converted = convert(given)
            if converted is not given:
                usage.account(patch)
                args, kwargs = with_argument(args, kwargs, place, name, converted)
            return wrapped(*args, **kwargs)

        return wrap_unless_native(around)(original, patch)

    return replace


def shown_property(show: Callable[[Any], Any]) -> Replace:
    """A property, or a plain instance attribute, whose value legacy code reads through `show`."""

    def replace(original: Any, patch: Patch) -> property:
        name = patch.target.rpartition(".")[2]
        stored = not hasattr(original, "__get__")

        def get(self: Any) -> Any:
            value = vars(self).get(name, original) if stored else original.__get__(self, type(self))
            if value is ledger.MISSING:
                raise AttributeError(name)
            return show(value) if views.frame_is_legacy(views.caller()) else value

        def set(self: Any, value: object) -> None:
            vars(self).__setitem__(name, value) if stored else original.__set__(self, value)

        def delete(self: Any) -> None:
            vars(self).pop(name) if stored else original.__delete__(self)

        return property(get, set, delete, None if stored else original.__doc__)

    replace.adds_attribute = True  # type: ignore[attr-defined]
    return replace


class StandInType(type):
    """The type of a class that replaces one of torch's, sharing its instances and its hash."""

    def _original(cls) -> Any:
        return vars(cls).get("_stands_for")

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__") or cls._original() is None:
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        return getattr(cls._original(), name)

    def __instancecheck__(cls, instance: object) -> bool:
        return super().__instancecheck__(instance) or isinstance(instance, cls._original() or ())

    def __subclasscheck__(cls, subclass: Any) -> bool:
        return super().__subclasscheck__(subclass) or issubclass(subclass, cls._original() or ())

    def __eq__(cls, other: object) -> bool:
        return cls is other or (other is not None and other is cls._original())

    def __hash__(cls) -> int:
        return type.__hash__(cls._original() or cls)


def stand_in(original: type, base: type, patch: Patch, **members: Any) -> type:
    """A subclass of `base` that is named and documented as `original` is."""
    names = {name: getattr(original, name) for name in ("__qualname__", "__doc__")}
    module = (
        original.__module__
        if original.__module__ in patch.aliases
        else patch.target.partition(":")[0]
    )
    kind = StandInType if type(base) is type else type("StandInType", (StandInType, type(base)), {})
    return kind(
        original.__name__,
        (base,),
        {**names, "__module__": module, "_stands_for": original, **members},
    )


def class_for_legacy(base: type) -> Replace:
    """Legacy callers construct `base`; native callers construct the original."""

    def replace(original: type, patch: Patch) -> type:
        def __new__(cls: type, *args: Any, **kwargs: Any) -> Any:
            if cls is replacement and not views.frame_is_legacy(views.caller()):
                return original(*args, **kwargs)
            usage.account(patch)
            construct: Any = base.__new__
            if construct is object.__new__:
                return construct(cls)
            return construct(cls, *args, **kwargs)

        replacement = stand_in(original, base, patch, __new__=__new__, _patch=patch)
        return replacement

    return replace


class ModuleValue:
    """A module attribute that legacy code reads differently.

    The module's own entry is left as it is.
    """

    def __init__(self, patch: Patch, legacy: Callable[[], Any]) -> None:
        self.patch, self.legacy = patch, legacy
        self.assigned: Any = ledger.MISSING

    def install_on(self, module: ModuleType, name: str) -> None:
        self.name = name
        previous = type(module)
        module.__class__ = type(
            previous.__name__, (previous,), {name: self, "__module__": previous.__module__}
        )
        ledger.on_undo(lambda: object.__setattr__(module, "__class__", previous))

    def legacy_value(self) -> Any:
        usage.account(self.patch)
        return self.legacy() if self.assigned is ledger.MISSING else self.assigned

    def __get__(self, module: ModuleType | None, owner: type | None = None) -> Any:
        if module is None:
            return self
        if views.frame_is_legacy(views.caller()):
            return self.legacy_value()
        return vars(module)[self.name]

    def __set__(self, module: ModuleType, value: object) -> None:
        if views.frame_is_legacy(views.caller()):
            # unittest.mock restores what it found in the module's own entry.
            restoring = self.assigned is not ledger.MISSING and value is vars(module)[self.name]
            self.assigned = ledger.MISSING if restoring else value
        else:
            vars(module)[self.name] = value


def value_for_legacy(legacy: Callable[[], Any]) -> Replace:
    return lambda original, patch: ModuleValue(patch, legacy)


def refuse(original: Any, patch: Patch) -> Any:
    """For a name whose record says unsupported: accounting for the call raises."""
    return (
        class_for_legacy(object) if isinstance(original, type) else replace_for_legacy(original)
    )(original, patch)
