"""An old repository's requirements install, and import. The indexes are served on loopback."""

from datetime import date, timedelta

import pytest
from packaging.specifiers import SpecifierSet
from pip_harness import HERE, OLD_PYTHON, Environment, commit, last_line, sha256, wheel

from cudashim._cli import checkout, conda, releases
from cudashim._cli.releases import File

TORCH = {"torch": "2.9.0+cpu"}
MUST_NOT_BUILD = "raise SystemExit('this source was built')"


@pytest.fixture
def env(tmp_path):
    made = Environment(tmp_path, torch=TORCH["torch"])
    yield made
    made.close()


@pytest.fixture
def index(env):
    return env.index()


def repository(env, text, day="2020-12-02", name="requirements.txt"):
    env.write(f"repo/{name}", text)
    if day:
        commit(env.folder / "repo", day)
    return "-r", f"repo/{name}"


def history(index, name, *requires, **options):
    for version, day in (("1.0", "2019-01-01"), ("2.0", "2020-12-02"), ("3.0", "2024-06-01")):
        index.add(name, version, day, *requires, **options)


def compiled_history(index, name):
    """Only the last two releases have a wheel for this Python."""
    index.add(name, "1.17.4", "2019-11-11", tag=OLD_PYTHON)
    index.add_source(name, "1.17.4", "2019-11-11", first=MUST_NOT_BUILD)
    index.add(name, "1.23.2", "2022-08-14", tag=HERE)
    index.add(name, "2.1.0", "2024-08-18", tag=HERE)


def would_install(done):
    return done.stdout.partition("Would install ")[2].split()


def told(done):
    lines = [line for line in done.stderr.splitlines() if line.startswith("cudashim: ")]
    assert len(lines) == len(set(lines))
    return "\n".join(lines)


def test_a_pin_moves_only_if_it_cannot_be_installed(env, index):
    compiled_history(index, "arrays")
    compiled_history(index, "deep")
    index.add("model", "1.0", "2020-01-01", "deep==1.17.4")
    index.add_source("plain", "1.0", "2018-01-01", tools=["arrays==1.17.4"], first="import arrays")
    index.add("plain", "2.0", "2022-01-01")
    index.add_source("broken", "1.0", "2018-01-01", first="import a_module_of_python_2")
    index.add("broken", "1.1", "2019-01-01"), index.add("broken", "2.0", "2022-01-01")
    for version in ("3.7.4", "4.10.0", "4.12.0"):
        index.add("typing-extensions", version, "2019-01-01")
    pins = "arrays==1.17.4\nmodel==1.0\nplain==1.0\nbroken==1.0\ntyping_extensions==3.7.4\n"
    done = env.install(*repository(env, pins, day=None))
    moved = {"arrays": "1.23.2", "deep": "1.23.2", "broken": "1.1", "typing-extensions": "4.10.0"}
    assert env.installed() == {**TORCH, **moved, "model": "1.0", "plain": "1.0"}
    assert "arrays==1.17.4: moved to 1.23.2, since 1.17.4 has no wheel for this Python" in told(
        done
    )
    assert "deep==1.17.4 (for model 1.0): moved to 1.23.2" in told(done)
    assert "moved to 4.10.0, since torch needs typing-extensions>=4.10" in told(done)
    assert "arrays==1.17.4 (to build plain): moved to 1.23.2" in told(done)
    assert "broken==1.0: moved to 1.1, since 1.0 does not build here" in told(done)
    assert not any(name.startswith(("arrays-1.17", "deep-1.17")) for name in index.downloads())


def test_a_pin_gives_way_to_one_that_moved(env, index):
    index.add("plots", "2.1.0", "2017-10-07", tag=OLD_PYTHON)
    index.add("plots", "3.6.0", "2022-09-16", "dates>=2.0", tag=HERE)
    index.add("plots", "3.9.0", "2024-05-15", "dates>=2.0", tag=HERE)
    history(index, "dates")
    done = env.install("--dry-run", "plots==2.1.0", "dates==1.0")
    assert would_install(done) == ["dates-2.0", "plots-3.6.0"]
    assert "dates==1.0: moved to 2.0, since plots 3.6.0 needs dates>=2.0" in told(done)


def test_a_hashed_pin_and_an_unlisted_one_never_move(env, index):
    compiled_history(index, "arrays")
    digest = sha256(index.folder / "arrays-1.17.4.tar.gz")
    done = env.install(*repository(env, f"arrays==1.17.4 --hash=sha256:{digest}"), status=1)
    assert "arrays==1.17.4 (repo/requirements.txt, line 1) cannot be used" in last_line(done)
    done = env.install("torch==1.4", "arrays==1.18", status=1)
    assert "kept torch" in done.stderr and index.downloads() == []
    assert last_line(done).startswith("cudashim: cannot install arrays==1.18: no source has such")


def test_unpinned_requirements_get_the_checkout_s_day(env, index):
    history(index, "board", "proto", "arrays", "requests", "ready")
    for name in ("proto", "requests", "ready", "capped"):
        history(index, name)
    compiled_history(index, "arrays")
    index.add("cloud", "1.0", "2020-01-01", "requests<2")
    index.add("cloud", "2.0", "2020-02-01", "ready<3")
    index.add("cloud", "2.1", "2021-01-01", "requests<3")
    index.add("cloud", "3.0", "2023-01-01", "requests"), index.add("cloud", "4.0", "2025-01-01")
    env.put(index.folder / "ready-3.0-py3-none-any.whl")
    wanted = repository(env, "board\ncloud\nready\ncapped<2")
    done = env.install("--upgrade", *wanted)
    dated = {"board": "2.0", "proto": "2.0", "arrays": "1.23.2", "capped": "1.0", "cloud": "3.0"}
    assert env.installed() == {**TORCH, **dated, "requests": "3.0", "ready": "3.0"}
    assert "the last commit is from 2020-12-02" in told(done)
    assert "proto: took 2.0, the release of 2020-12-02" in told(done)
    assert "arrays: took 1.23.2, the nearest to 2020-12-02 that fits" in told(done)


@pytest.mark.parametrize(
    "day, flags, version, words",
    [
        ("2020-12-02", ["--as-of", "now"], "3.0", None),
        (str(date.today() - timedelta(days=500)), [], "3.0", None),
        (None, ["--as-of=2020-12-01"], "1.0", "the release of 2020-12-01"),
        (None, [], "3.0", "has no git history"),
    ],
)
def test_which_day(env, index, day, flags, version, words):
    history(index, "board")
    done = env.install("--dry-run", *flags, *repository(env, "board", day))
    assert would_install(done) == [f"board-{version}"]
    assert words in told(done) if words else told(done) == ""


def test_a_date_or_a_move_never_takes_a_package_from_another_source(env, index):
    private = env.index()
    for name in ("acme", "timed"):
        index.add(name, "0.1", "2019-01-01")  # a stranger's
    private.add("acme", "1.0"), private.add("acme", "2.0")
    private.add("timed", "1.0", "2023-01-01"), private.add("timed", "2.0", "2024-01-01")
    private.add("ops", "1.0", tag=OLD_PYTHON), private.add("ops", "1.5", tag=HERE)
    index.add("ops", "1.1", "2021-01-01", tag=HERE)
    wanted = repository(env, f"--extra-index-url {private.url}\nacme\ntimed\nops==1.0")
    done = env.install("--dry-run", *wanted)
    assert would_install(done) == ["acme-2.0", "ops-1.5", "timed-1.0"] and index.downloads() == []
    assert "acme: the newest, since the index gives no upload times" in told(done)


def test_an_extension_gets_a_numpy_that_it_can_load(env, index):
    compiled_history(index, "numpy")
    index.add("frames", "1.5", "2022-09-19", "numpy>=1.21", tag=HERE)
    index.add("frames", "2.2", "2024-04-10", "numpy>=1.21", tag=HERE)
    done = env.install("--dry-run", "frames==1.5")
    assert would_install(done) == ["frames-1.5", "numpy-1.23.2"]
    assert "frames 1.5 was built for NumPy 1" in told(done)
    env.put(index.folder / f"numpy-2.1.0-{HERE}.whl")
    assert would_install(env.install("--dry-run", "--as-of", "2022-12-01", "frames")) == [
        "frames-2.2"
    ]


def test_installed_means_imports(env, index):
    index.add("jit", "0.48", "2020-01-01", tag=OLD_PYTHON)
    index.add("jit", "0.57", "2023-05-01", tag=HERE)
    index.add("audio", "0.7.2", "2020-01-13", "jit", code="import jit.decorators")
    index.add("audio", "0.8.0", "2020-07-22", "jit", code="import jit, pkg_resources")
    index.add("audio", "0.11.0", "2025-03-11", "jit")
    index.add("setuptools", "81.0", "2026-02-06", files={"pkg_resources/__init__.py": ""})
    env.put(index.add("setuptools", "82.0", "2026-02-08"))
    for version in ("1.0", "1.1"):
        index.add("hopeless", version, "2020-01-01", code="raise OSError('no display')")
    done = env.install(*repository(env, "audio==0.7.2\nhopeless==1.0"), status=1)
    mended = {"audio": "0.8.0", "jit": "0.57", "setuptools": "81.0"}
    assert env.installed() == {**TORCH, **mended, "hopeless": "1.0"}
    assert "audio==0.7.2: moved to 0.8.0, since 0.7.2 does not import here" in done.stderr
    assert "setuptools<82: added, since audio imports pkg_resources" in done.stderr
    assert "hopeless is installed, but does not import (OSError: no display)" in last_line(done)


def test_an_extension_is_imported_after_torch(env, index):
    code = (
        "import sys\nif 'torch' not in sys.modules:\n    raise ImportError('libc10.so: not found')"
    )
    index.add("ops", "1.0", code=code)
    assert "does not import" not in env.install("ops").stderr
    assert env.installed() == {**TORCH, "ops": "1.0"}


def test_a_release_is_not_given_up_for_lack_of_a_stand_in(env, index):
    index.add("monitor", "1.0", "2020-01-01", code="import pynvml")
    index.add("monitor", "2.0", "2025-01-01")
    done = env.install("monitor==1.0")
    assert env.installed() == {**TORCH, "monitor": "1.0"}
    assert "monitor imports pynvml, so run the program with --provide pynvml" in last_line(done)


def test_a_release_too_new_for_a_pin_gets_the_pin_s_day(env, index):
    history(index, "arrays")
    index.add("arrow", "7.0", "2020-06-01", code="import arrays")
    index.add("arrow", "22.0", "2025-01-01", code="from arrays import strings")
    index.add("torchvision", "0.24.0")
    done = env.install("arrays==2.0", "arrow", "torchvision==0.7.0")
    assert env.installed() == {**TORCH, "arrays": "2.0", "arrow": "7.0", "torchvision": "0.24.0"}
    assert "torchvision==0.7.0: asked for torchvision==0.24.* instead" in told(done)
    assert "arrow: took 7.0, from the time of the pinned arrays" in told(done)


ENVIRONMENT = """\
\ufeffname: old\r
channels:\r
  - pytorch\r
dependencies:\r
  - python=3.7\r
  - pytorch::pytorch=1.4.0=py3.7_cuda10.1\r
  - cudatoolkit=10.1\r
  - ffmpeg\r
  - opencv=3.4.2  # conda's own numbering\r
  - board=1\r
  - only-on-conda\r
  - pip:\r
    - proto\r
    - ./helper-1.0-py3-none-any.whl\r
    - -r file:more.txt\r
"""


def test_a_conda_file(env, index):
    for name in ("board", "proto", "more", "ffmpeg", "opencv", "opencv-python"):
        history(index, name)
    env.write("repo/more.txt", "more==3.0")
    wheel(env.folder / "repo", "helper", "1.0")
    wanted = repository(env, "", name="environment.yml")
    (env.folder / wanted[1]).write_text(ENVIRONMENT, newline="")
    done = env.install("--dry-run", *wanted)
    expected = "board-1.0 helper-1.0 more-3.0 opencv-python-2.0 proto-2.0"
    assert would_install(done) == expected.split()
    assert "python, cudatoolkit, ffmpeg: left out" in told(done) and "kept torch" in told(done)
    assert "only-on-conda: left out" in told(done)
    env.write("small.yml", "dependencies:\n- board")
    index.close()  # now nothing shows that only conda has it
    assert "a source did not answer" in last_line(env.install("-r", "small.yml", status=1))
    env.write("flow.yml", "dependencies: [board]")
    assert "flow.yml: line 1 has a list" in last_line(env.install("-r", "flow.yml", status=1))


@pytest.mark.parametrize(
    "package, requirement",
    [
        ("numpy", "numpy"),
        ("numpy=1.18.1=py37h4f9e942_0", "numpy==1.18.1.*"),
        ("numpy==1.18.1", "numpy==1.18.1"),
        ("numpy 1.18.*", "numpy==1.18.*"),
        ("conda-forge::numpy >= 1.16, <2", "numpy>=1.16,<2"),
        ("numpy>=1.16", "numpy>=1.16"),
        ("absl-py=0.9.0=pypi_0", "absl-py==0.9.0.*"),
        ("pytorch=*=*cuda*", "torch"),
        ("librosa", "librosa"),
        ("libpng", None),
        ("graphite2=1.3.13=hf484d3e_1000", None),
        ("x264=1!152.20180806=h14c3975_0", None),
    ],
)
def test_conda_s_spellings(package, requirement):
    assert conda.requirement_for(package) == requirement


def test_cuda_packages_that_have_another_way(env, index):
    index.add("sageattention", "1.0.6", code="import triton"), index.add("triton", "3.5")
    index.add("onnxruntime-gpu", "1.20")
    done = env.install("sageattention", "onnxruntime-gpu", "faiss-gpu", status=1)
    assert env.installed() == {
        **TORCH,
        "sageattention": "1.0.6",
        "triton": "3.5",
        "onnxruntime-gpu": "1.20",
    }
    assert "--provide triton" in told(done) and "the smaller onnxruntime" in told(done)
    assert "faiss-gpu: left out, since it needs CUDA. Install faiss-cpu" in told(done)


def test_a_bad_day_is_refused(env):
    assert "given '02/12/2020'" in env.install("--as-of", "02/12/2020", "a", status=2).stderr
    assert "given nothing" in env.install("a", "--as-of", status=2).stderr


def test_a_checkout_s_day(tmp_path):
    (tmp_path / "code").mkdir(), (tmp_path / "code/train.py").write_text("import pkg_resources\n")
    assert checkout.day_of(tmp_path) is None
    commit(tmp_path, "2020-12-02")
    (tmp_path / "unpacked").mkdir()
    assert checkout.day_of(tmp_path / "code") == date(2020, 12, 2)
    assert checkout.day_of(tmp_path / "unpacked") is None
    assert checkout.imports(tmp_path, "pkg_resources") and not checkout.imports(tmp_path, "pkg")


@pytest.mark.parametrize(
    "files, can",
    [
        ([File("a-1.0.tar.gz")], True),
        ([File("a-1.0.tar.gz"), File("a-1.0-py2-none-any.whl")], True),
        ([File("a-1.0.tar.gz"), File(f"a-1.0-{OLD_PYTHON}.whl")], False),
        ([File("a-1.0.zip"), File(f"a-2.0-{HERE}.whl")], False),
        ([File("a-1.0-py3-none-any.whl", requires_python="<3.8")], False),
        ([File(f"a-1.0-1-{HERE}.whl"), File("a-not.a.version.tar.gz")], True),
        ([File("a-1.0-py36+-none-any.whl"), File("a-1.0.tar.gz")], True),
        ([File("other-1.0.tar.gz")], False),
    ],
)
def test_whether_a_pin_can_be_installed(files, can):
    assert releases.can_be_installed(SpecifierSet("==1.0"), releases.listed("A", files)) is can
