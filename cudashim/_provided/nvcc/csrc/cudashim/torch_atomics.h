// In place of ATen/cuda/Atomic.cuh and THC/THCAtomics.cuh.
#pragma once

#include "atomics.h"
#include "torch_cuda.h"

#define CUDASHIM_TORCH_ATOMIC(name, result)                          \
  template <class T>                                                 \
  T name(T* address, std::common_type_t<T> value) {                  \
    return cudashim::update(address, [=](T old) { return result; }); \
  }
CUDASHIM_TORCH_ATOMIC(gpuAtomicAdd, old + value)
CUDASHIM_TORCH_ATOMIC(gpuAtomicMul, old* value)
CUDASHIM_TORCH_ATOMIC(gpuAtomicMax, value != value || old < value ? value : old)
CUDASHIM_TORCH_ATOMIC(gpuAtomicMin, value != value || value < old ? value : old)

template <class T>
void gpuAtomicAdd(c10::complex<T>* address, c10::complex<T> value) {
  gpuAtomicAdd(&address->real_, value.real_);
  gpuAtomicAdd(&address->imag_, value.imag_);
}
template <class T>
void gpuAtomicAddNoReturn(T* address, std::common_type_t<T> value) {
  gpuAtomicAdd(address, value);
}

#define CUDASHIM_TORCH_ADD(T) \
  inline T atomicAdd(T* address, T value) { return gpuAtomicAdd(address, value); }
CUDASHIM_TORCH_ADD(at::Half)
CUDASHIM_TORCH_ADD(at::BFloat16)
CUDASHIM_TORCH_ADD(bool)
CUDASHIM_TORCH_ADD(uint8_t)
CUDASHIM_TORCH_ADD(int8_t)
CUDASHIM_TORCH_ADD(int16_t)
CUDASHIM_TORCH_ADD(int64_t)

namespace at::native {
template <class T, class Index>
void fastAtomicAdd(T* tensor, Index index, Index, T value, bool) {
  gpuAtomicAdd(tensor + index, value);
}
template <class T, class Index>
void fastSpecializedAtomicAdd(T* tensor, Index index, Index, T value) {
  gpuAtomicAdd(tensor + index, value);
}
}  // namespace at::native
