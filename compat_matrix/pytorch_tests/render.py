"""Write README.md from results.json: python -m compat_matrix.pytorch_tests.render"""

import json
from pathlib import Path

from ..project_tests import tables
from .causes import JUDGE

HERE = Path(__file__).parent
MARK = "<!-- The rest is written by `python -m compat_matrix.pytorch_tests.render`. -->"


def page(record):
    introduction = (HERE / "README.md").read_text().partition(MARK)[0]
    return f"{introduction}{MARK}\n\n{tables.sections(record, JUDGE)}"


if __name__ == "__main__":
    text = page(json.loads((HERE / "results.json").read_text()))
    (HERE / "README.md").write_text(text)
