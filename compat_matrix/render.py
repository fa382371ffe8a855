"""Render the tables from the result files and the patch registry: python -m compat_matrix.render [--check]"""

import json
import sys
from pathlib import Path

from packaging.version import Version

from . import expected
from .run import VERSION

HERE = Path(__file__).parent
HEADER = "<!-- Written by `python -m compat_matrix.render`. -->\n"
EVIDENCE = {
    "hardware": "the device itself",
    "hardware without the shim": "an NVIDIA GPU and plain python, which checks the cases themselves",
    "simulator": "cudashim's simulated device",
    "simulated profile": "the simulator, with the names, signatures and quirks read from the vendor's source",
    "software driver": "a third party's PyTorch device, computing on the CPU",
    "host CPU": "the machine's own processor",
}
NAME_COLUMNS = ("cpu", "sim", "xpu", "npu", "mlu", "musa", "hpu", "mps")


def table(head, rows):
    return "".join(
        f"| {' | '.join(map(str, row))} |\n" for row in (head, ["---"] * len(head), *rows)
    )


def results():
    records = [json.loads(path.read_text()) for path in sorted((HERE / "results").glob("*.json"))]
    if unknown := [record for record in records if record["version"] > VERSION]:
        sys.exit(f"a result for {unknown[0]['backend']} has a newer format. Update this checkout.")
    return sorted(
        records,
        key=lambda r: (list(EVIDENCE).index(r["evidence"]), r["backend"], Version(r["torch"])),
    )


def cases_page():
    records, rows, failures = results(), [], {}
    for record in records:
        failed = {
            case: result["reason"]
            for case, result in record["cases"].items()
            if result["result"] == "failed"
        }
        score = f"{len(record['cases']) - len(failed)} of {len(record['cases'])}"
        rows.append(
            [record["backend"], record["evidence"], record["torch"], record["python"], score]
        )
        for case, reason in failed.items():
            known = case in expected.reasons(record["backend"], record["torch"])
            heading = reason if known else f"**unexpected** on torch {record['torch']}: {reason}"
            failures.setdefault(heading, {}).setdefault(case, set()).add(record["backend"])
    grouped = [
        [
            reason,
            ", ".join(sorted(set().union(*cases.values()))),
            " ".join(f"`{case}`" for case in sorted(cases)),
        ]
        for reason, cases in sorted(failures.items())
    ]
    no_hardware = not any(record["evidence"].startswith("hardware") for record in records)
    return (
        f"{HEADER}# Cases passed\n\n"
        + "No row rests on accelerator hardware, NVIDIA's included.\n\n" * no_hardware
        + table(["backend", "rests on", "torch", "Python", "passed"], rows)
        + "\nA row's total includes the library cases where those libraries were installed.\n\n"
        + table(["rests on", "meaning"], EVIDENCE.items())
        + "\n## Failures, by reason\n\n"
        + table(["reason", "backends", "cases"], grouped)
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
        "The words are explained in [How it works](../docs/how-it-works.md#fidelity). A vendor's column comes from\n"
        "its source and is exercised on the simulator under that vendor's profile, not on hardware. At run time the\n"
        "answer follows what the installed plugin really has.\n\n"
        + table(
            ["name", *NAME_COLUMNS, "where not direct"],
            [evidence, *(rows[name] for name in sorted(rows))],
        )
    )


def main():
    for name, text in (("CASES.md", cases_page()), ("NAMES.md", names_page())):
        path = HERE / name
        if "--check" not in sys.argv:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path} is stale. Run: python -m compat_matrix.render")


if __name__ == "__main__":
    main()
