"""How fast kernels run on the host, as ratios to torch's own CPU operators in the same process.

python -m cudashim.run --backend cpu --provide nvcc,triton benchmarks/kernels.py
"""

import importlib.util
import time

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
__global__ void add_kernel(const float* x, const float* y, float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] + y[i];
}

__global__ void silu_kernel(const float* x, float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] / (1 + expf(-x[i]));
}

__global__ void relu_kernel(const float* x, float* out, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
    out[i] = fmaxf(x[i], 0);
  }
}

// RWKV's recurrence: a decaying average of values, weighted by exp(key). One thread to a channel.
__global__ void wkv_kernel(const float* decay, const float* bonus, const float* keys,
                           const float* values, float* out, int steps) {
  const int channel = threadIdx.x, channels = blockDim.x;
  float sum = 0, weight = 0, scale = -1e38f;
  for (int step = 0; step < steps; ++step) {
    const int at = (blockIdx.x * steps + step) * channels + channel;
    float top = max(scale, bonus[channel] + keys[at]);
    float past = exp(scale - top), now = exp(bonus[channel] + keys[at] - top);
    out[at] = (past * sum + now * values[at]) / (past * weight + now);
    top = max(scale + decay[channel], keys[at]);
    past = exp(scale + decay[channel] - top), now = exp(keys[at] - top);
    sum = past * sum + now * values[at], weight = past * weight + now, scale = top;
  }
}

__global__ void row_sum_kernel(const float* x, float* out, int width) {
  __shared__ float partial[8];
  float sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += x[blockIdx.x * width + i];
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x < 8) atomicAdd(out + blockIdx.x, partial[threadIdx.x]);
}

using torch::Tensor;
static float* data(const Tensor& x) { return x.data_ptr<float>(); }

Tensor add(Tensor x, Tensor y) {
  Tensor out = torch::empty_like(x);
  add_kernel<<<(x.numel() + 255) / 256, 256>>>(data(x), data(y), data(out), x.numel());
  return out;
}
Tensor silu(Tensor x) {
  Tensor out = torch::empty_like(x);
  silu_kernel<<<(x.numel() + 255) / 256, 256>>>(data(x), data(out), x.numel());
  return out;
}
Tensor relu(Tensor x) {
  Tensor out = torch::empty_like(x);
  relu_kernel<<<1024, 256>>>(data(x), data(out), x.numel());
  return out;
}
Tensor wkv(Tensor decay, Tensor bonus, Tensor keys, Tensor values) {
  Tensor out = torch::empty_like(keys);
  wkv_kernel<<<keys.size(0), keys.size(2)>>>(
      data(decay), data(bonus), data(keys), data(values), data(out), keys.size(1));
  return out;
}
Tensor row_sum(Tensor x) {
  Tensor out = torch::zeros({x.size(0)}, x.options());
  row_sum_kernel<<<x.size(0), 256>>>(data(x), data(out), x.size(1));
  return out;
}
"""
ARITIES = {"add": 2, "silu": 1, "relu": 1, "wkv": 4, "row_sum": 1}


def wkv_loop(decay, bonus, keys, values):
    total = weight = torch.zeros_like(keys[:, 0])
    scale, outputs = torch.full_like(total, -1e38), []
    for key, value in zip(keys.unbind(1), values.unbind(1), strict=True):
        top = torch.maximum(scale, bonus + key)
        past, now = (scale - top).exp(), (bonus + key - top).exp()
        outputs.append((past * total + now * value) / (past * weight + now))
        top = torch.maximum(scale + decay, key)
        past, now = (scale + decay - top).exp(), (key - top).exp()
        total, weight, scale = past * total + now * value, past * weight + now, top
    return torch.stack(outputs, 1)


def triton_add():
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(x, y, out, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)

    def add(x, y):
        out = torch.empty_like(x)
        kernel[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), 1024)
        return out

    return add


def compare(name, kernel, reference, *inputs, rounds=15):
    """The two take turns, and each keeps its best CPU time."""
    torch.testing.assert_close(kernel(*inputs), reference(*inputs), atol=1e-4, rtol=1e-4)
    best = [float("inf")] * 2
    for _ in range(rounds):
        for side, function in enumerate((kernel, reference)):
            start = time.process_time()
            function(*inputs)
            best[side] = min(best[side], time.process_time() - start)
    print(f"{name:<42} {1000 * best[0]:9.2f} {1000 * best[1]:9.2f} {best[0] / best[1]:8.2f}")


def main():
    declarations = [
        f"torch::Tensor {name}({', '.join(['torch::Tensor'] * count)});"
        for name, count in ARITIES.items()
    ]
    built = load_inline("kernels_benchmark", declarations, SOURCE, functions=list(ARITIES))
    torch.manual_seed(0)
    x, y = torch.randn(2, 1024, 4096, device="cuda")
    print(f"{'kernel':<42} {'ms':>9} {'torch ms':>9} {'ratio':>8}")
    compare("add, 4M elements", built.add, torch.add, x, y)
    compare("SiLU, 4M elements", built.silu, torch.nn.functional.silu, x)
    compare("ReLU in a grid-stride loop, 4M elements", built.relu, torch.relu, x)
    decay, bonus = -torch.rand(2, 256, device="cuda")
    keys, values = torch.randn(2, 4, 256, 256, device="cuda")
    compare("wkv, 4 x 256 steps x 256 channels", built.wkv, wkv_loop, decay, bonus, keys, values)
    compare("row sums with shuffles and a barrier", built.row_sum, lambda x: x.sum(1), x, rounds=3)
    if importlib.util.find_spec("triton"):
        compare("Triton add, 256 programs", triton_add(), torch.add, x[:64], y[:64], rounds=3)


if __name__ == "__main__":
    main()
