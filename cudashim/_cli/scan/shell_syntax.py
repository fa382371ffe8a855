"""Split a shell script into simple commands, and say whether the failure of each would stop it.

`shlex` gives no line for a word, splits `$(...)`, and gives up at the first stray quote.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from .guards import Risk

_SUBSTITUTION = r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|`[^`\n]*`"
_QUOTED = rf"""'[^'\n]*'|"(?:{_SUBSTITUTION}|\\[\s\S]|\$(?!\()|[^"\\\n$`])*\""""
_TOKEN = re.compile(
    r"(?P<blank>[^\S\n]+|\\\n|#.*)|(?P<operator>&&|\|\||;;|[;|&\n()])"
    rf"|(?:{_SUBSTITUTION}|{_QUOTED}|\\.|[<>]&|[^\s;&|()\\])+|."
)
_DOCUMENT = re.compile(r"""(?<!<)<<-?\s*["']?([A-Za-z_]\w*)""")
_OPENERS = ("if", "while", "until", "for", "case", "{")
_CLOSERS = ("fi", "done", "esac", "}")
_KEYWORDS = (*_OPENERS, *_CLOSERS, "elif", "then", "else", "do", "!")
_PROBE = re.compile(r"command -[vV] |(which|type|hash) ")
_HARMLESS = re.compile(r"true|:|echo|printf|\w+=.*")
_STOPS = ("exit", "return", "false", "die")


class Word(NamedTuple):
    text: str  # without its quotes
    line: int


class Command(NamedTuple):
    words: list[Word]
    risk: Risk


def without_substitutions(word: str) -> str:
    return re.sub(_SUBSTITUTION, "", word)


def _unquote(word: str) -> str:
    return re.sub(r"""\\\n|["']|\\(?=\W)""", "", word)


def _without_documents(text: str) -> str:
    """A here-document is data, unless it is fed to a shell or written out as a script."""
    lines, end = [], None
    for line in text.split("\n"):
        lines.append("" if end else line)
        if end:
            end = None if line.strip() == end else end
        elif opened := _DOCUMENT.search(line.partition("#")[0]):
            end = None if re.search(r"sh\b|sbatch|\(\(", line) else opened[1]
    return "\n".join(lines)


def _split(text: str, line: int) -> Iterator[tuple[list[Word], str]]:
    """Each command's words, and the operator after them."""
    words: list[Word] = []
    for token in _TOKEN.finditer(text + "\n"):
        if token["operator"] and words:
            yield words, token["operator"]
            words = []
        elif not token.lastgroup:
            # In single quotes, `$(` is only text.
            literal = token[0].startswith("'")
            words.append(Word(_unquote(token[0].replace("$(", "(") if literal else token[0]), line))
        line += token[0].count("\n")


def _rescue(rest: list[tuple[list[Word], str]]) -> Risk:
    """What the commands after `||` make of a failure."""
    names = []
    for words, _ in rest:
        names += [word.text for word in words if word.text != "{"][:1]
        if rest[0][0][0].text != "{" or words[0].text == "}":
            break
    if any(name in _STOPS for name in names):
        return Risk.CERTAIN
    harmless = all(name == "}" or _HARMLESS.fullmatch(name) for name in names)
    chained = bool(rest) and rest[0][1] == "&&"  # as in `|| echo missing && exit 1`
    return Risk.HANDLED if harmless and not chained else Risk.UNCLEAR


def commands(text: str, first_line: int = 1, depth: int = 0) -> Iterator[Command]:
    split = list(_split(_without_documents(text), first_line))
    rescues: list[Risk | None] = [None] * (len(split) + 1)
    for index in reversed(range(len(split))):
        if split[index][1] == "||":
            rescues[index] = _rescue(split[index + 1 : index + 20])
        elif split[index][1] in ("|", "&&"):
            rescues[index] = rescues[index + 1]
    blocks = [Risk.CERTAIN]  # the risk inside each block that is open
    chain = Risk.CERTAIN  # that of being reached through && and ||
    for (words, operator), rescue in zip(split, rescues, strict=False):
        risk, is_test = min(blocks[-1], chain), False
        while words and words[0].text in _KEYWORDS:
            keyword = words.pop(0).text
            is_test |= keyword in ("if", "elif", "while", "until")
            if keyword in _OPENERS:
                blocks.append(min(blocks[-1], Risk.POSSIBLE))
            elif keyword in _CLOSERS and len(blocks) > 1:
                blocks.pop()
        joined = " ".join(word.text for word in words)
        probes = bool(_PROBE.match(joined))
        if is_test and re.search(r"nvidia-smi|nvcc", joined):
            risk = blocks[-1] = min(risk, Risk.UNCLEAR)
        elif rescue is not None or probes:
            risk = min(risk, rescue or Risk.UNCLEAR)
        if operator == "&&" and probes:
            chain = Risk.UNCLEAR
        elif operator in ("&&", "||"):
            chain = min(chain, Risk.POSSIBLE if operator == "||" or "[" in joined else risk)
        elif operator != "|":
            chain = Risk.CERTAIN
        for word in words if depth < 3 else ():
            for inner in re.findall(_SUBSTITUTION, word.text):
                code = inner[1:-1].removeprefix("(")
                for command in commands(code, word.line, depth + 1):
                    yield command._replace(risk=min(risk, command.risk))
        if words:
            yield Command(words, risk)
