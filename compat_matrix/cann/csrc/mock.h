// What the parts of the mock share. The signatures come from the headers in the torch-npu wheel.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <acl/acl.h>
#include <c10/core/InferenceMode.h>

#include <cstdio>
#include <functional>

namespace mock {

// Serves torch_npu's operators with torch's CPU kernels. Called once, when the runtime starts.
void install_operators();

// Graph capture: work is kept for replay, and what it wrote meanwhile is undone at the end.
bool capturing();
void record(std::function<void()> work);
void undo_after_capture(const at::Tensor& written);

// The mock's own arithmetic is hidden from autograd, autocast and Python modes.
struct Unobserved {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                           c10::autocast_dispatch_keyset | c10::python_ks};
};

inline at::Tensor host_view(const void* data, at::IntArrayRef sizes, at::IntArrayRef strides,
                            at::ScalarType dtype) {
  auto options = at::TensorOptions().dtype(dtype).device(at::kCPU);
  if (!data) return at::empty_strided(sizes, strides, options);
  return at::from_blob(const_cast<void*>(data), sizes, strides, options);
}

// Tells a limit of the mock from a fault in the code under test.
inline aclError beyond_the_mock(const char* what) {
  fprintf(stderr, "MOCK LIMIT: the mock CANN runtime has no %s\n", what);
  return ACL_ERROR_FEATURE_UNSUPPORTED;
}

}  // namespace mock
