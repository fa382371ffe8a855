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


def install(vendor, folder):
    package = PACKAGES[vendor]
    home = Path(folder, *package.split("."))
    home.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).with_name("vendor_plugin.py"), home / "__init__.py")
    metadata = Path(folder, f"{package.partition('.')[0]}-2.14.0.dist-info")
    metadata.mkdir(exist_ok=True)
    (metadata / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {package.partition('.')[0]}\nVersion: 2.14.0\n"
    )
    if vendor != "mlu":  # older torch_mlu has no entry point
        (metadata / "entry_points.txt").write_text(
            f"[torch.backends]\n{vendor} = {package}:autoload\n"
        )
    return Path(folder)
