"""The table of retired interfaces, from their records."""

from collections import defaultdict

from cudashim._patches import retired
from cudashim._patches.retired.records import Call, Change, Gone, dotted


def _order(release):
    package, version = release.split()
    return package.lower(), tuple(map(int, version.split(".")))


def page(header, table):
    served, gone = defaultdict(list), []
    for record in sorted(retired.all_records(), key=lambda record: _order(record.removed)):
        if isinstance(record, Gone):
            gone.append([f"`{dotted(record)}`", record.removed, record.advice])
        else:
            spelling = record.spelling if isinstance(record, (Call, Change)) else ""
            served[record.removed, spelling].append(f"`{dotted(record)}`")
    rows = [[release, ", ".join(names), spelling] for (release, spelling), names in served.items()]
    return (
        f"{header}# Retired interfaces\n\n"
        "[Old programs](../docs/reference/old-programs.md) explains the rule. The release is the "
        "first in which the old spelling raises, to within the gaps between the releases that were "
        "compared.\n\n## Served\n\n"
        + table(["removed in", "names", "only"], rows)
        + "\n## Not served\n\n"
        + table(["name", "removed in", "what to do"], gone)
    )
