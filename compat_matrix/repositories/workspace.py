"""A fresh environment and a copy of one checkout, and the running of commands in them."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

from .judge import Stopped, stopping_line
from .row import Row

# These programs download and report usage, so they get a network of their own with only loopback.
_NO_NETWORK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
_OFFLINE = {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "disabled", "MASTER_ADDR": "127.0.0.1"}
_LIST_PACKAGES = """import importlib.metadata as m, json
print(json.dumps(dict(sorted((d.metadata["Name"].lower(), d.version) for d in m.distributions()))))
"""
_SECONDS_TO_STOP = 20


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


class Workspace:
    def __init__(self, root: Path, row: Row, timeout: float) -> None:
        self.root, self.timeout = root, timeout
        self.environment, self.checkout = root / "venv", root / "checkout"
        self.folder = self.checkout / row.folder

    def create(self, base: Path, checkout: Path) -> None:
        """The packages of `base` are hard links, which pip replaces and never writes through."""
        shutil.rmtree(self.root, ignore_errors=True)
        shutil.copytree(checkout, self.checkout, symlinks=True)
        venv = [base / "bin/python", "-m", "venv", "--without-pip", self.environment]
        subprocess.run(venv, check=True)
        shutil.copytree(
            base / "lib", self.environment / "lib", copy_function=_link_or_copy, dirs_exist_ok=True
        )
        for script in (base / "bin").iterdir():
            if not (target := self.environment / "bin" / script.name).exists():
                shutil.copy(script, target)
                if (text := script.read_bytes()).startswith(b"#!"):
                    target.write_bytes(text.replace(bytes(base), bytes(self.environment), 1))

    def keep(self, name: str) -> None:
        self._copy(self.checkout, self.root / name)

    def go_back_to(self, name: str) -> None:
        self._copy(self.root / name, self.checkout)

    def _copy(self, source: Path, target: Path) -> None:
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(source, target, symlinks=True)

    def packages(self) -> dict[str, str]:
        python = self.environment / "bin/python"
        return json.loads(subprocess.check_output([python, "-P", "-c", _LIST_PACKAGES]))

    def run(
        self,
        line: str,
        log: str,
        *,
        network: bool = False,
        until: str = "",
        variables: dict[str, str] | None = None,
    ) -> str:
        """All that a line of bash prints, which is kept in LOG.log. `Stopped` if it fails."""
        settings = {
            "CUDASHIM_CACHE_DIR": str(self.root.parent / "cache"),
            **os.environ,
            "PATH": f"{self.environment}/bin{os.pathsep}{os.environ['PATH']}",
            "VIRTUAL_ENV": str(self.environment),
            "PYTHONUNBUFFERED": "1",
            "TORCH_HOME": str(self.root / "torch"),
            "HF_HOME": str(self.root.parent / "huggingface"),
            **({} if network else {**_OFFLINE, "HOME": str(self.root / "home")}),
            **(variables or {}),
        }
        path = self.root / f"{log}.log"
        with open(path, "wb") as file:
            process = subprocess.Popen(
                [*([] if network else _NO_NETWORK), "bash", "-c", line],
                cwd=self.folder,
                env=settings,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
                # A shell starts its background jobs with Ctrl-C ignored, and children inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        try:
            interrupted = self._wait(process, path, until)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output = path.read_text(encoding="utf-8", errors="replace")
        if process.returncode and not interrupted:
            raise Stopped(stopping_line(output, self.checkout))
        return output

    def _wait(self, process: subprocess.Popen, log: Path, until: str) -> bool:
        """Whether it was ended with Ctrl-C."""
        deadline = time.monotonic() + self.timeout
        while process.poll() is None:
            if until and re.search(until, log.read_text(errors="replace"), re.MULTILINE):
                os.killpg(process.pid, signal.SIGINT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_SECONDS_TO_STOP)
                return True
            if time.monotonic() > deadline:
                raise Stopped(f"not finished after {self.timeout:g} s")
            time.sleep(0.1)
        return False
