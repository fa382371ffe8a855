"""What is kept of a file once it has been read. It needs no other file, so forks can make it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from .findings import Finding
from .guards import Context


class Use(NamedTuple):
    name: str  # dotted, and with leading dots if relative
    context: Context
    line: int = 0
    cell: int | None = None


class Import(NamedTuple):
    module: str
    member: str  # what `from` takes out of it
    context: Context
    line: int
    cell: int | None = None
    # For a line that relies on an optional import having worked: "insists on" or "uses".
    demand: str = ""


@dataclass
class Outline:
    findings: list[tuple[Finding, Context]] = field(default_factory=list)
    requirements: list[Finding] = field(default_factory=list)  # in what it has pip install
    imports: list[Import] = field(default_factory=list)
    references: set[tuple[str, bool, Context]] = field(default_factory=set)  # name, is it called
    scopes: set[str] = field(default_factory=set)  # functions, classes and Class.methods
    classes: set[str] = field(default_factory=set)
    aliases: dict[str, str] = field(default_factory=dict)
    starred: list[str] = field(default_factory=list)
    variables: set[str] = field(default_factory=set)
    path_additions: list[str] = field(default_factory=list)  # the literals put on sys.path
    late_imports: list[Use] = field(default_factory=list)  # by a name with `*` in it
    extensions: list[str] = field(default_factory=list)  # the CUDA modules that a setup.py builds
    cuda_sources: set[str] = field(default_factory=set)  # the .cu files that it names
    builds: list[Use] = field(default_factory=list)  # of sources that another line names
    launches: list[Use] = field(default_factory=list)  # a script's path, or "-m MODULE"
    commands: list[Use] = field(default_factory=list)  # the other programs that a script runs
    module_texts: list[Use] = field(default_factory=list)  # strings that could name a module
    launcher_signs: list[Use] = field(default_factory=list)  # see launchers.py
    objects_saved: list[Use] = field(default_factory=list)  # that `weights_only` refuses
    loads: list[Use] = field(default_factory=list)  # the calls of torch.load that leave it on
    is_script: bool = False  # it does its work when it is run
    parses_arguments: bool = False
    refused: bool = False
