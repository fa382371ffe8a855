// In place of ATen/cuda/CUDAApplyUtils.cuh, ATen/cuda/detail/IndexUtils.cuh and what THC once had.
#pragma once

#include <ATen/ceil_div.h>
#include <ATen/cuda/detail/TensorInfo.cuh>
#include <ATen/native/CanUse32BitIndexMath.h>

#include "torch_atomics.h"

namespace at::cuda {

template <class T>
T ATenCeilDiv(T a, T b) {
  return (a + b - 1) / b;
}
inline dim3 getApplyBlock(int threads = 512) { return threads; }

namespace detail {
using at::native::canUse32BitIndexMath;

template <class T, class Index>
TensorInfo<T, Index> getTensorInfo(const TensorBase& tensor) {
  Index sizes[MAX_TENSORINFO_DIMS], strides[MAX_TENSORINFO_DIMS];
  TORCH_CHECK(tensor.dim() <= MAX_TENSORINFO_DIMS, "the tensor has too many dimensions");
  std::copy(tensor.sizes().begin(), tensor.sizes().end(), sizes);
  std::copy(tensor.strides().begin(), tensor.strides().end(), strides);
  const Tensor whole(tensor);
  auto* data = cudashim::addressable(whole).template data_ptr<std::remove_const_t<T>>();
  return TensorInfo<T, Index>(data, tensor.dim(), sizes, strides);
}
}  // namespace detail

}  // namespace at::cuda
