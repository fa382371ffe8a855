// An extension works on the backend's own tensors. rewrite_devices.py sends the few things that
// only a CUDA tensor can do here. This header is precompiled, and comes before CUDA's macros, which
// torch's headers must not see.
#pragma once

#include "vector_math.h"
// The order matters.
#include <ATen/AccumulateType.h>
#include <ATen/NumericUtils.h>
#include <ATen/OpMathType.h>
#include <ATen/Parallel.h>
#include <torch/types.h>
#include <torch/version.h>

#include "shim.h"

namespace at {
template <class T>
struct RestrictPtrTraits {
  typedef T* __restrict__ PtrType;
};
}  // namespace at

// AT_DISPATCH_*(x.type(), ...), which newer torch has dropped.
namespace detail {
template <class = void>
at::ScalarType scalar_type(const at::DeprecatedTypeProperties& type) {
  return type.scalarType();
}
}  // namespace detail

struct THCState;
#define AT_CHECK TORCH_CHECK

namespace cudashim {

constexpr c10::DeviceType kBackend = c10::DeviceType::CUDASHIM_DEVICE_TYPE;

template <class T>
constexpr bool is_tensor = std::is_base_of_v<at::TensorBase, std::decay_t<T>>;

// In place of `value.is_cuda()`, which may also be a method of the program's own class.
template <class T>
bool is_cuda(T&& value) {
  using Plain = std::decay_t<T>;
  if constexpr (is_tensor<T>) {
    return value.defined() && value.device().type() == kBackend;
  } else if constexpr (std::is_same_v<Plain, c10::Device>) {
    return value.type() == kBackend;
  } else if constexpr (std::is_same_v<Plain, at::DeprecatedTypeProperties> ||
                       std::is_same_v<Plain, c10::TensorImpl>) {
    return value.device_type() == kBackend;
  } else {
    return value.is_cuda();
  }
}

// In place of `value.cuda()`.
template <class T>
decltype(auto) to_device(T&& value) {
  if constexpr (is_tensor<T>) {
    return is_cuda(value) ? at::Tensor(value) : value.to(kBackend);
  } else {
    return value.cuda();
  }
}

// A host tensor of the same layout over the mirror of a vendor's tensor.
inline at::Tensor& mirrored(const at::TensorBase& tensor) {
  TORCH_CHECK(tensor.has_storage() && tensor.layout() == at::kStrided,
              "Cannot access data pointer of Tensor that doesn't have storage");
  const size_t item = tensor.element_size(), start = tensor.storage_offset() * item;
  const size_t bytes = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), item);
  char* mirror = mirror_of(tensor.storage().unsafeGetStorageImpl(), start, start + bytes, item);
  // An accessor points at its tensor's sizes, so the last few stay alive. They own no memory.
  thread_local at::Tensor recent[64];
  thread_local unsigned count;
  return recent[count++ % 64] = at::from_blob(mirror + start, tensor.sizes(), tensor.strides(),
                                              at::dtype(tensor.dtype()).device(at::kCPU));
}

// Stands in front of `.data_ptr()` and the accessors, so that they give an address that host code
// can use.
template <class T>
decltype(auto) addressable(T&& value) {
  if constexpr (std::is_same_v<std::decay_t<T>, at::Tensor>) {
    const at::Tensor& tensor = value;
    if (!is_cuda(tensor)) return tensor;
    // `x.contiguous().data_ptr()` outlives its tensor. On a GPU the caching allocator hides that.
    if constexpr (!std::is_reference_v<T>) {
      if (tensor.has_storage()) keep_until_launch(std::make_shared<c10::Storage>(tensor.storage()));
    }
    return uses_host_memory() ? tensor : static_cast<const at::Tensor&>(mirrored(tensor));
  } else {
    return std::forward<T>(value);
  }
}

// In place of torch's, which would ask the device's driver whose memory this is.
inline at::Tensor borrow(void* data, at::IntArrayRef sizes, at::OptionalIntArrayRef strides,
                         std::function<void(void*)> deleter, at::TensorOptions options,
                         std::optional<c10::Device> target) {
  c10::Device device = target.value_or(options.device());
  if (device.type() == kBackend && !device.has_index()) device.set_index(ask(Question::kDevice));
  const bool requires_grad = options.requires_grad();
  options = options.device(device).requires_grad(std::nullopt);
  if (device.type() != kBackend || uses_host_memory()) {
    auto maker = at::for_blob(data, sizes);
    maker.strides(strides).options(options).target_device(device);
    if (deleter) maker.deleter(std::move(deleter));
    return maker.make_tensor().set_requires_grad(requires_grad);
  }
  size_t offset;
  auto* storage = static_cast<c10::StorageImpl*>(storage_at(data, &offset));
  return at::empty({0}, options)
      .set_(c10::Storage(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage)),
            offset / options.dtype().itemsize(), sizes, strides.value_or(at::IntArrayRef()))
      .set_requires_grad(requires_grad);
}
inline at::Tensor from_blob(void* data, at::IntArrayRef sizes, at::TensorOptions options = {}) {
  return borrow(data, sizes, std::nullopt, nullptr, options, {});
}
inline at::Tensor from_blob(void* data, at::IntArrayRef sizes, at::IntArrayRef strides,
                            at::TensorOptions options = {}) {
  return borrow(data, sizes, strides, nullptr, options, {});
}
inline at::Tensor from_blob(void* data, at::IntArrayRef sizes, std::function<void(void*)> deleter,
                            at::TensorOptions options = {}, std::optional<c10::Device> on = {}) {
  return borrow(data, sizes, std::nullopt, std::move(deleter), options, on);
}
inline at::Tensor from_blob(void* data, at::IntArrayRef sizes, at::IntArrayRef strides,
                            std::function<void(void*)> deleter, at::TensorOptions options = {},
                            std::optional<c10::Device> on = {}) {
  return borrow(data, sizes, strides, std::move(deleter), options, on);
}

// In place of torch::cuda.
namespace cuda {
inline bool is_available() { return true; }
inline size_t device_count() { return ask(Question::kDevices); }
inline void synchronize(int64_t = -1) {}
}  // namespace cuda

}  // namespace cudashim
