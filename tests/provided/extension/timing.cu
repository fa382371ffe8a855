// Kernels whose threads depend on each other. Each gets 256 numbers in `x`, and 256 zeros in `out`.
// test_nvcc_threads.py runs them split into loops, and again on fibers.
#include <cstring>

constexpr unsigned ALL = 0xffffffff;

// A warp's maximum through volatile shared memory, in one spelling after another.
__global__ void conditional_write(const float* x, float* out) {
  __shared__ volatile float s[32];
  int t = threadIdx.x;
  s[t] = x[t];
  for (int gap = 16; gap; gap /= 2) {
    if (t < gap && s[t + gap] > s[t]) s[t] = s[t + gap];
  }
  if (t == 0) out[0] = s[0];
}

__global__ void through_pointer(const float* x, float* out) {
  __shared__ float s[64];
  volatile float* p = s + threadIdx.x;
  *p = x[threadIdx.x], *(p + 32) = -1;
  int gap = 32;
  while (gap >>= 1) *p = fmaxf(*p, *(p + gap));
  if (threadIdx.x == 0) *out = *p;
}

typedef volatile float Seen;
__device__ void raise_to(Seen& low, Seen& high);
__global__ void through_references(const float* x, float* out) {
  __shared__ float s[32];
  s[threadIdx.x] = x[threadIdx.x];
  for (int gap = 16; gap; gap /= 2) {
    if (threadIdx.x >= gap) continue;
    raise_to(s[threadIdx.x], s[threadIdx.x + gap]);
  }
  if (threadIdx.x == 0) *out = s[0];
}
__device__ void raise_to(Seen& low, Seen& high) {
  if (high > low) low = high;
}

template <class Pointer>
__device__ void fold(Pointer s, int t, int gap) {
  const float other = s[t + gap];
  s[t] = other > s[t] ? other : s[t];
}
__device__ float* scratch() {
  __shared__ float values[64];
  return values;
}
__global__ void through_template(const float* x, float* out) {
  auto s = const_cast<volatile float*>(scratch());
  s[threadIdx.x] = x[threadIdx.x];
  s[threadIdx.x + 32] = -1;
  for (int gap = 16; gap; gap /= 2) fold(s, threadIdx.x, gap);
  if (threadIdx.x == 0) *out = s[0];
}

struct Cells {
  volatile float* at;
  __device__ void merge(int t, int gap) {
    if (t < gap) at[t] = max(at[t], at[t + gap]);
  }
};
__global__ void through_member(const float* x, float* out) {
  Cells cells{scratch()};
  cells.at[threadIdx.x] = x[threadIdx.x];
  const auto round = [&](int gap) { cells.merge(threadIdx.x, gap); };
  round(16), round(8), round(4), round(2), round(1);
  if (threadIdx.x == 0) *out = cells.at[0];
}

__global__ void not_even_volatile(const float* x, float* out) {
  float* s = scratch();
  s[threadIdx.x] = x[threadIdx.x];
  for (int gap = 16; gap; gap /= 2)
    if (threadIdx.x < gap) s[threadIdx.x] = max(s[threadIdx.x], s[threadIdx.x + gap]);
  if (threadIdx.x == 0) *out = s[0];
}

// Each lane reads one that has already run, so all must read before any writes.
__global__ void warp_scan(const float* x, float* out) {
  __shared__ float s[32];
  volatile float* v = s;
  const int t = threadIdx.x;
  v[t] = x[t];
  for (int by = 1; by < 32; by <<= 1)
    if (t >= by) v[t] += v[t - by];
  out[t] = v[t];
}

__global__ void waits_for_a_later_lane(const float* x, float* out) {
  __shared__ volatile int flag;
  if (threadIdx.x == 0) flag = 0;
  __syncthreads();
  if (threadIdx.x == 0) {
    while (!flag) {
    }
    *out = flag;
  }
  if (threadIdx.x == 31) flag = 7;
}

__device__ int own_place(int t = threadIdx.x);
struct Lane {
  int number = threadIdx.x % 32;
};
__global__ void unnamed_indices(const float* x, float* out) {
  out[own_place()] = x[own_place()] + Lane().number;
}
__device__ int own_place(int t) { return t; }

// Sums of 64 numbers.
namespace reduce {
template <class T>
__inline__ __device__ T in_warp(T value) {
#pragma unroll
  for (int gap = warpSize / 2; gap > 0; gap >>= 1) value += __shfl_xor_sync(ALL, value, gap);
  return value;
}
template <class T>
__device__ void in_block(T& value, const T& nothing) {
  static __shared__ T partial[32];
  const int lane = threadIdx.x & 31;
  value = in_warp(value);
  if (lane == 0) partial[threadIdx.x >> 5] = value;
  __syncthreads();
  value = in_warp<T>(threadIdx.x < blockDim.x / 32 ? partial[lane] : nothing);
}
}  // namespace reduce
__global__ void sum_in_helpers(const float* x, float* out) {
  x += 64 * blockIdx.x;
  float sum = x[threadIdx.x];
  reduce::in_block(sum, 0.f);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

__global__ void sum_in_a_tree(const float* x, float* out) {
  extern __shared__ float s[];
  const int t = threadIdx.y * blockDim.x + threadIdx.x;
  s[t] = x[64 * blockIdx.x + t];
  __syncthreads();
  int half = 32;
  do {
    if (t < half) s[t] += s[t + half];
    __syncthreads();
    half /= 2;
  } while (half);
  if (!t) out[blockIdx.x] = *s;
}

__global__ void sum_in_strides(const float* x, float* out, int width) {
  float sums[2] = {};
  float* total = sums + 1;
  for (size_t i = threadIdx.x % 4; i < width; i += 4) {
    if (i == 1000) continue;
    *total += x[(blockIdx.x * 2 + threadIdx.x / 4) * width + i];
  }
  for (int gap = 1; gap < 4; gap *= 2) sums[1] += __shfl_down_sync(0xff, *total, gap, 4);
  if (threadIdx.x % 4 == 0) out[blockIdx.x * 2 + threadIdx.x / 4] = sums[1];
}

// Threads leave a loop that has a barrier at different times, and in different ways.
__global__ void jumps(const float* x, float* out) {
  const int t = threadIdx.x;
  int count = 0;
  if (t == 5) return;
  for (int round = 0; round < 6; ++round) {
    __syncwarp();
    if (round == t % 3) continue;
    if (round > t) break;
    for (int inner = t; inner < 4; ++inner) {
      if (inner == 3) break;
      __syncwarp();
      count += 100;
    }
    if (t == 7 && round == 4) {
      out[t] = -count;
      return;
    }
    count += 1;
  }
  out[t] = count;
}

__global__ void grid_stride(const float* x, float* out, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x)
    out[i] += 2 * x[i];
}

// The counter is no integer, which only the compiler can see, so this one goes back to fibers.
template <class Position>
__global__ void does_not_split(const float* x, float* out) {
  for (Position i = threadIdx.x; i < 64; i += blockDim.x) out[int(i)] = x[int(i)];
  __syncthreads();
}

#define CASE(kernel, blocks, threads, ...) \
  if (!strcmp(name, #kernel)) kernel<<<blocks, threads, 256>>>(x, out, ##__VA_ARGS__)

extern "C" void run_case(const char* name, const float* x, float* out) {
  CASE(conditional_write, 1, 32);
  CASE(through_pointer, 1, 32);
  CASE(through_references, 1, 32);
  CASE(through_template, 1, 32);
  CASE(through_member, 1, 32);
  CASE(not_even_volatile, 1, 32);
  CASE(warp_scan, 1, 32);
  CASE(waits_for_a_later_lane, 1, 32);
  CASE(unnamed_indices, 1, 64);
  CASE(sum_in_helpers, 4, 64);
  CASE(sum_in_a_tree, 4, dim3(8, 8));
  CASE(sum_in_strides, 2, 8, 64);
  CASE(jumps, 1, 8);
  CASE(grid_stride, 3, 24, 250);
  CASE(does_not_split<float>, 1, 16);
}
