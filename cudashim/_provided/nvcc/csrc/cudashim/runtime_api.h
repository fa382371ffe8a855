// The CUDA runtime's common calls. Memory is the host's, and work is done when a call returns.
#pragma once

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "launch.h"

#ifndef __CUDACC__
#define __global__
#define __device__
#define __host__
#define __shared__
#define __constant__
#endif
#define __managed__
#define __grid_constant__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define CUDARTAPI
#define CUDART_CB
#define CUDA_VERSION CUDASHIM_CUDA_VERSION
#define CUDART_VERSION CUDASHIM_CUDA_VERSION

typedef enum cudaError {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInvalidDeviceFunction = 98,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorNotReady = 600,
  cudaErrorIllegalAddress = 700,
  cudaErrorLaunchOutOfResources = 701,
  cudaErrorAssert = 710,
  cudaErrorLaunchFailure = 719,
  cudaErrorNotSupported = 801,
  cudaErrorUnknown = 999,
} cudaError_t;

enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault,
};
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize = 8,
  cudaFuncAttributePreferredSharedMemoryCarveout,
};
enum cudaFuncCache {
  cudaFuncCachePreferNone,
  cudaFuncCachePreferShared,
  cudaFuncCachePreferL1,
  cudaFuncCachePreferEqual,
};
enum cudaSharedMemConfig {
  cudaSharedMemBankSizeDefault,
  cudaSharedMemBankSizeFourByte,
  cudaSharedMemBankSizeEightByte,
};
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaDeviceAttr {
  cudaDevAttrMaxThreadsPerBlock,
  cudaDevAttrMaxBlockDimX,
  cudaDevAttrMaxBlockDimY,
  cudaDevAttrMaxBlockDimZ,
  cudaDevAttrMaxGridDimX,
  cudaDevAttrMaxGridDimY,
  cudaDevAttrMaxGridDimZ,
  cudaDevAttrMaxSharedMemoryPerBlock,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor,
  cudaDevAttrWarpSize,
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxThreadsPerMultiProcessor,
  cudaDevAttrMaxRegistersPerBlock,
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrComputeCapabilityMinor,
  cudaDevAttrCooperativeLaunch,
};
enum {
  cudaStreamDefault = 0,
  cudaStreamNonBlocking = 1,
  cudaEventDefault = 0,
  cudaEventBlockingSync = 1,
  cudaEventDisableTiming = 2,
  cudaHostAllocDefault = 0,
  cudaHostAllocPortable = 1,
  cudaHostAllocMapped = 2,
  cudaMemAttachGlobal = 1,
  cudaSharedmemCarveoutMaxShared = 100,
};
#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)

struct CUevent_st {
  std::chrono::steady_clock::time_point recorded;
};
typedef CUevent_st* cudaEvent_t;
typedef cudaStream_t CUstream;

#pragma GCC visibility push(hidden)
namespace cudashim {
cudaError_t& last_error();
inline int compute_capability() { return ask(Question::kCapability); }  // such as 80
cudaError_t launch_by_address(const void* kernel, dim3 grid, dim3 block, void** arguments,
                              size_t shared);
}  // namespace cudashim
#pragma GCC visibility pop

// The limits are those of an A100. Fields that could only be invented, such as clocks, are absent.
struct cudaDeviceProp {
  char name[256] = "host CPU (cudashim)";
  int major = cudashim::compute_capability() / 10, minor = cudashim::compute_capability() % 10;
  int multiProcessorCount = cudashim::ask(cudashim::Question::kThreads);
  int warpSize = 32, maxThreadsPerBlock = cudashim::kMaxThreads, maxThreadsPerMultiProcessor = 2048;
  int maxThreadsDim[3] = {1024, 1024, 64}, maxGridSize[3] = {INT_MAX, 65535, 65535};
  int regsPerBlock = 65536, regsPerMultiprocessor = 65536, maxBlocksPerMultiProcessor = 32;
  int cooperativeLaunch = 0;
  size_t sharedMemPerBlock = 48 * 1024, sharedMemPerBlockOptin = 163 * 1024;
  size_t sharedMemPerMultiprocessor = 164 * 1024, totalConstMem = 64 * 1024;
};

struct cudaFuncAttributes {
  int maxThreadsPerBlock = cudashim::kMaxThreads, numRegs = 32;
  int maxDynamicSharedSizeBytes = cudashim::kSharedBytes;
  int binaryVersion = cudashim::compute_capability(), ptxVersion = binaryVersion;
  size_t sharedSizeBytes = 0, constSizeBytes = 0, localSizeBytes = 0;
};

inline cudaError_t cudaPeekAtLastError() { return cudashim::last_error(); }
inline cudaError_t cudaGetLastError() { return std::exchange(cudashim::last_error(), cudaSuccess); }
const char* cudaGetErrorString(cudaError_t);
const char* cudaGetErrorName(cudaError_t);

#define CUDASHIM_NOTHING_TO_DO(name) \
  template <class... Arguments>      \
  cudaError_t name(Arguments&&...) { \
    return cudaSuccess;              \
  }
CUDASHIM_NOTHING_TO_DO(cudaStreamQuery)
CUDASHIM_NOTHING_TO_DO(cudaStreamWaitEvent)
CUDASHIM_NOTHING_TO_DO(cudaStreamDestroy)
CUDASHIM_NOTHING_TO_DO(cudaEventSynchronize)
CUDASHIM_NOTHING_TO_DO(cudaEventQuery)
CUDASHIM_NOTHING_TO_DO(cudaFuncSetAttribute)
CUDASHIM_NOTHING_TO_DO(cudaFuncSetCacheConfig)
CUDASHIM_NOTHING_TO_DO(cudaFuncSetSharedMemConfig)
CUDASHIM_NOTHING_TO_DO(cudaDeviceSetCacheConfig)
CUDASHIM_NOTHING_TO_DO(cudaDeviceSetSharedMemConfig)
CUDASHIM_NOTHING_TO_DO(cudaMemPrefetchAsync)
CUDASHIM_NOTHING_TO_DO(cudaProfilerStart)
CUDASHIM_NOTHING_TO_DO(cudaProfilerStop)
CUDASHIM_NOTHING_TO_DO(nvtxRangePush)
CUDASHIM_NOTHING_TO_DO(nvtxRangePushA)
CUDASHIM_NOTHING_TO_DO(nvtxRangePop)

namespace cudashim {
template <class T, class Value>
cudaError_t answer(T* to, const Value& value) {
  *to = value;
  return cudaSuccess;
}
}  // namespace cudashim

inline cudaError_t cudaDeviceSynchronize() {
  cudashim::refuse_while_capturing();
  return cudaSuccess;
}
inline cudaError_t cudaThreadSynchronize() { return cudaDeviceSynchronize(); }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaDeviceSynchronize(); }

inline cudaError_t cudaSetDevice(int index) {
  if (index < 0 || index >= cudashim::ask(cudashim::Question::kDevices))
    return cudashim::last_error() = cudaErrorInvalidDevice;
  cudashim::ask(cudashim::Question::kSetDevice, index);
  return cudaSuccess;
}
inline cudaError_t cudaGetDevice(int* to) {
  return cudashim::answer(to, cudashim::ask(cudashim::Question::kDevice));
}
inline cudaError_t cudaGetDeviceCount(int* to) {
  return cudashim::answer(to, cudashim::ask(cudashim::Question::kDevices));
}
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* to, int) {
  return cudashim::answer(to, cudaDeviceProp());
}
inline cudaError_t cudaRuntimeGetVersion(int* to) { return cudashim::answer(to, CUDART_VERSION); }
inline cudaError_t cudaDriverGetVersion(int* to) { return cudaRuntimeGetVersion(to); }
inline cudaError_t cudaDeviceGetAttribute(int* to, cudaDeviceAttr attribute, int) {
  const cudaDeviceProp p;
  const size_t in_order[] = {size_t(p.maxThreadsPerBlock),
                             size_t(p.maxThreadsDim[0]),
                             size_t(p.maxThreadsDim[1]),
                             size_t(p.maxThreadsDim[2]),
                             size_t(p.maxGridSize[0]),
                             size_t(p.maxGridSize[1]),
                             size_t(p.maxGridSize[2]),
                             p.sharedMemPerBlock,
                             p.sharedMemPerBlockOptin,
                             p.sharedMemPerMultiprocessor,
                             size_t(p.warpSize),
                             size_t(p.multiProcessorCount),
                             size_t(p.maxThreadsPerMultiProcessor),
                             size_t(p.regsPerBlock),
                             size_t(p.major),
                             size_t(p.minor),
                             size_t(p.cooperativeLaunch)};
  return cudashim::answer(to, in_order[attribute]);
}

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* to, Kernel) {
  return cudashim::answer(to, cudaFuncAttributes());
}
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int, size_t) {
  return cudashim::answer(blocks, 1);
}
template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* grid, int* block, Kernel, size_t = 0,
                                               int limit = 0) {
  *grid = cudashim::ask(cudashim::Question::kThreads);
  return cudashim::answer(block, limit > 0 && limit < 256 ? limit : 256);
}
inline cudaError_t cudaLaunchKernel(cudashim::Erased kernel, dim3 grid, dim3 block,
                                    void** arguments, size_t shared_bytes = 0,
                                    cudaStream_t = nullptr) {
  return cudashim::launch_by_address(kernel, grid, block, arguments, shared_bytes);
}

template <class T>
cudaError_t cudaMalloc(T** to, size_t bytes) {
  const bool failed = posix_memalign((void**)to, 256, bytes);
  return failed ? cudashim::last_error() = cudaErrorMemoryAllocation : cudaSuccess;
}
inline cudaError_t cudaFree(void* memory) {
  std::free(memory);
  return cudaSuccess;
}
template <class T>
cudaError_t cudaMallocManaged(T** to, size_t bytes, unsigned = 0) {
  return cudaMalloc(to, bytes);
}
template <class T>
cudaError_t cudaMallocHost(T** to, size_t bytes, unsigned = 0) {
  return cudaMalloc(to, bytes);
}
template <class T>
cudaError_t cudaHostAlloc(T** to, size_t bytes, unsigned) {
  return cudaMalloc(to, bytes);
}
template <class T>
cudaError_t cudaMallocAsync(T** to, size_t bytes, cudaStream_t) {
  return cudaMalloc(to, bytes);
}
inline cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }
inline cudaError_t cudaFreeAsync(void* memory, cudaStream_t) { return cudaFree(memory); }

namespace cudashim {
inline cudaError_t copy_rows(bool waits, void* to, const void* from, size_t width, size_t rows = 1,
                             size_t to_pitch = 0, size_t from_pitch = 0) {
  transfer(waits, [=] {
    for (size_t row = 0; width && row < rows; ++row)
      std::memmove((char*)to + row * to_pitch, (const char*)from + row * from_pitch, width);
  });
  return cudaSuccess;
}
}  // namespace cudashim

inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return cudashim::copy_rows(true, to, from, bytes);
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes,
                                   cudaMemcpyKind = cudaMemcpyDefault, cudaStream_t = nullptr) {
  return cudashim::copy_rows(false, to, from, bytes);
}
inline cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                size_t width, size_t height, cudaMemcpyKind) {
  return cudashim::copy_rows(true, to, from, width, height, to_pitch, from_pitch);
}
inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t = nullptr) {
  if (bytes) cudashim::transfer(false, [=] { std::memset(to, byte, bytes); });
  return cudaSuccess;
}
inline cudaError_t cudaMemset(void* to, int byte, size_t bytes) {
  return cudaMemsetAsync(to, byte, bytes);
}

template <class T>
cudaError_t cudaMemcpyToSymbol(T& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind = cudaMemcpyDefault, cudaStream_t = nullptr) {
  if (offset + bytes > sizeof(T)) return cudashim::last_error() = cudaErrorInvalidValue;
  return cudaMemcpyAsync((char*)&symbol + offset, from, bytes);
}
template <class T>
cudaError_t cudaMemcpyFromSymbol(void* to, T& symbol, size_t bytes, size_t offset = 0,
                                 cudaMemcpyKind kind = cudaMemcpyDefault, cudaStream_t = nullptr) {
  if (offset + bytes > sizeof(T)) return cudashim::last_error() = cudaErrorInvalidValue;
  return cudaMemcpy(to, (const char*)&symbol + offset, bytes, kind);
}
#define cudaMemcpyToSymbolAsync cudaMemcpyToSymbol
#define cudaMemcpyFromSymbolAsync cudaMemcpyFromSymbol
template <class T>
cudaError_t cudaGetSymbolAddress(void** to, T& symbol) {
  return cudashim::answer(to, (void*)&symbol);
}

inline cudaError_t cudaStreamCreate(cudaStream_t* to) {
  return cudashim::answer(to, cudaStreamPerThread);
}
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* to, unsigned) {
  return cudaStreamCreate(to);
}
inline cudaError_t cudaStreamCreateWithPriority(cudaStream_t* to, unsigned, int) {
  return cudaStreamCreate(to);
}
inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* to) {
  const bool is_capturing = cudashim::ask(cudashim::Question::kIsCapturing);
  return cudashim::answer(to, cudaStreamCaptureStatus(is_capturing));
}
inline cudaError_t cudaEventCreate(cudaEvent_t* to, unsigned = 0) {
  return cudashim::answer(to, new CUevent_st);
}
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* to, unsigned) {
  return cudaEventCreate(to);
}
inline cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t = nullptr) {
  return cudashim::answer(&event->recorded, std::chrono::steady_clock::now());
}
inline cudaError_t cudaEventElapsedTime(float* to, cudaEvent_t start, cudaEvent_t end) {
  return cudashim::answer(
      to, std::chrono::duration<float, std::milli>(end->recorded - start->recorded).count());
}
