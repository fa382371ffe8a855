"""Install the simulator as a vendor's plugin, in a folder for PYTHONPATH."""

import shutil
from pathlib import Path

PACKAGES = {
    "npu": "torch_npu",
    "mlu": "torch_mlu",
    "musa": "torch_musa",
    "hpu": "habana_frameworks.torch",
    "xpu": "torch_simxpu",
    "mps": "torch_simmps",
}
_SOURCES = Path(__file__).with_name("vendors")


def _entry_points(vendor, package):
    if vendor == "mlu":  # older torch_mlu has none
        return ""
    text = f"[torch.backends]\n{vendor} = {package}:common.autoload\n"
    if vendor == "hpu":
        text += f"[torch_dynamo_backends]\nhpu_backend = {package}:hpu_backend\n"
    return text


def install(vendor, folder):
    package = PACKAGES[vendor]
    home = Path(folder, *package.split("."))
    home.mkdir(parents=True, exist_ok=True)
    shutil.copy(_SOURCES / f"{vendor}.py", home / "__init__.py")
    shutil.copy(_SOURCES / "common.py", home)
    distribution = package.partition(".")[0]
    metadata = Path(folder, f"{distribution}-2.14.0.dist-info")
    metadata.mkdir(exist_ok=True)
    (metadata / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 2.14.0\n"
    )
    (metadata / "entry_points.txt").write_text(_entry_points(vendor, package))
    return Path(folder)
