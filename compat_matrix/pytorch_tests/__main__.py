"""Run the CUDA variants of PyTorch's own tests under the shim, and record how each ended."""

import argparse
from pathlib import Path

from ..project_tests import driver, tables
from .causes import JUDGE

HERE = Path(__file__).parent
FILES = (
    "test_cuda.py",
    "test_cuda_multigpu.py",
    "test_torch.py",
    "test_serialization.py",
    "test_autocast.py",
    "test_dataloader.py",
    "distributed/test_data_parallel.py",
)
_FLAGS = ["--retired=0"]  # the tests check that what torch has removed raises
_ENVIRONMENT = {"PYTORCH_PRINT_REPRO_ON_FAILURE": "0"}  # it is added to the error's own text


def parse_arguments():
    parser = argparse.ArgumentParser("python -m compat_matrix.pytorch_tests", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="PyTorch's test folder, from the release that is installed")
    add("files", nargs="*", default=FILES, help="files in that folder; by default the seven")
    driver.add_options(parser)
    parser.set_defaults(output=str(HERE / "results.json"))
    options = parser.parse_intermixed_args()
    for name in options.files:
        if not (options.folder / name).is_file():
            parser.error(f"{options.folder} has no {name}. Give the `test` folder of PyTorch.")
    driver.check_outputs(parser, options)
    return options


def main():
    options = parse_arguments()
    record = driver.open_record(options)
    run = driver.Driver(record, options, JUDGE, _FLAGS, _ENVIRONMENT)
    for name in options.files:
        run.run_file(name, f"{__package__}.worker", (options.folder / name).resolve())
        run.save()
    print(tables.summary(record, JUDGE))


if __name__ == "__main__":
    main()
