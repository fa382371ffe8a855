"""`cudashim pip install`, with the real pip, offline, in throwaway environments that borrow torch."""

import hashlib
import json
import os
import textwrap
from importlib import metadata

import pytest
import torch
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pip_harness import Environment, wheel

from cudashim._cli import requirements
from cudashim._cli.pip import wheels

TORCH = Version(metadata.version("torch"))


@pytest.fixture
def env(tmp_path):
    made = Environment(tmp_path)
    for name, version in (("torch", "2.1.0+cu118"), ("nvidia-cublas-cu12", "12.1")):
        wheel(made.wheels, name, version)
    return made


def test_a_repository_s_requirements(env):
    wheel(env.wheels, "einops", "0.8")
    wheel(env.wheels, "xformers", "0.0.22+cu118", "torch==2.1.0")
    wheel(env.wheels, "helper", "1.0", "xformers<0.0.23", "nvidia-cublas-cu12")
    wheel(env.wheels, "helper", "2.0")
    wheel(env.wheels, "model", "1.0", "torch==2.1.0", "helper; extra == 'fast'")
    wheel(env.wheels, "torchaudio", "2.1.0+cu118")
    wheel(env.wheels, "torchaudio", TORCH.base_version, f"torch=={TORCH.base_version}")
    files = {
        "requirements.txt": """\
            torch==2.1.0+cu118
            torchaudio==2.1.0+cu118
            -r more/base.txt
            -c more/limits.txt
            pycuda; sys_platform == "no such system"
            https://user:secret@example.invalid/flash_attn-2.5.8%2Bcu122torch2.1-cp39-cp39-linux_x86_64.whl
            git+https://example.invalid/NVIDIA/apex.git@6424da3b
            """,
        "more/base.txt": "model[fast]\nxformers==0.0.22+cu118\nnvidia-ml-py>=12\n",
        "more/limits.txt": "helper<2\ntorch==2.1.0\nnvidia-ml-py==12.535.77\ncupy==1\n",
    }
    for name, text in files.items():
        env.write(name, text)

    rehearsal = env.install("--dry-run", "-r", "requirements.txt")
    assert env.installed() == {} and "Would install" in rehearsal.stdout
    done = env.install("-r", "requirements.txt")

    expected = {"flash-attn": "2.5.8", "xformers": "0.0.22", "apex": "0.1", "model": "1.0"}
    expected |= {"helper": "1.0", "nvidia-ml-py": "12.535.77", "torchaudio": TORCH.base_version}
    assert {k: v for k, v in env.installed().items() if k != "einops"} == expected
    assert not (env.site / "xformers").exists()
    assert done.stderr == rehearsal.stderr and "ERROR" not in done.stderr
    assert f"torch==2.1.0+cu118: kept torch {TORCH}" in done.stderr
    assert f"torch==2.1.0 (for model 1.0): kept torch {TORCH}" in done.stderr
    assert "nvidia-cublas-cu12 (for helper 1.0): left out" in done.stderr
    assert "apex.git@6424da3b: replaced by cudashim's stand-in" in done.stderr
    assert "secret" not in done.stdout + done.stderr
    assert all((env.folder / name).read_text() == textwrap.dedent(files[name]) for name in files)

    probe = """if True:
        from importlib import metadata, util
        print(bool(util.find_spec("pynvml")), metadata.packages_distributions().get("pynvml"))
    """
    shimmed = ("-m", "cudashim.run", "-c", probe)
    assert env.python(*shimmed).stdout == "True ['nvidia-ml-py']\n"
    assert env.python("-c", probe).stdout.startswith("False")
    env.python("-m", "cudashim", "pip", "uninstall", "-y", "nvidia-ml-py")
    assert env.python(*shimmed).stdout == "False None\n"


def test_cuda_only_requirements_are_named_and_the_rest_installed(env):
    wheel(env.wheels, "cupy-cuda12x", "13.0")
    wheel(env.wheels, "model", "1.0", "cupy-cuda12x")
    wheel(env.wheels, "picky", "2.0", "tensorrt", "model>1")  # looked at, and passed over
    wheel(env.wheels, "picky", "1.0")
    env.write("simple-knn/knn.cu", "")
    env.write("simple-knn/setup.py", "raise SystemExit('must not be built')")
    done = env.install("picky", "model", "deep_gemm==2", "./simple-knn", status=1)
    assert env.installed() == {"model": "1.0", "picky": "1.0"}
    last = done.stderr.splitlines()[-1]
    assert all(name in last for name in ("deep_gemm==2", "simple-knn", "cupy-cuda12x"))
    assert "tensorrt" not in done.stderr


def test_the_plugin_is_kept_against_upgrades_and_pins(env):
    entry = {"vendor_x-1.0.dist-info/entry_points.txt": "[torch.backends]\nx = os:getpid\n"}
    env.python("-m", "pip", "install", wheel(env.wheels, "vendor-x", "1.0", files=entry))
    wheel(env.wheels, "vendor-x", "2.0")
    wheel(env.wheels, "model", "1.0", "vendor-x>=2", "torch")
    env.install("--force-reinstall", "-U", "model", "vendor_x", "torch")
    assert env.installed() == {"model": "1.0", "vendor-x": "1.0"}


def test_a_vendor_s_port_stays_and_nvidia_s_build_goes(env):
    nvidia = {"xformers/__init__.py": "", "xformers/_C.so": "\0libtorch_cuda.so\0"}
    env.python("-m", "pip", "install", wheel(env.wheels, "xformers", "0.0.25", files=nvidia))
    env.install(str(wheel(env.wheels, "flash-attn", "2.6.3+mlu")))
    done = env.install("flash-attn==2.8.0", "xformers")
    assert env.installed() == {"flash-attn": "2.6.3+mlu", "xformers": "0.0.25"}
    assert "kept flash-attn 2.6.3+mlu" in done.stderr
    assert os.listdir(env.site / "cudashim-provides") == ["xformers"]
    assert not (env.site / "xformers/_C.so").exists()


def test_a_locked_file_keeps_its_hashes(env):
    digest = hashlib.sha256(wheel(env.wheels, "model", "1.0", "torch").read_bytes()).hexdigest()
    other = f"--hash=sha256:{'0' * 64}"
    locked = f"torch==2.1.0 \\\n {other}\nxformers==0.0.22 {other}\nmodel==1.0 "
    env.write("wrong.txt", locked + other)
    assert "DO NOT MATCH" in env.install("-r", "wrong.txt", status=1).stderr
    env.write("right.txt", f"{locked}--hash=sha256:{digest}")
    env.install("-r", "right.txt")
    assert env.installed() == {"model": "1.0", "xformers": "0.0.22"}


BACKEND = """\
import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    import torch
    {check}
    with zipfile.ZipFile(folder + "/{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("{name}.txt", f"{{torch.__version__}} {{torch.cuda.is_available()}}")
        wheel.writestr("{name}-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\nRequires-Dist: xformers\\n")
        wheel.writestr("{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("{name}-1.dist-info/RECORD", "")
    return "{name}-1-py3-none-any.whl"
build_editable = build_wheel
"""


def project(env, name, check):
    env.write(f"{name}/backend.py", BACKEND.format(name=name, check=check))
    env.write(
        f"{name}/pyproject.toml",
        """\
        [build-system]
        requires = ["torch==2.1.0"]
        build-backend = "backend"
        backend-path = ["."]
        """,
    )


def test_an_isolated_build_sees_the_installed_torch_with_cuda(env):
    project(env, "asks", "assert torch.cuda.is_available()")
    env.install("-e", "./asks")
    assert env.installed().keys() == {"asks", "xformers"}
    assert (env.site / "asks.txt").read_text() == f"{torch.__version__} True"


CUDA_EXTENSION = "from torch.utils.cpp_extension import CUDAExtension; CUDAExtension('k', ['k.cu'])"


def test_a_build_with_a_path_for_no_cuda_takes_it(env):
    project(env, "either", f"if torch.cuda.is_available(): {CUDA_EXTENSION}")
    done = env.install("./either")
    assert (env.site / "either.txt").read_text() == f"{torch.__version__} False"
    assert "either: built as on a machine without CUDA" in done.stderr
    assert "can be provided" not in done.stderr


def test_mambas_build_is_told_to_leave_out_its_extension_and_its_download(env):
    switches = "os.getenv('MAMBA_FORCE_BUILD'), os.getenv('MAMBA_SKIP_CUDA_BUILD')"
    project(env, "mamba_ssm", f"import os; assert ({switches}) == ('TRUE', 'TRUE')")
    env.install("./mamba_ssm")
    assert (env.site / "mamba_ssm.txt").exists()


def test_a_build_that_needs_cuda_is_left_out(env):
    project(env, "kernels", "raise NotImplementedError('no toolkit')")
    env.write("kernels/src/k.cu", "")
    wheel(env.wheels, "model", "1.0")
    done = env.install("./kernels", "model", status=1)
    assert env.installed() == {"model": "1.0"}
    *_, named, advice = done.stderr.splitlines()
    assert named.endswith("/kernels")
    assert advice.endswith("Run: cudashim pip --provide nvcc (the rest as before)")


def test_provide_reaches_the_build(env):
    project(env, "kernels", CUDA_EXTENSION)
    done = env.install("--provide", "nvcc", "./kernels")
    assert (env.site / "kernels.txt").read_text() == f"{torch.__version__} True"
    assert "without" not in done.stderr


def test_on_nvidia_it_is_plain_pip(env):
    wheel(env.wheels, "xformers", "0.0.22", "nvidia-cublas-cu12")
    done = env.install("--backend=cuda", "--dry-run", "--quiet", "--report", "-", "xformers")
    chosen = [item["download_info"]["url"] for item in json.loads(done.stdout)["install"]]
    assert len(chosen) == 2 and all(url.startswith(env.wheels.as_uri()) for url in chosen)
    assert "cudashim" not in done.stderr


def test_pip_s_own_failures_come_through(env):
    done = env.install("flash-attn>2.7", "flash-attn<2.6", status=1)
    assert "flash-attn" in done.stderr and "Traceback" not in done.stderr
    assert "Could not open" in env.install("-r", "absent.txt", status=1).stderr
    assert "legacy" in env.install("--use-deprecated=legacy-resolver", "torch", status=2).stderr
    assert env.installed() == {}


@pytest.mark.parametrize(
    "specifier",
    "==2.5.8 ==2.5.* <2 <2.7 >2.6.1,<2.7 >=3 >2.8.3 ~=2.3.1 !=2.8.3 ==2.7.4.post1 ==3.0.0b1".split(),
)
def test_the_claimed_version_is_one_that_was_allowed(specifier):
    assert SpecifierSet(specifier).contains(wheels.version_for(specifier, "2.8.3"))


def test_requirement_lines_as_people_write_them():
    text = (
        "\ufeffTorch == 2.1.0 \\\r\n  --hash=sha256:00  # why\r\n\r\n# nothing\r\n-rbase.txt\r\n"
        "-e git+ssh://git@host/Dao-AILab/flash-attention.git@v2.5.8\r\n"
        "git+https://host/Dao-AILab/flash-attention#subdirectory=hopper\r\n"
        "https://host/facebookresearch/xformers/archive/refs/tags/v0.0.20.zip ; os_name == 'nt'\r\n"
        "submodules/simple-knn\r\nnot a requirement\r\n"
    )
    found = [
        (line.number, line.need[:2] if line.need else line.value)
        for line in requirements.lines_of(text)
    ]
    assert found == [
        (1, ("torch", "==2.1.0")),
        (5, "base.txt"),
        (6, ("flash-attention", "==2.5.8")),
        (7, ("flash-attn-3", "")),
        (8, ("xformers", "==0.0.20")),
        (9, ("simple-knn", "")),
        (10, None),
    ]
