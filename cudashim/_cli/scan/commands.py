"""The commands to paste, quoted for a POSIX shell."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable

from ..requirements import Line
from . import environment, files, installs, launchers, undeclared
from .findings import Finding
from .guards import Risk
from .launch import Launch

_CONDA_BASICS = re.compile(r"_|lib|python|pip$|mkl|.*cud(a|nn)")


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


def _can_be_spelt(lines: list[tuple[str, Line]]) -> bool:
    """As arguments, requirements would lose their hashes and variables, and show passwords."""
    return not any(
        re.search(r"--hash|--require-hashes|\$\{|://[^/\s]*:[^/\s]*@", x.text) for _, x in lines
    )


class Plan:
    def __init__(
        self, launch: Launch, provide: list[str], extensions: list[str], launcher: str
    ) -> None:
        """`extensions` are the setup.py files whose CUDA modules the program imports."""
        self.launch, self.project, self.provide = launch, launch.project, provide
        self.builds = [os.path.dirname(path) for path in extensions]
        self.launcher = launcher
        package = self.project.package
        # A package whose build is sure to fail is put on the path instead.
        self._installs_package = bool(package and launch.installs_package) and (
            package in self.builds or not self._needs_cuda_to_build(package or "")
        )

    def _relative(self, path: str, as_path: bool = False) -> str:
        """`as_path` is for where a bare name would mean a package."""
        name = os.path.relpath(path, self.launch.folder)
        return f"./{name}" if name.startswith("-") or (as_path and name[0] != ".") else name

    def conda_only(self) -> list[str]:
        """The programs and libraries in the conda file, which pip cannot install."""
        path = self.project.conda_file()
        names = self.project.declarations[path].conda if path else ()
        return [name for name in names if not _CONDA_BASICS.match(name)]

    def _failure(self, file: str, line: Line) -> str:
        return installs.why_it_fails(line, file, self.launch.folder)

    def left_out(self) -> list[Finding]:
        """The requirements that would make the install fail, and that the commands go round."""
        lines = self.project.lines_in(self.project.files_installed(self.launch.installs_package))
        advice = "" if _can_be_spelt(lines) else "Remove the line, then install that file with -r."
        return [
            Finding("difference", what, advice, line.number, file=file)
            for file, line in lines
            if (why := self._failure(file, line))
            for what in [
                f"{line.need.name if line.need else line.text[:60]} is left out, since {why}"
            ]
        ]

    def _one_by_one(self, paths: list[str]) -> list[str] | None:
        """The files' requirements as arguments, without those that fail. None if none fails."""
        lines = self.project.lines_in(paths)
        if not any(self._failure(*each) for each in lines):
            return None
        arguments: list[str] = []
        for file, line in lines if _can_be_spelt(lines) else ():
            if self._failure(file, line):
                arguments += filter(None, [installs.substitute_for(line.need)])
            elif line.option in ("-c", "--constraint"):
                arguments += [
                    "-c",
                    self._relative(os.path.join(os.path.dirname(file), line.value or "")),
                ]
            elif not line.option:
                arguments.append(re.split(r"\s--", line.text)[0].strip())
            elif line.option not in ("-r", "--requirement"):
                arguments += filter(None, (line.option, (line.value or "").strip('"')))
        return arguments

    def _needs_cuda_to_build(self, package: str) -> bool:
        """Whether its setup.py is sure to make a CUDA extension."""
        setup = os.path.join(package, "setup.py")
        if not os.path.isfile(setup):
            return False
        outline = self.launch.program.outline(setup)
        return bool(outline.extensions) and any(
            finding.remedy == "nvcc" and context.risk == Risk.CERTAIN and not context.tries
            for finding, context in outline.findings
        )

    def _installs(self) -> list[str]:
        lists = self.project.files_installed(False)
        arguments = self._one_by_one(lists)
        if arguments is None:
            arguments = ["-r", self._relative(lists[0])] if lists else []
        package, afterwards = self.project.package, []
        no_dependencies: list[str] = []
        if package and self.launch.installs_package:
            builds = [path for path in self.project.files_installed(True) if path not in lists]
            editable, own = self._relative(package, as_path=True), self._one_by_one(builds)
            if own is None and not self._installs_package and package not in self.builds:
                own = [line.text for _, line in self.project.lines_in(builds)]
            arguments += own or []
            no_dependencies = [] if own is None else ["--no-deps"]
            if self._installs_package and package not in self.builds and editable not in arguments:
                if own is None:
                    arguments += ["-e", editable]
                else:
                    afterwards = [
                        _line(["cudashim", "pip", "install", "--no-deps", "-e", editable])
                    ]
        declared = self.project.needs(self.launch.installs_package)
        absent = environment.not_installed(self.launch.program, Risk.POSSIBLE)
        wanted = [d for d in undeclared.distributions_for(absent, declared) if d not in arguments]
        arguments += undeclared.as_documented(wanted, self.project.root)
        lines = [_line(["cudashim", "pip", "install", *arguments])] if arguments else []
        lines += afterwards
        for folder in self.builds:
            editable_flag = [*no_dependencies, "-e"] if folder == package else []
            build = ["--no-build-isolation", *editable_flag, self._relative(folder, as_path=True)]
            lines.append(_line(["cudashim", "pip", "install", "--provide", "nvcc", *build]))
        return lines

    def _run(self, backend: str | None) -> str:
        target = self.launch.target
        flags = ["--backend", backend] if backend else []
        flags += ["--provide", ",".join(self.provide)] if self.provide else []
        path = self._relative(target.path)
        program = ["-m", target.module] if target.module else [path]
        if self.launcher == launchers.TORCHRUN:
            words = ["exec", *flags, "torchrun", "--standalone", "--nproc_per_node=1", *program]
        elif self.launcher:
            words = ["run", *flags, "-m", self.launcher, "--nproc_per_node=1", *program]
        elif target.module:
            words = ["run", *flags, "-m", target.module]
        elif target.kind == "shell":
            words = ["exec", *flags, "zsh" if path.endswith(".zsh") else "bash", path]
        elif target.kind == "notebook":
            words = ["exec", *flags, "jupyter", "execute", path]
        else:
            words = ["run", *flags, path]
        package = self.project.package if self._installs_package else None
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
