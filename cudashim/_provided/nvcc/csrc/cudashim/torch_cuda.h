// In place of torch's c10/cuda, ATen/cuda and THC headers. There is one stream, which never waits.
#pragma once

#include <c10/core/DeviceGuard.h>  // tells the build that this source needs torch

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

inline DeviceIndex current_device() { return cudashim::ask(cudashim::Question::kDevice); }
inline DeviceIndex device_count() { return cudashim::ask(cudashim::Question::kDevices); }
inline DeviceIndex device_count_ensure_non_zero() { return device_count(); }
inline void set_device(DeviceIndex index, bool = false) { C10_CUDA_CHECK(cudaSetDevice(index)); }
inline void device_synchronize() { cudaDeviceSynchronize(); }
inline void stream_synchronize(cudaStream_t) { cudaDeviceSynchronize(); }
inline void warn_or_error_on_sync() {}
inline bool hasPrimaryContext(DeviceIndex) { return true; }
inline cudaError_t GetDeviceCount(int* to) { return cudaGetDeviceCount(to); }
inline cudaError_t GetDevice(DeviceIndex* to) { return cudashim::answer(to, current_device()); }
inline cudaError_t SetDevice(DeviceIndex index, bool = false) { return cudaSetDevice(index); }
inline cudaError_t MaybeSetDevice(DeviceIndex index) { return cudaSetDevice(index); }
inline DeviceIndex ExchangeDevice(DeviceIndex index) {
  const DeviceIndex previous = current_device();
  set_device(index);
  return previous;
}
inline DeviceIndex MaybeExchangeDevice(DeviceIndex index) { return ExchangeDevice(index); }
inline void memcpy_and_sync(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
  cudaMemcpy(to, from, bytes, kind);
}

struct CUDAStream {
  operator cudaStream_t() const { return nullptr; }
  cudaStream_t stream() const { return nullptr; }
  Device device() const { return {cudashim::kBackend, current_device()}; }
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

// Factories that are given no index follow it, as they do on a GPU.
class CUDAGuard {
 public:
  CUDAGuard() = default;
  explicit CUDAGuard(Device device) { set_device(device); }
  explicit CUDAGuard(DeviceIndex index) { set_index(index); }
  template <class Where>
  explicit CUDAGuard(const std::optional<Where>& where) {
    if (where) set(*where);
  }
  void set_device(Device device) {
    TORCH_CHECK(device.type() == cudashim::kBackend, "CUDAGuard needs a GPU, and got ", device);
    guard_.reset_device(device);
  }
  void reset_device(Device device) { set_device(device); }
  void set_index(DeviceIndex index) { set_device({cudashim::kBackend, index}); }
  void reset() { guard_.reset_device(guard_.original_device().value_or(Device(cudashim::kBackend))); }

 private:
  void set(Device device) { set_device(device); }
  void set(DeviceIndex index) { set_index(index); }
  OptionalDeviceGuard guard_;
};
using OptionalCUDAGuard = CUDAGuard;

struct CUDAStreamGuard {
  template <class... Streams>
  CUDAStreamGuard(const Streams&...) {}
  void reset_stream(CUDAStream) {}
  void reset() {}
};
using OptionalCUDAStreamGuard = CUDAStreamGuard;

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
