"""Install, bind and uninstall. Patches go on with torch; the backend is bound as late as it can."""

from __future__ import annotations

import contextlib
import gc
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType

from .. import _provided
from .._backends import discovery
from .._backends.base import Backend
from .._backends.visibility import helpers, selection
from .._catalog import packages
from .._core import import_hook, job, ledger, private, state, usage, views
from .._core.errors import BackendError, SettingError
from .._core.settings import Settings, as_variables, unknown_variables
from .._patches import retired
from .._patches.retired import refused_checkpoints
from . import children, installers

# Why the backend could not be loaded; raised at every CUDA use.
_failure: BackendError | None = None
_redirection_mark = 0
state.is_native_package = packages.is_native


def install(settings: Settings, inherited: bool = False) -> None:
    if "torch" in sys.modules:
        importlib.import_module("torch")  # waits, if another thread is still importing it
    # A child may register its backend later, as its parent did.
    if settings.backend and not inherited:
        discovery.named(settings.backend)
    if settings.report_file and not inherited:
        from .._core import report

        report.check_destination(settings.report_file)
    with state.lock:
        if not state.installed:
            _install(settings)
        elif settings != state.settings:
            _change(settings)


def _install(settings: Settings) -> None:
    global _redirection_mark
    usage.forget()
    with ledger.transaction():
        ledger.on_undo(_clear_state)
        state.installed, state.settings, state.binder = True, settings, _bind
        job.join()
        _provided.advise_at_exit()
        refused_checkpoints.advise_at_exit()
        _export_settings()
        children.reach()
        _redirection_mark = ledger.mark()
        if settings.backend != "cuda":
            selection.follow(discovery.possible(settings.backend))
            helpers.wrap(settings.helpers)
            installers.redirect_pip()
        _provided.switch_on()
        if settings.backend or not discovery.gpu_present():
            retired.switch_on()
        if job.is_root():
            for message in unknown_variables():
                usage.warn_once(message)
        was_imported = "torch" in sys.modules
        import_hook.when_imported("torch", _patch_torch)
        if was_imported and state.patched:
            _warn_about_stale_references()


def _export_settings() -> None:
    for name, value in as_variables(state.settings).items():
        ledger.set_variable(name, value)
    if (state.settings.report or state.settings.report_file) and not state.recording:
        from .._core import report

        state.recording = True
        report.start()


def _change(settings: Settings) -> None:
    previous, backend = state.settings, state.backend
    if backend is not None and previous.backend is None and settings.backend == backend.name:
        previous = previous._replace(backend=backend.name)
    if all(
        getattr(settings, name) == getattr(previous, name)
        for name in ("backend", "devices", "device_memory")
    ):
        state.settings = settings
        _export_settings()
        helpers.wrap(settings.helpers)
        state.reset()
        _provided.switch_on()
        retired.switch_on()
    elif backend is not None and state.patched and backend.started:
        raise SettingError(
            f"cudashim is already running on {backend.name}, so its backend and devices cannot "
            "change. Call cudashim.uninstall() first."
        )
    else:
        ledger.undo()
        try:
            _install(settings)
        except BaseException:
            _install(previous)
            raise


def uninstall() -> None:
    with state.lock:
        ledger.undo()


def _clear_state() -> None:
    state.installed = state.recording = False
    state.settings, state.binder = Settings(), None
    _clear_torch_state()


def _clear_torch_state() -> None:
    global _failure
    _failure = None
    state.unpatch()


def _choice(final: bool) -> type[Backend] | None:
    name = state.settings.backend
    if name is None:
        # Several host devices must be there before autograd counts devices, at the first backward.
        return discovery.automatic(final or (state.settings.devices or 1) > 1)
    try:
        return discovery.named(name)
    except SettingError:
        if final:
            raise
        return None


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Patching makes no garbage, but would set off a pass over torch that doubles its cost."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _patch_torch(torch: ModuleType) -> None:
    with state.lock, _collector_paused(), ledger.transaction():
        choice = _choice(final=False)
        if choice is not None and choice.name == "cuda":
            _stand_aside(choice())
            return
        ledger.on_undo(_clear_torch_state)
        from .. import _patches
        from .._core import patcher

        _check_torch_version(torch)
        # A plugin goes first, so that we wrap its patches. One that is not imported yet may be late
        # on purpose.
        early = (
            _load(choice) if choice is not None and choice.plugin in (None, *sys.modules) else None
        )
        state.patched = True
        state.reset()
        patcher.apply(record for record in _patches.all_records() if record.only_if is None)
        if early is not None and state.backend is None:
            _activate(early)
        _provided.switch_on()
        retired.switch_on()


def _stand_aside(backend: Backend) -> None:
    ledger.undo(_redirection_mark)
    backend.load()
    state.backend = backend
    job.announce("cuda", "CUDA is left as it is; nothing is patched")


def _load(choice: type[Backend]) -> Backend | None:
    global _failure
    selection.follow([choice])
    backend = choice()
    try:
        with views.briefly_native():
            backend.load()
    except BackendError as error:
        _failure = error
        return None
    return backend


def _activate(backend: Backend) -> None:
    from .. import _patches
    from .._core import patcher

    def unbind() -> None:
        state.backend = None
        state.reset()

    ledger.on_undo(unbind)
    state.backend = backend
    state.reset()
    patcher.apply(_patches.for_backend(backend))
    state.reset()  # the backend's own records may have brought other fast paths
    job.announce(backend.name, f"running CUDA code on {backend.describe()}")
    for rival in discovery.rival_shims():
        usage.warn_once(
            f"another CUDA shim is on ({rival}), and the two will conflict. Switch it off."
        )


def _bind() -> Backend:
    if "torch" not in sys.modules:
        importlib.import_module("torch")
    with state.lock:
        if not state.installed:
            raise RuntimeError("cudashim is not installed. Call cudashim.install() first.")
        if state.backend is None and _failure is None:
            with ledger.transaction():
                choice = _choice(final=True)
                assert choice is not None
                if backend := _load(choice):
                    _activate(backend)
        if state.backend is None:
            assert _failure is not None
            raise _failure.with_traceback(None)
        return state.backend


def _check_torch_version(torch: ModuleType) -> None:
    from packaging.version import Version

    oldest, newest = private.TESTED_TORCH
    if not oldest <= Version(str(torch.__version__)).release[:2] <= newest:
        tested = " to ".join(".".join(map(str, version)) for version in private.TESTED_TORCH)
        usage.warn_once(
            f"torch {torch.__version__} is outside the tested range, {tested}. Run `cudashim "
            "doctor`."
        )


def _warn_about_stale_references() -> None:
    stale = []
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if (
            package == "torch"
            or package in sys.stdlib_module_names
            or not issubclass(type(module), ModuleType)
        ):
            continue
        namespace = object.__getattribute__(
            module, "__dict__"
        ).copy()  # the usual way would load a lazy module
        if not ledger.replaced.keys().isdisjoint(
            map(id, namespace.values())
        ) and views.module_is_legacy(name):
            held = [key for key, value in namespace.items() if id(value) in ledger.replaced]
            stale.append(f"{name} ({', '.join(held[:3])}{', ...' * (len(held) > 3)})")
    if stale:
        usage.warn_once(
            "these modules took names from torch before install(), and keep the unshimmed ones: "
            f"{'; '.join(stale)}. Call cudashim.install() before importing them, or use `python -m "
            "cudashim.run`."
        )
