// Where C++ leaves a result undefined and PTX does not. test_nvcc_threads.py has the answers.
#include <cuda_fp16.h>

#include <cstdint>
#include <utility>

using Index = int;
__device__ int same(int value) { return value; }
template <class To, class From>
__device__ To returned(From value) {
  return value;
}
struct Bits {
  unsigned low : 4;
  __device__ Bits operator<<(int) const { return {9}; }
};

template <class Whole>
__global__ void casts(const float* in, long long* out) {
  const float x = in[threadIdx.x];
  out += 16 * threadIdx.x;
  int initialised = x, assigned, added = 0;
  assigned = threadIdx.x < 100 ? x * 1 : 0;
  added += x;
  const int spellings[] = {(int)x,      int(x),   static_cast<Whole>(x), (Index)-(-x), Whole(x),
                           initialised, assigned, added,                 same(x),
                           returned<int>(x)};
  for (int each : spellings) *out++ = each;
  *out++ = (unsigned int)in[threadIdx.x];
  *out++ = (int64_t)x;
  *out++ = (unsigned char)x;
  *out++ = (int)(double)x;
  *out++ = (int)__float2half(x);
  *out++ = returned<float>(x) == x || x != x;
}

__global__ void shifts(const int* in, long long* out) {
  const int by = in[threadIdx.x];
  out += 8 * threadIdx.x;
  unsigned updated = 0xffu;
  updated <<= by;
  const std::pair<int, std::pair<int, Bits>> nested{1, {2, {3}}};
  out[0] = 0xffu << by, out[1] = 0xff000000u >> by, out[2] = -256 >> by, out[3] = 1ll << by + 8;
  out[4] = updated, out[5] = nested.second.second.low << by, out[6] = (Bits{1} << by).low;
  out[7] = by < 100 && 0 < 8 >> by;
}

__global__ void divisions(const int* in, long long* out) {
  const int by = in[threadIdx.x];
  out += 4 * threadIdx.x;
  out[0] = 100 / by, out[1] = 100ll % in[threadIdx.x], out[2] = in[3] / by, out[3] = 1;
}

extern "C" void run_case(char which, int count, const void* in, long long* out) {
  if (which == 'c') casts<int><<<1, count>>>((const float*)in, out);
  if (which == 's') shifts<<<1, count>>>((const int*)in, out);
  if (which == 'd') divisions<<<1, count>>>((const int*)in, out);
}
