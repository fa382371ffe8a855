"""Render the tables from the results and the registry: python -m compat_matrix.render [--check]"""

import json
import re
import sys
from pathlib import Path

from packaging.version import Version

from cudashim._core.output import printable

from . import expected, retired_names
from .run import MOCK, MOCK_MODULE, VERSION
from .suites import SUITES, suite_of

HERE = Path(__file__).parent
HEADER = "<!-- Written by `python -m compat_matrix.render`. -->\n"
EVIDENCE = {
    "hardware": "the device itself",
    "hardware without the shim": (
        "an NVIDIA GPU and plain python, which checks the cases themselves"
    ),
    MOCK: (
        "the vendor's published plugin, over a mock of its native runtime that computes on the CPU"
    ),
    MOCK_MODULE: "the vendor's Python files, with the simulator for its compiled part",
    "simulator": "cudashim's simulated device",
    "simulated profile": (
        "the simulator, with the names, signatures and quirks read from the vendor's source"
    ),
    "software driver": "a third party's PyTorch device, computing on the CPU",
    "host CPU": "the machine's own processor",
}
NAME_COLUMNS = ("cpu", "sim", "xpu", "npu", "mlu", "musa", "hpu", "mps")


def as_text(value):
    """What a result file holds is somebody's text, and must not become markup."""
    return re.sub(r"([\\`*_<>\[\]|&])", r"\\\1", printable(str(value)))


def table(head, rows):
    lines = (head, ["---"] * len(head), *rows)
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in lines)


def results():
    records = [json.loads(path.read_text()) for path in sorted((HERE / "results").glob("*.json"))]
    if unknown := [record for record in records if record["version"] > VERSION]:
        sys.exit(f"a result for {unknown[0]['backend']} has a newer format. Update this checkout.")
    return sorted(
        records,
        key=lambda r: (list(EVIDENCE).index(r["evidence"]), r["backend"], Version(r["torch"])),
    )


def scores(record):
    by_suite = {name: [] for name in SUITES}
    for case, result in record["cases"].items():
        by_suite.get(suite_of(case), []).append(result["result"] == "passed")
    return [f"{sum(passes)}/{len(passes)}" if passes else "" for passes in by_suite.values()]


def failures_by_reason(records):
    known, failures = {limit.reason for limit in expected.every_limit()}, {}
    for record in records:
        for case, result in record["cases"].items():
            if result["result"] == "failed":
                reason = result["reason"]
                if reason not in known:
                    reason = (
                        f"**unexpected** on torch {as_text(record['torch'])}: {as_text(reason)}"
                    )
                failures.setdefault(reason, {}).setdefault(case, set()).add(record["backend"])
    return [
        [
            reason,
            as_text(", ".join(sorted(set().union(*cases.values())))),
            " ".join(f"`{case}`" for case in sorted(cases) if suite_of(case)),
        ]
        for reason, cases in sorted(failures.items())
    ]


def cases_page():
    records = results()
    ours = [record for record in records if record.get("shim", "cudashim") == "cudashim"]
    rows = []
    for record in records:
        name = (
            record["backend"] if record in ours else f"{record['backend']}, under {record['shim']}"
        )
        facts = (name, record["evidence"], record["torch"], record["python"])
        rows.append([*map(as_text, facts), *scores(record)])
    no_hardware = not any(record["evidence"].startswith("hardware") for record in records)
    return (
        f"{HEADER}# Cases passed\n\n"
        + "No row rests on accelerator hardware, NVIDIA's included. " * no_hardware
        + "We wrote the cases, so they favour cudashim over another shim.\n"
        + "An empty cell is a suite that was not run there.\n\n"
        + table(["backend", "rests on", "torch", "Python", *SUITES], rows)
        + "\n"
        + table(["suite", "about"], [(name, suite.about) for name, suite in SUITES.items()])
        + "\n"
        + table(["rests on", "meaning"], EVIDENCE.items())
        + "\n## Failures, by reason\n\n"
        + table(["reason", "backends", "cases"], failures_by_reason(ours))
    )


def names_page():
    from cudashim import _patches
    from cudashim._backends import discovery

    backends = [discovery.known[name]() for name in NAME_COLUMNS]
    rows = {}
    for patch in _patches.declared():
        if patch.name.startswith("torch.cuda.") and "._" not in patch.name:
            supports = [patch.support_on(backend) for backend in backends]
            reasons = "; ".join(
                dict.fromkeys(support.reason for support in supports if support.reason)
            )
            rows[patch.name] = [
                f"`{patch.name[11:]}`",
                *(support.fidelity.value for support in supports),
                reasons,
            ]
    evidence = [
        "*rests on*",
        "host CPU",
        "simulator",
        *["source, profile"] * (len(backends) - 2),
        "",
    ]
    return (
        f"{HEADER}# Every `torch.cuda` name, by backend\n\n"
        "The words are explained in [How it works](../docs/reference/how-it-works.md#fidelity). "
        "A vendor's column comes from\n"
        "its source and is exercised on the simulator under that vendor's profile, not on "
        "hardware. At run time the\n"
        "answer follows what the installed plugin really has.\n\n"
        + table(
            ["name", *NAME_COLUMNS, "where not direct"],
            [evidence, *(rows[name] for name in sorted(rows))],
        )
    )


def main():
    pages = {"CASES.md": cases_page(), "NAMES.md": names_page()}
    pages["RETIRED.md"] = retired_names.page(HEADER, table)
    for name, text in pages.items():
        path = HERE / name
        if "--check" not in sys.argv:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path} is stale. Run: python -m compat_matrix.render")


if __name__ == "__main__":
    main()
