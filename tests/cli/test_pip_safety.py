"""`cudashim pip` installs only what the user meant. The indexes are served on loopback."""

import json
import os
import shutil

import pytest
from pip_harness import Environment, commit, last_line, sha256, source_files

from cudashim._catalog import distributions
from cudashim._catalog.packages import STAND_INS
from cudashim._cli import requirements
from cudashim._cli.pip import identity
from cudashim._core import output

TORCH = {"torch": "2.9.0+cpu"}


@pytest.fixture
def env(tmp_path):
    made = Environment(tmp_path, torch=TORCH["torch"])
    yield made
    made.close()


@pytest.mark.parametrize("configured", [False, True])
def test_an_index_that_looks_like_cuda_s_is_still_the_only_source(env, configured):
    public, private = env.index(), env.index()
    public.add("acme-ops", "99.0")
    private.add("acme-ops", "1.0+cu121", None, "torch==2.1.0")
    private.add("torch", "2.1.0+cu121")
    url = f"http://{private.host}/whl/cu121"
    if configured:
        env.variables["PIP_INDEX_URL"] = url
    env.install(*([] if configured else ["-i", url]), "acme-ops", "torch")
    assert env.installed() == {**TORCH, "acme-ops": "1.0+cu121"} and public.requests == []


def test_an_index_with_only_cuda_builds_is_not_swapped_for_another(env):
    public, cuda = env.index(), env.index()
    public.add("torchvision", "0.24.0")
    cuda.add("torchvision", "0.24.0+cu121")
    done = env.install("-i", f"http://{cuda.host}/whl/cu121", "torchvision", status=1)
    assert "only its +cu121 build" in last_line(done) and "where torch came from" in last_line(done)
    assert env.installed() == TORCH and public.requests == []


def test_a_page_of_wheels_gives_the_build_that_fits_torch(env):
    index, page = env.index(), env.index()
    index.add("torchaudio", "2.9.0")
    for tag in ("cu126", "rocm6.4", "xpu", "cpu"):
        page.add("torchvision", f"0.24.0+{tag}")
    page.add("torchaudio", "2.9.0+cu126")
    env.install("-f", f"http://{page.host}/all.html", "torchvision==0.9.0+cu111", "torchaudio")
    assert env.installed() == {**TORCH, "torchvision": "0.24.0+cpu", "torchaudio": "2.9.0"}


def test_a_url_with_a_hash_is_checked_or_refused(env):
    index = env.index()
    cuda, fitting = index.add("torchvision", "0.16.0+cu118"), index.add("torchvision", "0.24.0")
    env.write("cuda.txt", f"torch\n{index.url_of(cuda)}#sha256={sha256(cuda)}\n")
    done = env.install("-r", "cuda.txt", status=1)
    assert "(cuda.txt, line 2) cannot be used" in last_line(done) and index.downloads() == []
    done = env.install(f"{index.url_of(fitting)}#sha256={sha256(cuda)}", status=1)
    assert "does not match" in last_line(done) and env.installed() == TORCH


def test_a_lock_file_installs_or_names_every_line_to_change(env):
    index = env.index()
    old, fitting = (
        index.add("torchvision", "0.16.0"),
        index.add("torchvision", "0.24.1", None, "torch==2.9.1"),
    )
    typing = index.add("typing-extensions", "4.5.0")
    index.add("typing-extensions", "4.10.0")
    torch = f"torch==2.1.0 --hash=sha256:{'0' * 64}\n"
    env.write(
        "old.txt",
        f"{torch}torchvision==0.16.0 --hash=sha256:{sha256(old)}\n"
        f"typing-extensions==4.5.0 --hash=sha256:{sha256(typing)}\n",
    )
    line = last_line(env.install("-r", "old.txt", status=1))
    assert "torchvision==0.16.0 (old.txt, line 2)" in line and "torchvision==0.24.*" in line
    assert "(old.txt, line 3) cannot be used, since torch needs typing-extensions>=4.10" in line
    env.write("new.txt", f"{torch}torchvision==0.24.1 --hash=sha256:{sha256(fitting)}\n")
    env.install("-r", "new.txt")
    assert env.installed() == {**TORCH, "torchvision": "0.24.1"}


def repository(env, path, name, *more):
    for file, text in {**source_files(env.folder, name, "7.0"), **dict.fromkeys(more, "")}.items():
        env.write(f"{path}/{file}", text)
    commit(env.folder / path)
    return f"git+{(env.folder / path).as_uri()}"


def test_a_namesake_is_installed_and_a_fork_is_stood_in_for(env):
    private = env.index()
    private.add("apex", "3.0")
    private.add("pynvml", "99.0")
    private.add("flash-attn", "2.6.3+das.opt1")
    env.install("apex==3.0", "pynvml", "flash-attn", repository(env, "acme/xformers", "xformers"))
    real = {"apex": "3.0", "pynvml": "99.0", "flash-attn": "2.6.3+das.opt1", "xformers": "7.0"}
    assert env.installed() == {**TORCH, **real} and not (env.site / "cudashim-provides").exists()
    shutil.rmtree(env.site / "apex"), shutil.rmtree(env.site / "apex-3.0.dist-info")
    env.install(repository(env, "someone/apex", "apex", "apex/amp/__init__.py"))
    assert os.listdir(env.site / "cudashim-provides") == ["apex"]


@pytest.mark.parametrize(
    "text, offer, is_original",
    [
        ("apex", None, True),
        ("apex==0.1", None, True),
        ("apex", "https://mirror/apex-0.9.10dev.tar.gz", True),
        ("apex==0.9.10dev", "https://mirror/apex-0.9.10dev.tar.gz", False),
        ("apex==3.0", None, False),
        ("apex", "https://host/apex-0.1-py3-none-any.whl", False),
        ("apex", "https://host/apex-0.1%2Bascend-cp311-cp311-linux_aarch64.whl", False),
        ("xformers==0.0.22+cu118", None, True),
        ("xformers", "https://host/xformers-0.0.22-cp311-cp311-linux_x86_64.whl", True),
        ("xformers", "https://host/xformers-3.0-py3-none-any.whl", False),
        ("xformers", "https://files.pythonhosted.org/a/xformers-1.0.tar.gz", True),
        ("flash-attn==2.6.3+mlu", None, False),
        ("sageattention==2.2.0", None, True),
        ("sageattention", "https://files.pythonhosted.org/a/sageattention-1.0.6.tar.gz", False),
        ("flash-attn-3", None, True),
        ("flash-attn-3==3.0.0b1", None, True),
        ("causal-conv1d>=1.4", None, True),
        ("nvidia-ml-py", "https://host/nvidia_ml_py-12.535.77-py3-none-any.whl", True),
    ],
)
def test_what_a_name_means(text, offer, is_original):
    assert identity.is_meant_by(requirements.parse(text), offer) is is_original


@pytest.mark.parametrize(
    "url, is_original",
    [
        ("git+https://github.com/NVIDIA/apex.git@22.04-dev#egg=apex", True),
        ("git+ssh://git@github.com/nvidia/apex", True),
        ("https://github.com/NVIDIA/apex/archive/refs/tags/23.08.zip", True),
        ("git+https://github.com/acme/apex.git@nvidia/apex", False),
        ("https://host/nvidia/apex-3.0-py3-none-any.whl", False),
    ],
)
def test_what_a_url_holds(url, is_original):
    assert identity.is_at("apex", STAND_INS["apex"], url) is is_original


def test_every_stand_in_that_pip_installs_can_be_told_from_a_namesake():
    for stand_in in STAND_INS.values():
        assert bool(stand_in.distributions) == (stand_in.name in distributions.ORIGINALS)
        for name in stand_in.distributions:
            assert name in distributions.NUMBERING or name.startswith("nvidia")
            assert identity.is_meant_by(requirements.parse(name), None)


def test_a_script_s_own_pip_keeps_torch(env):
    index = env.index()
    index.add("torch", "2.1.0")
    index.add("model", "1.0", None, "torch==2.1.0")
    pip = env.write(
        "venv/bin/pip",
        f"#!{env.folder}/venv/bin/python\nfrom pip._internal.cli.main import main\nexit(main())\n",
    )
    pip.chmod(0o755)
    script = "pip uninstall -y torch && python -m pip install torch==2.1.0 model"
    done = env.python("-m", "cudashim", "exec", "sh", "-c", script)
    assert env.installed() == {**TORCH, "model": "1.0"}
    assert "torch==2.1.0: kept torch 2.9.0+cpu" in done.stderr


def test_uv_is_refused_only_where_it_would_change_packages(env):
    env.write("venv/bin/uv", '#!/bin/sh\necho "ran $*"; cat $UV_CONSTRAINT\n').chmod(0o755)
    script = "uv pip list && uv -q pip install torch==2.1.0"
    done = env.python("-m", "cudashim", "exec", "sh", "-c", script, status=2)
    assert done.stdout == "ran pip list\ntorch===2.9.0+cpu\n"
    assert "uv was not run" in last_line(done) and "`pip install`" in last_line(done)


def test_no_credential_is_printed_or_reported(env):
    index = env.index()
    server = f"http://me@corp.example:SECRET@{index.host}"
    helper = index.add("helper", "1.0")
    index.add("model", "1.0", None, f"helper @ {server}/files/{helper.name}?token=SECRET")
    wanted = [f"{server}/files/cupy-9-py3-none-any.whl", f"git+{server}/NVIDIA/apex.git@v1"]
    options = ["-v", "--log", "log", "--report", "report.json", "-i", f"{server}/simple"]
    done = env.install(*options, *wanted, "model", status=1)
    failed = env.install(f"{server}/files/absent-1-py3-none-any.whl?sig=SECRET", status=1)
    written = [(env.folder / name).read_text() for name in ("log", "report.json")]
    for text in (done.stdout, done.stderr, failed.stdout, failed.stderr, *written):
        assert "SECRET" not in text and "corp.example" not in text, text
    assert f"http://****@{index.host}/NVIDIA/apex.git@v1: replaced" in done.stderr
    assert len(json.loads(written[1])["install"]) == 3 and "absent" in last_line(failed)


@pytest.mark.parametrize(
    "url, shown",
    [
        ("https://me@corp.example:SECRET@host/a", "https://****@host/a"),
        ("https://me:SE/CR@ET@host/a", "https://****@host/a"),
        ("https://me@corp:SEC/RET@host/a", "https://****@host/a"),
        ("git+https://SECRET@host:8443/a.git@v1", "git+https://****@host:8443/a.git@v1"),
        (
            "https://host/a?x=1&X-Amz-Signature=SECRET#egg=a",
            "https://host/a?x=1&X-Amz-Signature=****#egg=a",
        ),
    ],
)
def test_credentials_are_masked(url, shown):
    assert output.printable(f"from {url}, by me@home") == f"from {shown}, by me@home"
