"""Throwaway environments, packages and loopback indexes for the tests of `cudashim pip`."""

import hashlib
import http.server
import io
import json
import os
import subprocess
import sys
import tarfile
import textwrap
import threading
import venv
import zipfile
from importlib import metadata
from pathlib import Path

from harness import ROOT, environment
from packaging import tags

HERE = str(next(tag for tag in tags.sys_tags()))  # the tag of a compiled wheel that installs
OLD_PYTHON = "cp36-cp36m-manylinux1_x86_64"
PURE = "py3-none-any"


def wheel(folder, name, version, *requires, files=None, tag=PURE):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = [f"Name: {name}", f"Version: {version}", "Provides-Extra: fast"]
    fields += [f"Requires-Dist: {needed}" for needed in requires]
    files = {
        **(files or {f"{name.replace('-', '_')}/__init__.py": "REAL = True\n"}),
        f"{stem}.dist-info/METADATA": "Metadata-Version: 2.1\n" + "\n".join(fields) + "\n",
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{stem}.dist-info/RECORD": "",
    }
    files[f"{stem}.dist-info/RECORD"] = "".join(f"{path},,\n" for path in files)
    path = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(member, text)
    return path


def source_files(folder, name, version, first="", tools=()):
    """A project whose build needs only `tools`. It runs the code `first`, then hands over a wheel."""
    built = wheel(folder, name, version)
    backend = f"""\
{first}
def build_wheel(folder, config_settings=None, metadata_directory=None):
    open(folder + "/{built.name}", "wb").write({built.read_bytes()!r})
    return "{built.name}"
"""
    built.unlink()
    system = f'[build-system]\nrequires = {list(tools)}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    return {"backend.py": backend, "pyproject.toml": system}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def commit(folder, day="2020-12-02"):
    """Make a folder a git checkout whose last commit is from that day."""
    when = f"{day}T12:00:00Z"
    env = {**os.environ, "GIT_AUTHOR_DATE": when, "GIT_COMMITTER_DATE": when}
    env["GIT_CONFIG_GLOBAL"] = os.devnull
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--allow-empty", "-m", "last"]):
        subprocess.run([*git, *arguments], env=env, check=True, capture_output=True)


class Index:
    """A package index on loopback. Any path that ends in `/NAME/` is that package's page."""

    def __init__(self, folder):
        self.folder, self.days, self.requests = folder, {}, []
        folder.mkdir()
        index = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                index.requests.append(self.path)
                kind, body = index.answer(self.path.partition("?")[0].replace("%2B", "+"))
                self.send_response(200 if body else 404)
                self.send_header("Content-Type", kind)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self.server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server.server_port}"
        self.url = f"http://{self.host}/simple"
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def answer(self, path):
        last = path.rstrip("/").rpartition("/")[2]
        if last == "all.html":
            links = (f'<a href="/files/{name}">{name}</a>' for name in self.days)
            return "text/html", "".join(links).encode()
        if last in self.days:
            return "application/octet-stream", (self.folder / last).read_bytes()
        files = [
            {"filename": name, "url": f"/files/{name}", "hashes": {}}
            | ({"upload-time": f"{day}T12:00:00.000000Z"} if day else {})
            for name, day in self.days.items()
            if name.startswith(f"{last.replace('-', '_')}-")
        ]
        page = {"meta": {"api-version": "1.1"}, "name": last, "files": files}
        return "application/vnd.pypi.simple.v1+json", json.dumps(page).encode() if files else b""

    def add(self, name, version, day=None, *requires, code=None, **options):
        files = {f"{name.replace('-', '_')}/__init__.py": code} if code else None
        path = wheel(self.folder, name, version, *requires, **{"files": files, **options})
        self.days[path.name] = day
        return path

    def add_source(self, name, version, day=None, **options):
        path = self.folder / f"{name}-{version}.tar.gz"
        with tarfile.open(path, "w:gz") as archive:
            for member, text in source_files(self.folder.parent, name, version, **options).items():
                entry = tarfile.TarInfo(f"{name}-{version}/{member}")
                entry.size = len(text.encode())
                archive.addfile(entry, io.BytesIO(text.encode()))
        self.days[path.name] = day

    def url_of(self, path):
        return f"http://{self.host}/files/{path.name}"

    def downloads(self):
        return [path.rpartition("/")[2] for path in self.requests if path.startswith("/files/")]

    def close(self):
        self.server.shutdown()
        self.server.server_close()


class Environment:
    """A virtual environment in which pip finds only what a test offers.

    It borrows every package of this one. With `torch`, it has only what cudashim needs, and a
    distribution called torch of that version. CUDASHIM_TEST_PIP names a folder with another pip.
    """

    def __init__(self, folder, torch=None):
        self.folder, self.wheels = folder, folder / "wheels"
        self.wheels.mkdir()
        venv.create(folder / "venv", symlinks=True)
        (self.site,) = (folder / "venv").glob("lib/*/site-packages")
        borrowed = [path for path in sys.path if path.endswith("-packages")]
        if torch:
            borrowed = [str(folder / "borrowed")]
            (folder / "borrowed").mkdir()
            for name in ("pip", "packaging", "wrapt"):
                (folder / "borrowed" / name).symlink_to(
                    metadata.distribution(name).locate_file(name)
                )
            files = {"torch/__init__.py": "", "torch/version.py": f"__version__ = {torch!r}"}
            self.put(wheel(folder, "torch", torch, "typing-extensions>=4.10", files=files))
        paths = [*filter(None, [os.environ.get("CUDASHIM_TEST_PIP")]), str(ROOT), *borrowed]
        (self.site / "borrowed.pth").write_text("\n".join(paths))
        self.variables = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(self.wheels)}
        self.indexes = []

    def index(self):
        """A new index. The first is the one in pip's configuration."""
        self.indexes.append(Index(self.folder / f"index-{len(self.indexes)}"))
        self.variables = {"PIP_INDEX_URL": self.indexes[0].url}
        return self.indexes[-1]

    def put(self, path):
        """Install a wheel, without the second that pip would take."""
        zipfile.ZipFile(path).extractall(self.site)

    def python(self, *arguments, status=0, cwd=None):
        ours = ("PIP_", "UV_")
        env = {name: value for name, value in environment().items() if not name.startswith(ours)}
        env.update(PIP_CONFIG_FILE=os.devnull, PIP_DISABLE_PIP_VERSION_CHECK="1")
        env.update(PIP_NO_CACHE_DIR="1", PIP_RETRIES="0", no_proxy="127.0.0.1", **self.variables)
        env["PATH"] = f"{self.folder / 'venv/bin'}{os.pathsep}{env['PATH']}"
        command = [self.folder / "venv/bin/python", *arguments]
        done = subprocess.run(
            command, env=env, cwd=cwd or self.folder, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def install(self, *arguments, **options):
        return self.python("-m", "cudashim", "pip", "install", *arguments, **options)

    def write(self, name, text):
        path = Path(self.folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def installed(self):
        found = metadata.distributions(path=[str(self.site)])
        return {item.name.replace("_", "-"): item.version for item in found}

    def close(self):
        for index in self.indexes:
            index.close()


def last_line(done):
    return done.stderr.splitlines()[-1]
