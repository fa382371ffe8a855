"""Compile one preprocessed source: rewrite it, and fall back where the quick form fails."""

from __future__ import annotations

import re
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
        self._unsplit: set[int] = set()

    def compile(self) -> None:
        code, warnings = self._compile(conversions=set())
        if code and arithmetic.converts_silently(code, warnings):
            code = self._read()[1]
            assert code is not None
            warnings = self._run(arithmetic.numbered(code), "-fsyntax-only")
            self._compile(arithmetic.conversions(warnings))

    def _compile(self, conversions: set[int]) -> tuple[DeviceCode | None, str]:
        """Splitting works on text, so only the compiler can say whether it went well."""
        while True:
            source, code = self._read()
            if code:
                arithmetic.rewrite(code, conversions)
                schedule.Schedule(code, self.unit.flags.links_device_code, self._unsplit).rewrite()
            try:
                return code, self._run(source.text(), "-c", "-o", self.output)
            except Failed as failure:
                errors = _without_warnings(failure.output)
                named = schedule.failed_splits(errors)
                if named <= self._unsplit:
                    raise Failed(errors, refusals.suspects(source)) from None
                self._unsplit |= named

    def _read(self) -> tuple[Source, DeviceCode | None]:
        """The source with the edits that make it C++."""
        source = Source(self.text)
        if not source.is_balanced():
            return source, None  # the compiler says where
        if nested := refusals.nested_launches(source):
            raise Failed("", nested)
        if self.unit.uses_torch:
            devices.rewrite(source, self.compiler.device_key)
        if not self.unit.is_cuda:
            return source, None
        code = DeviceCode(source)
        kernels.rewrite(code, self.unit.flags.links_device_code)
        return source, code

    def _run(self, text: str, *more: object) -> str:
        rewritten = self.output.with_suffix(".i" if self.unit.is_c else ".ii")
        rewritten.write_bytes(text.encode("latin-1"))
        options = self.unit.options + ["-xcpp-output"] * self.unit.is_c
        if self.unit.is_cuda:
            options = [*(option for option in options if option != "-w"), "-Wfloat-conversion"]
        return self.compiler.run(*options, rewritten, *more)


def _without_warnings(output: str) -> str:
    """A message is the lines that lead up to it, its own, and then its notes and quotations."""
    kept: list[str] = []
    leading: list[str] = []
    is_wanted = True
    for line in output.splitlines(keepends=True):
        if match := re.search(r": (warning|error|fatal error): ", line):
            is_wanted = match[1] != "warning"
            kept += [*leading, line] * is_wanted
            leading = []
        elif line.startswith(" ") or ": note: " in line:
            kept += [line] * is_wanted
        else:
            leading.append(line)
    return "".join(kept + leading)
