// Running a CPU kernel in place of a device's own.
#pragma once

#include <torch/library.h>

#include "sim.h"

namespace sim {

torch::CppFunction host_kernel();    // for one operator
torch::CppFunction host_fallback();  // for any operator

void offer_float64(bool offered);
void check_dtype(at::ScalarType dtype);
void note(const at::Tensor& tensor, const at::Tensor& host, bool write, const std::string& op);

// The CPU kernel's own calls are an implementation detail: no autograd, autocast or tracing.
struct PlainDispatch {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                           c10::autocast_dispatch_keyset | c10::python_ks};
};

}  // namespace sim
