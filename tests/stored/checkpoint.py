"""`checkpoint.py write FILE` saves a job and what it does next. `resume FILE` must do the same."""

import sys

import torch

torch.manual_seed(5)
model = torch.nn.Linear(4, 3).cuda()
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
own = torch.Generator("cuda").manual_seed(6)


def step():
    draws = [torch.randn(5, 4, device="cuda"), torch.empty(5, 3, device="cuda").uniform_()]
    draws += [torch.randperm(9, device="cuda"), torch.randn(3, device="cuda", generator=own)]
    optimizer.zero_grad()
    (model(draws[0]) - draws[1]).square().mean().backward()
    optimizer.step()
    return [tensor.detach().cpu().clone() for tensor in (*draws, *model.parameters())]


command, path = sys.argv[1:]
if command == "write":
    step()
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save({**saved, "rng": torch.cuda.get_rng_state(), "own": own.get_state()}, path)
    torch.save({**torch.load(path), "next": [step(), step()]}, path)
else:
    saved = torch.load(path)
    assert len(saved["rng"]) == 5056 and not saved["model"]["weight"].is_cuda
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    torch.cuda.set_rng_state(saved["rng"])
    own.set_state(saved["own"])
    torch.testing.assert_close(step(), saved["next"][0])
    torch.cuda.set_rng_state(torch.cuda.get_rng_state())  # as the job's next checkpoint does
    torch.testing.assert_close(step(), saved["next"][1])
    assert torch.cuda.initial_seed() == 5
    torch.cuda.manual_seed(1)
    assert len(torch.cuda.get_rng_state()) == 16
    print("resumed")
