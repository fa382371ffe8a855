// CUDA C++ with no torch in it. Each case fills `out`, and test_nvcc.py says what should be there.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cublas_v2.h>  // included and not used, as it often is
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math_constants.h>

#include <stdexcept>
#include <string>

#include "settings.cuh"

namespace cg = cooperative_groups;
constexpr unsigned ALL = 0xffffffff;

__device__ float lerp(float a, float b, float t) { return a + t * (b - a); }
__device__ inline float same_name_in_both_files() { return 1; }
__device__ inline __forceinline__ void never_used() { asm volatile("membar.gl;"); }
__device__ __noinline__ int flat_thread() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }

namespace shapes {
template <class T, int Scale>
__global__ void __launch_bounds__(64) indices(T* __restrict__ out, int offset = 0) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  out += block * 24;  // a thread's parameters are its own
  out[flat_thread()] = Scale * (block * 24 + flat_thread()) + offset;
}
}  // namespace shapes

__global__ void shuffles(float* out) {
  const int t = threadIdx.x;
  out[t] = __shfl_sync(ALL, t, 3, 8);
  out[64 + t] = __shfl_up_sync(ALL, double(t), 2, 16);
  out[128 + t] = __shfl_down_sync(ALL, __int2half_rn(t), 5);
  out[192 + t] = __shfl_xor_sync(ALL, t, 8, 8);
}

__global__ void votes(float* out) {
  const int t = threadIdx.x;
  if (t >= 12) return;
  const unsigned odd = __ballot_sync(ALL, t % 2);
  out[t] = odd;
  if (t % 2) out[12 + t] = __reduce_add_sync(odd, t);
  else out[12 + t] = __popc(__activemask());
  out[24 + t] = __match_any_sync(0xfff, t / 4);
  out[36 + t] = 2 * __all_sync(0xfff, t < 12) + __any_sync(0xfff, t > 11);
}

__global__ void early_exit(float* out, int n) {
  __shared__ float values[128];
  static __shared__ int unused, also_unused[2];
  const int t = threadIdx.x;
  if (t < 3 || t >= n) return;
  values[t] = t + blockIdx.x;
  const int count = __syncthreads_count(t % 2);
  out[blockIdx.x * n + t] = values[n + 2 - t] + 1000 * count;
}

template <class T>
__device__ void last_warp(volatile T* s, int t) {
  s[t] += s[t + 32]; s[t] += s[t + 16]; s[t] += s[t + 8];
  if (t < 4) s[t] = s[t] + s[t + 4];
  for (int step = 2; step; step /= 2) if (t < step) s[t] += s[t + step];
}

template <class T>
__global__ void lockstep(T* out) {
  extern __shared__ __align__(sizeof(T)) unsigned char bytes[];
  T* s = reinterpret_cast<T*>(&bytes);
  s[threadIdx.x] = threadIdx.x;
  __syncthreads();
  if (threadIdx.x < 32) last_warp(s, threadIdx.x);
  if (threadIdx.x == 0) out[0] = s[0];
}

// Neither has a barrier between its last read and its next write, and both work on a GPU.
__device__ float from_first_thread(float value) {
  __shared__ float passed;
  if (threadIdx.x == 0) passed = value;
  __syncthreads();
  return passed;
}

__global__ void missing_barrier(float* out) {
  extern __shared__ int memory[];
  float* s = (float*)memory;
  float total = from_first_thread(1);
  total += from_first_thread(10);
  for (int round = 1; round < 4; ++round) {
    s[threadIdx.x] = 100 * round;
    __syncthreads();
    total += s[0];
  }
  out[threadIdx.x] = total;
}

extern __shared__ float everywhere[];
struct Reverse {
  __device__ float operator()(float value) const {
    everywhere[THREAD] = value;
    WAIT();
    return everywhere[63 - THREAD];
  }
};
template <class Function>
__global__ void apply(float* out, Function function) { out[threadIdx.x] = function(threadIdx.x); }

__global__ void groups(float* out) {
  auto block = cg::this_thread_block();
  cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
  const int t = cg::this_grid().thread_rank();
  out[t] = cg::reduce(tile, t, cg::plus<int>()) + 1000 * tile.meta_group_rank();
}

struct Totals {
  half h; nv_bfloat162 b; double d; unsigned ring; int most; unsigned long long bits; float2 pair;
};
__global__ void atomics(Totals* to) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(&to->h, __float2half(1));
  atomicAdd(&to->b, __floats2bfloat162_rn(1, -1));
  atomicAdd(&to->d, 0.5);
  atomicAdd(&to->pair, make_float2(1, 2));
  atomicInc(&to->ring, 9);
  atomicMax(&to->most, t);
  atomicOr(&to->bits, 1ull << t % 8);
}

__constant__ float table[4];
struct Arguments { float* out; int count; };
template <int Add>
__global__ void from_table(Arguments given) {
  const auto index = [] { return threadIdx.x; };
  float4 v = *reinterpret_cast<const float4*>(table);
  v.w += Add + FROM_FLAGS + lerp(0, 2, same_name_in_both_files());
  reinterpret_cast<float4*>(given.out)[index()] = v;
}

__global__ void intrinsics(float* out) {
  const float values[] = {
      float(__float2int_rn(2.5f)), float(__float2int_ru(2.1f)), float(__float2uint_rz(-3.f)),
      float(__float2int_rn(NAN)), float(__clz(1)), float(__ffs(8)), float(__brev(1u << 30)),
      float(__byte_perm(0x33221100, 0x77665544, 0x0052) & 0xffff), float(__umulhi(1u << 31, 6)),
      (__fadd_ru(1, 1e-10f) - 1) * (1 << 23), __fadd_rd(1, 1e-10f), __saturatef(NAN), rsqrtf(4),
      sinpif(3), fmaxf(NAN, 2), float(min(-1, 2u)), float(__dp4a(0x01ff0203, 0x02020202, 1)),
      __half2float(__float2half_rz(65519.f * 2)), __high2float(__hfma2(__floats2half2_rn(1, 2),
      __float2half2_rn(3), __float2half2_rn(1))), float(-__float2bfloat16(3) * __float2bfloat16(3)),
      float(__CUDA_ARCH__), float(CUDART_INF_F > FLT_MAX)};
  memcpy(out, values, sizeof(values));
}

__global__ void asserts(float* out) {
  __syncthreads();
  assert(threadIdx.x != 40);
  __syncthreads();
}

#define LAUNCH(kernel, threads, ...) kernel<<<1, threads, 64 * sizeof(float), 0>>>(__VA_ARGS__)

void run_case(const std::string& name, float* out) {
  dim3 gridDim(2, 3, 2), blockDim(4, 3, 2);
  if (name == "indices") shapes::indices<float, (4 >> 1)> << <gridDim, blockDim >> > (out);
  else if (name == "shuffles") LAUNCH(shuffles, 64, out);
  else if (name == "votes") LAUNCH(votes, 32, out);
  else if (name == "early_exit") early_exit<<<2, 128>>>(out, 100);
  else if (name == "lockstep") LAUNCH(lockstep, 64, out);
  else if (name == "missing_barrier") LAUNCH(missing_barrier, 64, out);
  else if (name == "functor") LAUNCH(apply, 64, out, Reverse());
  else if (name == "groups") groups<<<2, 16>>>(out);
  else if (name == "intrinsics") LAUNCH((*&intrinsics), 1, out);
  else if (name == "asserts") LAUNCH(asserts, 64, out);
  else if (name == "too_many_threads") LAUNCH(votes, 1025, out);
  else if (name == "atomics") {
    Totals *on_device, totals;
    cudaMalloc(&on_device, sizeof(Totals));
    cudaMemset(on_device, 0, sizeof(Totals));
    atomics<<<32, 8>>>(on_device);
    cudaMemcpy(&totals, on_device, sizeof(Totals), cudaMemcpyDeviceToHost);
    cudaFree(on_device);
    const float values[] = {totals.h, totals.b.x, totals.b.y, float(totals.d), float(totals.ring),
                            float(totals.most), float(totals.bits), totals.pair.y};
    cudaMemcpy(out, values, sizeof(values), cudaMemcpyHostToDevice);
  } else if (name == "by_address") {
    const float values[] = {1, 2, 3, 4};
    cudaMemcpyToSymbol(table, values, sizeof(values));
    Arguments given = {out, 2};
    void* arguments[] = {&given};
    cudaLaunchKernel(reinterpret_cast<void*>(&from_table<10>), 1, 1, arguments);
    given.out += 4;
    cudaLaunchKernel((const void*)from_table<20>, 1, 1, arguments, 0, nullptr);
  } else throw std::invalid_argument(name);
}
