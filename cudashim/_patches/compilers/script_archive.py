"""Change the devices in a TorchScript archive, which C++ reads and writes with no hook for it."""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Callable
from typing import Any

from ..._core import private


def _retag_pickle(data: bytes, rename: Callable[[str], str]) -> bytes:
    """Rename the location in each ("storage", type, key, location, size), and no other string."""
    import pickletools

    operations = list(pickletools.genops(data))
    ends = [position for _, _, position in operations[1:]] + [len(data)]
    pieces = [data[start:end] for (_, _, start), end in zip(operations, ends, strict=True)]
    memo: dict[Any, str] = {}
    strings: dict[int, str] = {}  # by operation
    changed = False

    def spell(text: str) -> bytes:
        return b"X" + struct.pack("<I", len(encoded := text.encode())) + encoded

    for n, (operation, value, _) in enumerate(operations):
        if operation.name == "BINUNICODE":
            strings[n] = str(value)
        elif operation.name.endswith("BINPUT") and n - 1 in strings:
            memo[value] = strings[n - 1]
        elif operation.name.endswith("BINGET") and value in memo:
            # Spelled out, since a location and an ordinary string may share one memo entry.
            strings[n] = memo[value]
            pieces[n] = spell(memo[value])
        elif operation.name == "BINPERSID":
            location = next(reversed(strings))
            if (renamed := rename(strings[location])) != strings[location]:
                pieces[location], changed = spell(renamed), True
    return b"".join(pieces) if changed else data


def retag(source: Any, rename: Callable[[str], str], code_device: str | None = None) -> Any:
    """A buffer with the storages' locations renamed, and `code_device` as cuda in the code.

    If there is nothing to change, it is `source` itself.
    """
    try:
        reader = private.PyTorchFileReader(
            source if isinstance(source, io.BytesIO) else str(source)
        )
    except RuntimeError:
        reader = None  # not an archive: torch says so better
    edits = {}
    for name in reader.get_all_records() if reader else ():
        if reader and name.endswith((".pkl", ".py")):
            before = after = reader.get_record(name)
            if name.endswith(".pkl"):
                after = _retag_pickle(before, rename)
            elif code_device:
                after = re.sub(
                    rb'(?<=torch\.device\(")%b(?=[:"])' % code_device.encode(), b"cuda", before
                )
            if after != before:
                edits[name] = after
    result = source
    if reader and edits:
        result = io.BytesIO()
        writer = private.PyTorchFileWriter(result)
        for name in reader.get_all_records():
            if name != ".data/serialization_id":  # the writer adds its own
                record = edits.get(name) or reader.get_record(name)
                writer.write_record(name, record, len(record))
        writer.write_end_of_file()
    if isinstance(result, io.BytesIO):
        result.seek(0)
    return result
