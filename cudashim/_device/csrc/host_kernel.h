// Running a CPU kernel in place of a device's own.
#pragma once

#include <torch/library.h>

#include <algorithm>
#include <span>

#include "sim.h"

namespace sim {

torch::CppFunction host_kernel();    // for one operator
torch::CppFunction host_fallback();  // for any operator

torch::Library& library(const char* space, c10::DispatchKey key);  // lives for ever
void register_autocast();

void offer_float64(bool offered);
void count_kernel(c10::DeviceIndex index);
void check_dtype(at::ScalarType dtype);
void note(const at::Tensor& tensor, const at::Tensor& host, bool write, const std::string& op);

// Not by the list's type, which TorchScript refines.
inline bool holds_tensors(c10::ArrayRef<c10::IValue> items) {
  return std::any_of(items.begin(), items.end(), [](const auto& item) { return item.isTensor(); });
}

// Calls visit on each defined tensor in the value. It may put another in that tensor's place.
template <class Visit>
void each_tensor(c10::IValue& value, Visit&& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList() && holds_tensors(value.toListRef())) {
    auto list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) {
      c10::IValue item = list.extract(i);
      if (item.isTensor() && item.toTensor().defined()) visit(item.toTensor());
      list.set(i, std::move(item));
    }
    value = std::move(list);
  }
}

// The CPU kernel's own calls are an implementation detail: no autograd, autocast or tracing.
struct PlainDispatch {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                           c10::autocast_dispatch_keyset | c10::python_ks};
};

}  // namespace sim
