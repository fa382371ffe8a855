// In place of torch's c10/cuda, ATen/cuda and THC headers. There is one stream, which never waits.
#pragma once

#include <c10/core/Device.h>  // tells the build that this source needs torch

#include "half_names.h"

#define C10_CUDA_CHECK(call)                                          \
  do {                                                                \
    const cudaError_t cudashim_status = (call);                       \
    if (cudashim_status != cudaSuccess) cudaGetLastError();           \
    TORCH_CHECK(cudashim_status == cudaSuccess,                       \
                "CUDA error: ", cudaGetErrorString(cudashim_status)); \
  } while (0)
#define C10_CUDA_CHECK_WARN(call) ((void)(call))
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_API
#define C10_MAX_THREADS_PER_BLOCK(threads) (threads)
#define C10_LAUNCH_BOUNDS_0
#define C10_LAUNCH_BOUNDS_1(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks)

namespace c10::cuda {

inline DeviceIndex current_device() { return cudashim::current_call().device; }
inline DeviceIndex device_count() { return cudashim::current_call().devices; }
inline void set_device(DeviceIndex) {}
inline void device_synchronize() {}
inline void stream_synchronize(cudaStream_t) {}
inline cudaError_t GetDevice(DeviceIndex* to) { return cudashim::answer(to, current_device()); }
inline cudaError_t SetDevice(DeviceIndex) { return cudaSuccess; }

struct CUDAStream {
  operator cudaStream_t() const { return nullptr; }
  cudaStream_t stream() const { return nullptr; }
  Device device() const { return kCPU; }
  DeviceIndex device_index() const { return current_device(); }
  StreamId id() const { return 0; }
  bool query() const { return true; }
  void synchronize() const {}
};
inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getStreamFromPool(bool = false, DeviceIndex = -1) { return {}; }
inline CUDAStream getStreamFromExternal(cudaStream_t, DeviceIndex) { return {}; }
inline void setCurrentCUDAStream(CUDAStream) {}

struct CUDAGuard {
  template <class... Where>
  CUDAGuard(const Where&...) {}
  void set_device(Device) {}
  void reset_device(Device) {}
  void set_index(DeviceIndex) {}
  void reset_stream(CUDAStream) {}
  void reset() {}
};
using OptionalCUDAGuard = CUDAGuard;
using CUDAStreamGuard = CUDAGuard;
using OptionalCUDAStreamGuard = CUDAGuard;

namespace CUDACachingAllocator {
inline Allocator* get() { return GetAllocator(kCPU); }
inline void* raw_alloc(size_t bytes) {
  void* memory;
  C10_CUDA_CHECK(cudaMalloc(&memory, bytes));
  return memory;
}
inline void raw_delete(void* memory) { cudaFree(memory); }
inline void emptyCache() {}
inline void recordStream(const DataPtr&, CUDAStream) {}
}  // namespace CUDACachingAllocator

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;

inline bool is_available() { return true; }
inline int64_t getNumGPUs() { return device_count(); }
inline int warp_size() { return 32; }
inline Allocator* getCUDADeviceAllocator() { return CUDACachingAllocator::get(); }
inline cudaDeviceProp* getCurrentDeviceProperties() {
  static cudaDeviceProp properties;
  return &properties;
}
inline cudaDeviceProp* getDeviceProperties(DeviceIndex) { return getCurrentDeviceProperties(); }

struct CUDAEvent {
  CUDAEvent(unsigned flags = 0) {}
  void record(CUDAStream = {}) { cudaEventRecord(&event); }
  void block(CUDAStream) {}
  void synchronize() const {}
  bool query() const { return true; }
  float elapsed_time(const CUDAEvent& end) const {
    return std::chrono::duration<float, std::milli>(end.event.recorded - event.recorded).count();
  }
  CUevent_st event;
};

}  // namespace at::cuda
