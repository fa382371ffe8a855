"""How fast kernels run on the host, as ratios to torch's own CPU operators in the same process.

python -m cudashim.run --backend cpu --provide nvcc,triton benchmarks/kernels.py [CHECKOUT]

Given a checkout of rosinality/stylegan2-pytorch, it times that repository's upfirdn2d too.
"""

import importlib.util
import sys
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

__global__ void tree_sum_kernel(const float* x, float* out, int width) {
  __shared__ float partial[256];
  const int t = threadIdx.x;
  float sum = 0;
  for (int i = t; i < width; i += blockDim.x) sum += x[blockIdx.x * width + i];
  partial[t] = sum;
  __syncthreads();
  for (int half = blockDim.x / 2; half > 0; half >>= 1) {
    if (t < half) partial[t] += partial[t + half];
    __syncthreads();
  }
  if (t == 0) out[blockIdx.x] = partial[0];
}

template <class T>
__device__ T warp_sum(T value) {
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
}
__device__ float block_sum(float value) {
  __shared__ float partial[32];
  value = warp_sum(value);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  return warp_sum(threadIdx.x < blockDim.x / 32 ? partial[threadIdx.x] : 0.f);
}
__global__ void helper_sum_kernel(const float* x, float* out, int width) {
  float sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += x[blockIdx.x * width + i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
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
#define ROW_SUM(name)                                                 \
  Tensor name(Tensor x) {                                             \
    Tensor out = torch::zeros({x.size(0)}, x.options());              \
    name##_kernel<<<x.size(0), 256>>>(data(x), data(out), x.size(1)); \
    return out;                                                       \
  }
ROW_SUM(row_sum)
ROW_SUM(tree_sum)
ROW_SUM(helper_sum)
"""
ARITIES = {"add": 2, "silu": 1, "relu": 1, "wkv": 4, "row_sum": 1, "tree_sum": 1, "helper_sum": 1}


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


def triton_kernels():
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

    @triton.jit
    def normalise(x, weight, bias, out, width, BLOCK: tl.constexpr):
        column = tl.arange(0, BLOCK)
        at, inside = tl.program_id(0) * width + column, column < width
        row = tl.load(x + at, inside, 0.0)
        centred = tl.where(inside, row - tl.sum(row, 0) / width, 0.0)
        scaled = centred / tl.sqrt(tl.sum(centred * centred, 0) / width + 1e-5)
        result = scaled * tl.load(weight + column, inside) + tl.load(bias + column, inside)
        tl.store(out + at, result, inside)

    def layer_norm(x, weight, bias):
        out, width = torch.empty_like(x), x.size(1)
        normalise[(x.size(0),)](x, weight, bias, out, width, triton.next_power_of_2(width))
        return out

    return add, layer_norm


def best_times(*functions, rounds=15):
    """They take turns, and each keeps its best CPU time."""
    best = [float("inf")] * len(functions)
    for _ in range(rounds):
        for side, function in enumerate(functions):
            start = time.process_time()
            function()
            best[side] = min(best[side], time.process_time() - start)
    return best


def show(name, time, other_time):
    print(f"{name:<52} {1000 * time:9.3f} {1000 * other_time:9.3f} {time / other_time:8.2f}")


def compare(name, kernel, reference, *inputs):
    """The kernel gets device tensors, and the reference gets host tensors."""
    on_device = [each.cuda() for each in inputs]
    torch.testing.assert_close(kernel(*on_device).cpu(), reference(*inputs), atol=1e-4, rtol=1e-4)
    show(name, *best_times(lambda: kernel(*on_device), lambda: reference(*inputs)))


def compare_buffers(name, kernel):
    """The same row of 1 KiB, as a part of a large buffer and by itself."""
    part, whole = torch.zeros(65536, 256, device="cuda")[7], torch.zeros(256, device="cuda")
    times = best_times(lambda: kernel(part, part), lambda: kernel(whole, whole), rounds=200)
    show(f"{name}: a row of 64 MiB, against one of 1 KiB", *times)


def compare_upfirdn2d(checkout):
    sys.path.insert(0, checkout)
    from op import upfirdn2d

    taps = torch.tensor([1.0, 3, 3, 1])
    x, blur = torch.randn(4, 64, 64, 64), taps[:, None] * taps / 64
    for name, up, down, pad in (("blur", 1, 1, 2), ("up", 2, 1, 2), ("down", 1, 2, 1)):
        # On host tensors it takes its own PyTorch path.
        def function(x, kernel, up=up, down=down, pad=pad):
            return upfirdn2d(x, kernel, up, down, (pad, 1))

        compare(f"upfirdn2d, {name}, 4 x 64 x 64 x 64", function, function, x, blur)


def main():
    declarations = [
        f"torch::Tensor {name}({', '.join(['torch::Tensor'] * count)});"
        for name, count in ARITIES.items()
    ]
    built = load_inline("kernels_benchmark", declarations, SOURCE, functions=list(ARITIES))
    torch.manual_seed(0)
    x, y = torch.randn(2, 1024, 4096)
    print(f"{'kernel':<52} {'ms':>9} {'torch ms':>9} {'ratio':>8}")
    compare("add, 4M elements", built.add, torch.add, x, y)
    compare("SiLU, 4M elements", built.silu, torch.nn.functional.silu, x)
    compare("ReLU in a grid-stride loop, 4M elements", built.relu, torch.relu, x)
    (decay, bonus), (keys, values) = -torch.rand(2, 256), torch.randn(2, 4, 256, 256)
    compare("wkv, 4 x 256 steps x 256 channels", built.wkv, wkv_loop, decay, bonus, keys, values)
    for how, kernel in (
        ("shuffles and a barrier", built.row_sum),
        ("a tree of barriers", built.tree_sum),
        ("shuffles in helper functions", built.helper_sum),
    ):
        compare(f"row sums with {how}, 1024 x 4096", kernel, lambda x: x.sum(1), x)
    if len(sys.argv) > 1:
        compare_upfirdn2d(sys.argv[1])
    compare_buffers("CUDA add", built.add)
    if importlib.util.find_spec("triton"):
        add, layer_norm = triton_kernels()
        compare("Triton add, 256 programs of 1024", add, torch.add, x[:64], y[:64])
        compare(
            "Triton layer norm, 256 x 768",
            layer_norm,
            lambda x, *scale: torch.nn.functional.layer_norm(x, x.shape[1:], *scale),
            torch.randn(256, 768),
            *torch.randn(2, 768),
        )
        compare_buffers("Triton add", add)


if __name__ == "__main__":
    main()
