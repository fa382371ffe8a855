"""Where this interpreter keeps installed packages, as opposed to a program's own files."""

from __future__ import annotations

import functools
import os
import site


@functools.cache
def package_folders() -> tuple[str, ...]:
    """The site folders, each with a separator at its end, for `str.startswith`."""
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    spellings = (spell(folder) for folder in folders for spell in (str, os.path.realpath))
    return tuple(dict.fromkeys(folder + os.sep for folder in spellings))
