"""Scan's install command covers well-known imports that the requirements leave out."""

import json

import pytest

from cudashim._cli import scan
from cudashim._cli.scan import modules

PROGRAM = """import sys, sklearn.metrics, acme_private
from torch.utils.tensorboard import SummaryWriter
try:
    import wandb
except ImportError:
    pass
class Loader:
    def open(self):
        import cv2
Loader().open()
if sys.argv[1:]:
    import visdom
"""


@pytest.mark.parametrize(
    ("requirements", "arguments"),
    [
        (None, "opencv-python-headless scikit-learn tensorboard"),
        ("opencv-python==4.1\nScikit_Learn", "-r requirements.txt tensorboard"),
    ],
)
def test_only_known_and_undeclared_imports_are_added(
    tmp_path, monkeypatch, capsys, requirements, arguments
):
    (tmp_path / "train.py").write_text(PROGRAM)
    if requirements:
        (tmp_path / "requirements.txt").write_text(requirements)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(modules, "is_installed", lambda name: name == "torch")
    with pytest.raises(SystemExit):
        scan.main(["--entry", "--json", "--backend", "cpu", "train.py"])
    answer = json.loads(capsys.readouterr().out)["entry"]
    assert answer["commands"][0] == f"cudashim pip install {arguments}"
    assert "acme_private" in answer["not_installed"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_undeclared_import_gets_the_version_that_the_guides_agree_on(
    tmp_path, monkeypatch, capsys, encoding
):
    (tmp_path / "train.py").write_text("import timm, yacs, scipy, einops")
    (tmp_path / "README.md").write_text("Run `pip install einops==0.3 unused==1`. Not scipy==0.1.")
    guide = (
        "```\r\npip3 install -U timm==0.4.12 \\\r\n 'yacs>=0.1.8' einops==0.4 # scipy==0.2\r\n```"
    )
    (tmp_path / "get_started.md").write_bytes(guide.encode(encoding))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(modules, "is_installed", lambda name: name == "torch")
    with pytest.raises(SystemExit):
        scan.main(["--entry", "--json", "--backend", "cpu", "train.py"])
    command = json.loads(capsys.readouterr().out)["entry"]["commands"][0]
    assert command == "cudashim pip install einops scipy timm==0.4.12 'yacs>=0.1.8'"
