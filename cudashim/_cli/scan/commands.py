"""The commands to paste, quoted for a POSIX shell."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable

from . import environment, files, undeclared
from .guards import Risk
from .launch import Launch

_CONDA_BASICS = ("python", "pip", "pytorch", "torchvision", "torchaudio", "pytorch-cuda", "cudnn")


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # Control characters must not reach the terminal, and yet the name must be right when pasted.
    escaped = (
        chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\x{byte:02x}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(escaped)}'"


def _line(words: Iterable[str], **variables: str) -> str:
    settings = (f"{name}={_quote(value)}" for name, value in variables.items() if value)
    return " ".join([*settings, *map(_quote, words)])


class Plan:
    def __init__(self, launch: Launch, provide: list[str], extensions: list[str]) -> None:
        """`extensions` are the setup.py files whose CUDA modules the program imports."""
        self.launch, self.project, self.provide = launch, launch.project, provide
        self.builds = [os.path.dirname(path) for path in extensions]

    def _relative(self, path: str, as_path: bool = False) -> str:
        """`as_path` is for where a bare name would mean a package."""
        name = os.path.relpath(path, self.launch.folder)
        return f"./{name}" if name.startswith("-") or (as_path and name[0] != ".") else name

    def conda_only(self) -> list[str]:
        """Conda's names are not always pip's, so they are not put in a command."""
        path = self.project.conda_file()
        names = self.project.declarations[path].conda if path else ()
        return [name for name in names if name not in _CONDA_BASICS and "cuda" not in name]

    def _installs(self) -> list[str]:
        arguments = []
        if self.project.main_list:
            arguments += ["-r", self._relative(self.project.main_list)]
        elif self.project.conda_file():
            arguments += self.project.conda_pip_arguments(lambda path: self._relative(path, True))
        package = self.project.package
        if package and self.launch.installs_package and package not in self.builds:
            editable = self._relative(package, as_path=True)
            arguments += ["-e", editable] if editable not in arguments else []
        declared = self.project.needs(self.launch.installs_package)
        absent = environment.not_installed(self.launch.program, Risk.POSSIBLE)
        left_out = undeclared.distributions_for(absent, declared)
        arguments += undeclared.as_documented(left_out, self.project.root)
        lines = [_line(["cudashim", "pip", "install", *arguments])] if arguments else []
        for folder in self.builds:
            editable_flag = ["-e"] if folder == package else []
            build = ["--no-build-isolation", *editable_flag, self._relative(folder, as_path=True)]
            lines.append(_line(["cudashim", "pip", "install", "--provide", "nvcc", *build]))
        return lines

    def _run(self, backend: str | None) -> str:
        target = self.launch.target
        flags = ["--backend", backend] if backend else []
        flags += ["--provide", ",".join(self.provide)] if self.provide else []
        path = self._relative(target.path)
        if target.module:
            words = ["run", *flags, "-m", target.module]
        elif target.kind == "shell":
            words = ["exec", *flags, "zsh" if path.endswith(".zsh") else "bash", path]
        elif target.kind == "notebook":
            words = ["exec", *flags, "jupyter", "execute", path]
        else:
            words = ["run", *flags, path]
        package = self.project.package if self.launch.installs_package else None
        missing = [
            root
            for root in self.launch.off_path
            if not (package and files.is_inside(root, package))
        ]
        search_path = os.pathsep.join(map(self._relative, missing))
        return _line(["cudashim", *words, *target.arguments], PYTHONPATH=search_path)

    def lines(self, backend: str | None) -> list[str]:
        folder = os.path.relpath(self.launch.folder)
        if folder.startswith((os.pardir + os.sep + os.pardir, "-")):
            folder = self.launch.folder
        move = [] if folder == os.curdir else [_line(["cd", folder])]
        return [*move, *self._installs(), self._run(backend)]
