"""At O2 apex halves the model and keeps float32 masters, in which updates too small for float16 add up."""
import torch
from apex import amp

model = torch.nn.Linear(1, 1, bias=False).cuda()
torch.nn.init.ones_(model.weight)
model, opt = amp.initialize(model, torch.optim.SGD(model.parameters(), 1e-4), opt_level="O2", loss_scale=128.0)
for _ in range(20):
    opt.zero_grad()
    out = model(torch.ones(1, 1).cuda())
    with amp.scale_loss(out.sum(), opt) as scaled:
        scaled.backward()
    master, = amp.master_params(opt)
    assert master.grad.item() == 1 and master.dtype == out.dtype == torch.float32
    opt.step()
assert model.weight.dtype == torch.float16 and model.state_dict()["weight"].dtype == torch.float32
assert abs(master.item() - 0.998) < 1e-5 and abs(model.weight.item() - 0.998) < 5e-4
