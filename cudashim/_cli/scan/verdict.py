"""The answer for an entry point, as text."""

from __future__ import annotations

from typing import Any

from .findings import counted, listing, place_of, section, wrap

_Answer = dict[str, Any]
_KERNELS = {"triton": "its Triton kernels", "nvcc": "its CUDA extensions"}
_REACHES = {"module": "at import", "function": "inside a function"}
_MOST_COMMANDS = 5
_FROM_BEST = ("runs", "stand-ins", "host-kernels", "unknown", "blocked")
_WITHOUT_A_PROGRAM = {
    "blocked": "blocked here",
    "differences": "runs with these differences",
    "runs": "runs as is",
}


def _sections(answer: _Answer) -> list[str]:
    def those(reach: str, *risks: str) -> list[dict[str, Any]]:
        return [
            finding
            for finding in answer["findings"]
            if finding["reach"] == reach and finding["risk"] in risks
            if finding["severity"] == "blocker"
        ]

    def worded(found: list[dict[str, Any]], advice: str) -> list[dict[str, Any]]:
        return [{**finding, "advice": advice} for finding in found]

    lines = []
    for reach, words in _REACHES.items():
        certain = [each for each in those(reach, "certain") if not each["remedy"]]
        remedied = [
            each for each in those(reach, "certain", "possible", "unclear") if each["remedy"]
        ]
        lines += section(f"Blockers, {words}", certain)
        lines += section(f"Taken care of by the commands below, {words}", worded(remedied, ""), 2)
    lines += section("May stop it: scan cannot tell whether these lines run", answer["unless"], 2)
    handled = [each for reach in _REACHES for each in those(reach, "handled")]
    handled = [each for each in handled if each["remedy"] not in answer["provide"]]
    lines += section("The program goes on without these", worded(handled, ""), 1)
    differences = [
        each
        for each in answer["findings"]
        if each["severity"] == "difference" and each["reach"] in _REACHES and not each["remedy"]
    ]
    lines += section("Differences", differences, 2)
    notes = [each for each in answer["findings"] if each["severity"] == "note"]
    notes = [each for each in notes if each["reach"] in _REACHES]
    lines += section("Handled, with nothing to do", notes, 1)
    installs = [each for each in answer["findings"] if each["reach"] == "install"]
    return lines + section(
        "In its requirements", [each for each in installs if each["severity"] != "note"], 2
    )


def _sentence(answer: _Answer) -> str:
    if blocker := answer["blocked_by"]:
        return f"blocked by {place_of(blocker)}: {blocker['what']}"
    if answer["to_replace"]:
        return "cannot tell until its requirements are installed"
    if answer["verdict"] == "unknown":
        return "cannot tell: scan could not read all the Python that this starts"
    kernels = [words for name, words in _KERNELS.items() if name in answer["provide"]]
    stand_ins = [name for name in answer["provide"] if name not in _KERNELS]
    ways = [f"{' and '.join(kernels)} on the host, slowly"] if kernels else []
    ways += [f"stand-ins for {', '.join(stand_ins)}"] if stand_ins else []
    sentence = f"runs with {', and '.join(ways)}" if ways else "runs"
    if answer["launcher"]:
        sentence += f", started by {answer['launcher']}"
    if answer["not_installed"]:
        sentence += ", once its packages are installed"
    if answer["unless"]:
        first, *others = answer["unless"]
        more = f" or {counted(len(others), 'other line')}" if others else ""
        sentence += f", unless it stops at {place_of(first)}{more}"
    return sentence


def as_text(answer: _Answer) -> str:
    lines = _sections(answer)
    elsewhere = sum(
        each["reach"] == "elsewhere" and each["severity"] == "blocker"
        for each in answer["findings"]
    )
    facts = [
        f"On its path: {counted(len(answer['path']), 'file')}. Not on it:"
        f" {counted(answer['other_files'], 'file')} and {counted(elsewhere, 'blocker')}."
    ]
    if answer["not_installed"]:
        facts.append(f"Imported, but not installed here: {', '.join(answer['not_installed'])}.")
    if answer["to_replace"]:
        names = ", ".join(answer["to_replace"])
        facts.append(f"Installed here, but in a release that it cannot use: {names}.")
    if answer["not_installed"] or answer["to_replace"]:
        facts.append("Scan again after installing, so that those packages are checked too.")
    if answer["conda_only"]:
        facts.append(f"Its conda file also names: {', '.join(answer['conda_only'])}.")
    lines += [line for fact in facts for line in wrap(fact, 0)]
    lines += ["", *wrap(f"Verdict on {answer['backend']}: {_sentence(answer)}", 0)]
    if not answer["blocked_by"]:
        lines += ["", *(f"    {command}" for command in answer["commands"])]
    return "\n".join(lines)


def _commands_for(answers: list[_Answer]) -> list[str]:
    """Each line once, with the installs first. One that only adds packages replaces another."""
    lines = [line for answer in answers for line in answer["commands"][:-1]]
    words = {line: set(line.split()) for line in lines}
    kept = [line for line in lines if not any(words[line] < other for other in words.values())]
    return list(dict.fromkeys([*kept, *(answer["commands"][-1] for answer in answers)]))


def for_folder(summary: _Answer) -> str:
    """The findings, each entry point's verdict, and then one verdict for the job."""
    lines, answers = listing(summary["findings"]), summary["entry_points"]
    if answers:
        lines.append("Entry points")
        for answer in answers:
            lines += [*wrap(answer["file"], 2), *wrap(_sentence(answer), 4)]
        if more := summary["other_entry_points"]:
            lines.append(f"  and {more} more. Scan one by its name.")
        lines.append("")
    main = [answer for answer in answers if answer["main"]]
    worst = max(main, key=lambda each: _FROM_BEST.index(each["verdict"]), default=None)
    shown = main[:_MOST_COMMANDS]
    if worst is not None:
        sentence = _sentence({**worst, "unless": [], "launcher": None})
        if not worst["blocked_by"]:
            sentence += f", for {', '.join(answer['file'] for answer in shown)}"
    else:
        sentence = _WITHOUT_A_PROGRAM[summary["verdict"]]
    lines += wrap(
        f"Verdict on {summary['backend']}, from {counted(summary['files'], 'file')}: {sentence}", 0
    )
    usable = [
        each for each in shown if not each["blocked_by"] and each["folder"] == main[0]["folder"]
    ]
    if usable and summary["verdict"] != "blocked":
        lines += ["", *(f"    {command}" for command in _commands_for(usable))]
    return "\n".join(lines)
