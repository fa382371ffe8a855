// Inside an extension every tensor is a host tensor. The rewriter sends questions about devices,
// and transfers, here, so that the code gets the answers that it would get on a GPU.
// This header is precompiled, and comes before CUDA's macros, which torch's headers must not see.
#pragma once

#include "vector_math.h"
// The order matters.
#include <ATen/AccumulateType.h>
#include <ATen/NumericUtils.h>
#include <ATen/OpMathType.h>
#include <ATen/Parallel.h>
#include <torch/types.h>
#include <torch/version.h>

#include "call.h"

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

template <class T, class... Candidates>
constexpr bool is_any =
    (std::is_base_of_v<Candidates, T> || ...) || std::is_same_v<T, c10::DeviceType>;
template <class T>
constexpr bool is_tensor = std::is_base_of_v<at::TensorBase, T>;
template <class T>
constexpr bool has_side =
    is_any<T, at::TensorBase, c10::Device, c10::TensorOptions, at::DeprecatedTypeProperties>;

inline const void* storage_of(const at::TensorBase& tensor) {
  return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

template <class T>
bool on_device(const T& value) {
  if constexpr (is_tensor<T>) {
    if (!value.defined() || value.is_meta()) return false;
    TORCH_CHECK(
        value.is_cpu(), "cudashim: a tensor on ", value.device(),
        " reached code that was built "
        "for the host. Only pybind functions and operators have their arguments brought there.");
    return is_on_device(storage_of(value));
  } else {
    return is_on_device(nullptr);
  }
}

template <class T>
bool counts_as(bool device, const T& value) {
  return on_device(value) == device || current_call().any_side;
}

// `asked` is the expression less any trailing .device() or .type(); `as_written` applies the rest.
template <class T, class AsWritten>
bool is_side(bool device, const T& asked, AsWritten as_written) {
  if constexpr (has_side<T>)
    return counts_as(device, asked);
  else
    return as_written(asked);
}

template <class T, class AsWritten>
auto index_of(const T& asked, AsWritten as_written) -> decltype(as_written(asked)) {
  if constexpr (has_side<T>)
    return on_device(asked) ? current_call().device : -1;
  else
    return as_written(asked);
}

// The weak reference keeps the storage's address from being reused while the call remembers it.
inline void place_tensor(const at::TensorBase& tensor, bool on_device) {
  using Weak = c10::weak_intrusive_ptr<c10::StorageImpl>;
  place(storage_of(tensor), on_device,
        std::make_shared<Weak>(tensor.storage().getWeakStorageImpl()));
}

// In place of torch::cuda.
namespace cuda {
inline bool is_available() { return true; }
inline size_t device_count() { return current_call().devices; }
inline void synchronize(int64_t = -1) {}
}  // namespace cuda

// A transfer copies, though both sides are the host.
template <class T, class AsWritten>
decltype(auto) moved(bool to_device, T&& source, AsWritten as_written) {
  if constexpr (is_tensor<std::decay_t<T>>) {
    at::Tensor result = as_written(source);
    if (on_device(source) != to_device && result.is_alias_of(source)) result = result.clone();
    if (!result.is_alias_of(source)) place_tensor(result, to_device);
    return at::Tensor(std::move(result));
  } else {
    return as_written(source);
  }
}

}  // namespace cudashim
