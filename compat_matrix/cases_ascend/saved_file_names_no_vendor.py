"""A saved GPU tensor carries torch's own notes, such as a pending conjugation, and nobody else's."""
import io
import pickletools
import zipfile

import torch

x = torch.ones(2, 3, 4, 5, device="cuda")
saved = io.BytesIO()
torch.save([x, torch.tensor([1 + 2j]).conj()], saved)
program = zipfile.ZipFile(saved).read("archive/data.pkl")
texts = {value for op, value, _ in pickletools.genops(program) if op.name == "BINUNICODE"}
assert texts <= {"storage", "0", "1", "cuda:0", "cpu", "conj"}, texts
saved.seek(0)
ones, conjugate = torch.load(saved)
assert torch.equal(ones, x) and conjugate.item() == 1 - 2j
