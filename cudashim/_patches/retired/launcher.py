"""`torch.distributed.launch` passes `--local-rank`, and scripts before torch 2 define only
`--local_rank`.

The script's own parser knows which it wants, so with argparse the argument is renamed as it is
parsed. That holds for `parse_known_args` too, which would otherwise leave every rank at the
default, and so on one card. For other parsers, the launcher goes by the script's text.
"""

from __future__ import annotations

import os
import sys
from types import ModuleType
from typing import Any

from ..._core import ledger, state
from .records import Change, Retired
from .serving import audience

_NEW, _OLD = "--local-rank", "--local_rank"


def _serve_argparse(argparse: ModuleType, record: Change) -> None:
    launched = f"{_NEW}={os.environ.get('LOCAL_RANK')}"
    if launched not in sys.orig_argv:
        return
    parse = argparse.ArgumentParser._parse_known_args

    def _parse_known_args(self: Any, words: list[str], *args: Any, **kwargs: Any) -> Any:
        options = self._option_string_actions
        if launched in words and _OLD in options and _NEW not in options and state.settings.retired:
            audience.account(record)
            words = [word.replace(_NEW, _OLD) if word == launched else word for word in words]
        return parse(self, words, *args, **kwargs)

    ledger.set_attribute(argparse.ArgumentParser, "_parse_known_args", _parse_known_args)


def _knows_only_the_old_name(script: str) -> bool:
    """Whether a script names the old option in a string, as click's, absl's and optparse's do."""
    import re

    try:
        with open(script, "rb") as file:
            source = file.read()
    except OSError:
        return False
    old = rb"""["']--local_rank\b|DEFINE_integer\(\s*["']local_rank["']"""
    return b"local-rank" not in source and re.search(old, source) is not None


def _serve_launcher(run: ModuleType, record: Change) -> None:
    configure = run.config_from_args

    def config_from_args(args: Any) -> Any:
        config, command, words = configure(args)
        # The launcher's own argument comes just before the script's.
        place = len(words) - len(args.training_script_args) - 1
        is_passed = place >= 0 and words[place].startswith(f"{_NEW}=")
        if is_passed and state.settings.retired and _knows_only_the_old_name(args.training_script):
            audience.account(record)
            words[place] = words[place].replace(_NEW, _OLD)
        return config, command, words

    ledger.set_attribute(run, "config_from_args", config_from_args)


RETIRED: list[Retired] = [
    Change("argparse:ArgumentParser", "torch 2.0", "with only `--local_rank`", _serve_argparse),
    Change("torch.distributed.run", "torch 2.0", "passing `--local_rank`", _serve_launcher),
]
