"""Compile one preprocessed source: rewrite it, and fall back where the quick form fails."""

from __future__ import annotations

import contextlib
from pathlib import Path

from cudashim._build.compiler import Failed

from . import refusals
from .compiler import Compiler
from .preprocess import Unit
from .rewrite import arithmetic, devices, kernels, schedule
from .rewrite.functions import DeviceCode
from .rewrite.tokens import Source


class Translation:
    def __init__(self, compiler: Compiler, unit: Unit, text: str, output: Path) -> None:
        self.compiler, self.unit, self.text, self.output = compiler, unit, text, output
        self._conversions: set[int] | None = None

    def compile(self) -> None:
        """Splitting works on text, so only the compiler can say whether it went well."""
        unsplit: set[int] = set()
        while True:
            try:
                self._run(self._rewritten(unsplit), "-c", "-o", self.output)
                return
            except Failed as failure:
                named = schedule.failed_splits(failure.output)
                if named <= unsplit:
                    suspected = failure.suspected or refusals.suspects(Source(self.text))
                    raise Failed(failure.output, suspected) from None
                unsplit |= named

    def _rewritten(self, unsplit: set[int]) -> str:
        source, unit = Source(self.text), self.unit
        if not source.is_balanced():
            return self.text  # the compiler says where
        if nested := refusals.nested_launches(source):
            raise Failed("", nested)
        if unit.uses_torch:
            devices.rewrite(source, self.compiler.device_key)
        if unit.is_cuda:
            code = DeviceCode(source)
            kernels.rewrite(code, unit.flags.links_device_code)
            if self._conversions is None:
                self._conversions = arithmetic.conversions(code, self._conversion_warnings)
            arithmetic.rewrite(code, self._conversions)
            schedule.Schedule(code, unit.flags.links_device_code, unsplit).rewrite()
        return source.text()

    def _conversion_warnings(self, text: str) -> str:
        with contextlib.suppress(Failed):  # the build that follows gives the error its real line
            return self._run(text, "-fsyntax-only", "-Wfloat-conversion", without="-w")
        return ""

    def _run(self, text: str, *more: object, without: str = "") -> str:
        rewritten = self.output.with_suffix(".i" if self.unit.is_c else ".ii")
        rewritten.write_bytes(text.encode("latin-1"))
        options = [option for option in self.unit.options if option != without]
        return self.compiler.run(*options, *["-xcpp-output"] * self.unit.is_c, rewritten, *more)
