// The helpers of THC, which torch 1.11 removed and older repositories still use.
#pragma once

#include <c10/core/Device.h>

#include "torch_cuda.h"

#define THCudaCheck C10_CUDA_CHECK
#define THCudaCheckWarn C10_CUDA_CHECK_WARN
#define THAssert TORCH_CHECK
#define THArgCheck(condition, position, ...) TORCH_CHECK(condition, __VA_ARGS__)
#define THError(...) TORCH_CHECK(false, __VA_ARGS__)

template <class T>
T THCCeilDiv(T a, T b) {
  return (a + b - 1) / b;
}
template <class T>
T THCRoundUp(T a, T b) {
  return THCCeilDiv(a, b) * b;
}

// Functions would need `state`, which many sources declare extern and nothing defines any more.
#define THCState_getCurrentStream(state) cudaStream_t(nullptr)
#define THCudaMalloc(state, bytes) c10::cuda::CUDACachingAllocator::raw_alloc(bytes)
#define THCudaFree(state, memory) c10::cuda::CUDACachingAllocator::raw_delete(memory)
