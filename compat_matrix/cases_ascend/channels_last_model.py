"""A convolutional model in channels-last layout computes what it does in the usual one."""
import torch

model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4))
images = torch.randn(2, 3, 6, 6)
expected = model(images)
model.to("cuda", memory_format=torch.channels_last)
batch = torch.empty(images.shape, device="cuda", memory_format=torch.channels_last).copy_(images)
for x in (batch, images.cuda(memory_format=torch.channels_last), batch.to("cuda", non_blocking=True, memory_format=torch.channels_last)):
    assert torch.allclose(model(x).cpu(), expected, atol=1e-2)
assert images.contiguous(memory_format=torch.channels_last).stride() == (108, 1, 18, 3)
