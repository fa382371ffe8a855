"""Small seeded data with a pattern to learn: pictures, sounds and text."""

from __future__ import annotations

import json
import math
import random
import struct
import wave
import zlib
from pathlib import Path

WORDS = "the a red green cat dog bird sees finds likes small old house tree river near".split()


def write(path: str | Path, content: str | bytes) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def configuration(source: str, target: str, **changes: object) -> None:
    """Copy one of the repository's JSON files with some keys changed, at any depth."""

    def changed(pairs: dict) -> dict:
        return {key: changes.get(key, value) for key, value in pairs.items()}

    write(target, json.dumps(json.loads(Path(source).read_text(), object_hook=changed)))


def picture(path: str | Path, size: int, seed: int, kind: int = 0, alpha: bool = False) -> None:
    """A square PNG of a disc on a plain ground. `kind` picks the colours, `seed` the disc."""
    colours, shape = random.Random(f"kind {kind}"), random.Random(seed)
    disc, ground = (bytes(colours.randrange(256) for _ in range(3)) for _ in range(2))
    if alpha:
        disc, ground = disc + b"\xff", ground + b"\x00"
    centre = (shape.uniform(0.35, 0.65) * size, shape.uniform(0.35, 0.65) * size)
    radius = shape.uniform(0.2, 0.3) * size
    lines = b"".join(
        b"\0"
        + b"".join(disc if math.dist((x, y), centre) < radius else ground for x in range(size))
        for y in range(size)
    )
    header = struct.pack(">2I5B", size, size, 8, 6 if alpha else 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(lines), b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    write(path, b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def sound(path: str | Path, samples: int, seed: int, rate: int = 22050) -> None:
    """A 16-bit WAV file of a note with two overtones, over faint noise."""
    chance = random.Random(seed)
    step = 2 * math.pi * chance.uniform(200, 260) / rate
    values = (
        sum(math.sin(n * k * step) / k for k in (1, 2, 3)) * 8000 + chance.gauss(0, 200)
        for n in range(samples)
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, samples, "NONE", ""))
        file.writeframes(struct.pack(f"<{samples}h", *map(int, values)))


def sentences(count: int, seed: int) -> list[str]:
    """Each word is followed by one of two others."""
    chance, lines = random.Random(seed), []
    for _ in range(count):
        at, words = chance.randrange(len(WORDS)), []
        for _ in range(chance.randint(5, 9)):
            words.append(WORDS[at])
            at = (at + chance.choice((1, 2))) % len(WORDS)
        lines.append(" ".join(words))
    return lines
