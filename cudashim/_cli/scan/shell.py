"""Outline shell launchers, and the shell lines of notebooks."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from ..._backends.base import Backend
from .. import requirements
from . import findings, knowledge, shell_syntax
from .findings import Finding
from .guards import Context, Risk
from .outline import Outline, Use
from .shell_syntax import Command, Word

HERE = "\0here"  # stands for the script's own folder
_OWN_FOLDER = re.compile(r"\$\(\s*(cd\s+)?(\$\(\s*)?dirname\s.*(\$0|\$\{0\}|BASH_SOURCE).*\)")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=]([^{}]*))?\}")
_LAUNCHER = re.compile(
    r"(?i)\$?\{?python[\w.]*\}?|torchrun|deepspeed|accelerate|horovodrun|streamlit|lightning|fabric"
)
_SHELLS = ("bash", "sh", "zsh", "dash", "source", ".", "sbatch")
_PREFIXES = ("exec", "env", "time", "nohup", "sudo", "srun", "mpirun")
_LAUNCHING_MODULES = ("torch.distributed.", "accelerate.", "deepspeed.", "cudashim")
_LONGEST_VALUE = 4096


def outline(text: str, backend: Backend) -> Outline:
    found = Outline()
    variables: dict[str, str] = {}
    folder = ""
    for command in shell_syntax.commands(text):
        context = Context(risk=command.risk)
        found.findings += [(finding, context) for finding in _check(command, backend)]
        words = [_expand(word.text, variables) for word in command.words]
        while words and (words[0] == "export" or re.match(r"\w+=", words[0])):
            name, _, value = words.pop(0).partition("=")
            variables[name] = value
        if words[:1] == ["cd"] and len(words) > 1:
            folder = os.path.join("" if words[1].startswith(HERE) else folder, words[1])
        elif words and (target := _launched(words)):
            if not target.startswith(("-", HERE)):
                target = os.path.join(folder, target)
            # Whether or not the script survives it, this program is what the user came for.
            risk = max(command.risk, Risk.POSSIBLE)
            found.launches.append(Use(target, Context(risk=risk), command.words[0].line))
        elif words:
            found.commands.append(Use(words[0], context, command.words[0].line))
    return found


def _expand(word: str, variables: dict[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        return variables.get(match[1] or match[2]) or match[3] or match[0]

    if len(word) > _LONGEST_VALUE:
        return word
    return _VARIABLE.sub(value, _OWN_FOLDER.sub(lambda _: HERE, word))[:_LONGEST_VALUE]


def _launched(words: list[str]) -> str:
    """The script that a command runs, or `-m MODULE`, or `-c` for code that is not in a file."""
    words = " ".join(words).split() if " " in words[0] else words  # a command kept in a variable
    program = os.path.basename(words[0])
    if program.endswith((".py", ".sh")):
        return words[0]
    if program in _SHELLS or program in _PREFIXES:
        if script := next((word for word in words if word.endswith((".sh", ".py"))), ""):
            if script.endswith(".sh") or "-m" not in words:
                return script
    starts = (n for n, word in enumerate(words) if _LAUNCHER.fullmatch(os.path.basename(word)))
    start = next(starts, None)
    if start is None or program in ("echo", "printf", "which", "command") or "install" in words:
        return ""
    rest = words[start + 1 :]
    for before, word in zip(["", *rest], rest, strict=False):
        if before in ("-m", "--module") and not word.startswith(_LAUNCHING_MODULES):
            return f"-m {word}"
        if word in ("-c", "-") or (word.endswith(".py") and not word.startswith("-")):
            return word if word != "-" else "-c"
    return next((word for word in rest if word.startswith("$") and start == 0), "")


def _check(command: Command, backend: Backend) -> Iterator[Finding]:
    if command.words[0].text in ("echo", "printf"):
        return
    installing = False
    before = ""
    for word in command.words:
        text = shell_syntax.without_substitutions(word.text)
        if installing:
            need = requirements.parse(re.sub(r"^([\w-]+)=(?=\d)", r"\1==", text))  # conda's pins
            if need and (finding := knowledge.about_requirement(need.name, backend)):
                yield finding._replace(line=word.line)
        elif re.search(r"\bnvidia-smi\b", text):
            yield findings.nvidia_smi(word.line)
        elif re.search(r"\bnvcc\b", text):
            advice = "cudashim builds torch extensions only. Run the program without this step."
            yield findings.cuda_source(word.line)._replace(advice=advice, remedy="")
        yield from _reordering(word, backend)
        installing |= text == "install" and bool(re.search(r"pip[\d.]*$|conda$|mamba$", before))
        before = before if text.startswith("-") else text


def _reordering(word: Word, backend: Backend) -> Iterator[Finding]:
    if selected := re.match(r"CUDA_VISIBLE_DEVICES=(\d{1,9}(?:,\d{1,9})+)", word.text):
        indices = [int(index) for index in selected[1].split(",")]
        if backend.visibility and not backend.visibility.keeps_order and indices != sorted(indices):
            what = f"{backend.name} cannot reorder devices"
            yield Finding("difference", what, "List them in ascending order.", word.line)
