"""Write README.md from results.json: python -m compat_matrix.pytorch_tests.render"""

import collections
import json
from pathlib import Path

from . import causes

HERE = Path(__file__).parent
MARK = "<!-- The rest is written by `python -m compat_matrix.pytorch_tests.render`. -->"


def outcomes(record):
    """Each test's file and name, its verdict, and what it said."""
    for file, tests in record["files"].items():
        for name, (result, detail) in tests.items():
            yield file, name, causes.verdict(result, detail), detail


def _share(passed, total):
    # Rounded down, so that a figure never reaches a bar that the count does not.
    return f"{passed:,} of {total:,} ({1000 * passed // max(total, 1) / 10}%)"


def summary(record):
    counts = collections.Counter()
    for _, name, verdict, _ in outcomes(record):
        counts[verdict] += 1
        counts["internal"] += verdict == "failed" and causes.cause_of(name).internal
    total = counts["passed"] + counts["failed"]
    return (
        f"On {record['backend']}, with torch {record['torch']}, {_share(counts['passed'], total)} "
        f"pass. Without the {counts['internal']} failures that test NVIDIA's own internals, "
        f"{_share(counts['passed'], total - counts['internal'])} pass."
    )


def _code(text):
    """A test's own words, as text that can neither leave its cell nor become markup."""
    plain = "".join(c if c.isprintable() and c not in "`|" else " " for c in text)
    return f"`{plain}`"


def _by_file(record):
    yield "| File | Passed | Failed | Of those, NVIDIA's internals | Skipped |"
    yield "|---|---|---|---|---|"
    counts = collections.defaultdict(collections.Counter)
    for file, name, verdict, _ in outcomes(record):
        counts[file][verdict] += 1
        counts[file]["internal"] += verdict == "failed" and causes.cause_of(name).internal
    for file, count in sorted(counts.items()):
        figures = (str(count[kind]) for kind in ("passed", "failed", "internal", "skipped"))
        yield f"| {_code(file)} | {' | '.join(figures)} |"


def _failures(record, internal):
    names = collections.defaultdict(list)
    for _, name, verdict, _ in outcomes(record):
        if verdict == "failed" and (cause := causes.cause_of(name)).internal == internal:
            names[cause.reason].append(_code(name.partition(".")[2]))
    yield "| Cause | Count | Tests |\n|---|---|---|"
    for reason, tests in sorted(names.items(), key=lambda item: -len(item[1])):
        yield f"| {reason} | {len(tests)} | {', '.join(tests)} |"


def _skips(record):
    reasons = collections.Counter(
        causes.reason_to_skip(detail)
        for _, _, verdict, detail in outcomes(record)
        if verdict == "skipped"
    )
    yield "| Why an NVIDIA machine would skip it too | Count |\n|---|---|"
    for reason, count in reasons.most_common():
        yield f"| {reason} | {count} |"


def page(record):
    introduction = (HERE / "README.md").read_text().partition(MARK)[0]
    parts = [
        introduction + MARK,
        "## Results",
        summary(record),
        "\n".join(_by_file(record)),
        "## Failures",
        "\n".join(_failures(record, internal=False)),
        "## Failures that test NVIDIA's own internals",
        "\n".join(_failures(record, internal=True)),
        "## Skips",
        "\n".join(_skips(record)),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    text = page(json.loads((HERE / "results.json").read_text()))
    (HERE / "README.md").write_text(text)
