"""A result file's figures and tables, in Markdown."""

import collections
import re


def _outcomes(record, judge):
    """Each test's file and name, its verdict, and the reason for a failure or a skip."""
    for file, tests in record["files"].items():
        for name, (result, detail) in tests.items():
            verdict = judge.verdict(name, result, detail)
            explain = judge.cause_of if verdict == "failed" else judge.reason_to_skip
            yield file, name, verdict, explain(name, detail)


def _counts(record, judge):
    counts = collections.defaultdict(collections.Counter)
    for file, _, verdict, why in _outcomes(record, judge):
        counts[file][verdict] += 1
        counts[file]["internal"] += verdict == "failed" and why.internal
    return counts


def _share(passed, total):
    # Rounded down, so that a figure never reaches a bar that the count does not.
    return f"{passed:,} of {total:,} ({1000 * passed // max(total, 1) / 10}%)"


def summary(record, judge):
    counts = sum(_counts(record, judge).values(), collections.Counter())
    passed, total = counts["passed"], counts["passed"] + counts["failed"]
    text = f"On {record['backend']}, with torch {record['torch']}, {_share(passed, total)} pass."
    if internal := counts["internal"]:
        text += (
            f" Without the {internal} failures that test NVIDIA's own internals, "
            f"{_share(passed, total - internal)} pass."
        )
    return text


def code(text):
    """A test's own words, as text that can neither leave its cell nor become markup."""
    plain = "".join(c if c.isprintable() and c not in "`|" else " " for c in text)
    return f"`{plain}`"


def _table(heads, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def _by_file(record, judge):
    totals = record.get("totals")
    heads = ["File", "Passed", "Failed", "Of those, NVIDIA's internals", "Skipped"]
    rows = []
    for file, count in sorted(_counts(record, judge).items()):
        figures = [count[kind] for kind in ("passed", "failed", "internal", "skipped")]
        rows.append([code(file), *figures, *([f"{totals[file]:,}"] if totals else [])])
    return _table(heads + ["Drawn from"] * bool(totals), rows)


def _failures(record, judge, internal):
    """A test function is named once, with the number of its combinations that fail."""
    functions = collections.defaultdict(collections.Counter)
    for _, name, verdict, why in _outcomes(record, judge):
        if verdict == "failed" and why.internal == internal:
            functions[why.reason][re.split(r"\.|::", name.partition("[")[0])[-1]] += 1
    rows = []
    for reason, tests in sorted(functions.items(), key=lambda item: -item[1].total()):
        names = (code(name) + f" ({count})" * (count > 1) for name, count in tests.items())
        rows.append([reason, tests.total(), ", ".join(names)])
    return rows and _table(["Cause", "Count", "Tests"], rows)


def _skips(record, judge):
    outcomes = _outcomes(record, judge)
    rows = collections.Counter(why for *_, verdict, why in outcomes if verdict == "skipped")
    heads = ["Why an NVIDIA machine would skip it too", "Count"]
    return rows and _table(heads, rows.most_common())


def sections(record, judge):
    parts = {
        "Results": f"{summary(record, judge)}\n\n{_by_file(record, judge)}",
        "Failures": _failures(record, judge, internal=False),
        "Failures that test NVIDIA's own internals": _failures(record, judge, internal=True),
        "Skips": _skips(record, judge),
    }
    return "\n".join(f"## {title}\n\n{text}\n" for title, text in parts.items() if text)
