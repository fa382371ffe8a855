// The operators that the device implements itself, and the registration of all of them.
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/GeneratorForPrivateuseone.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>
#include <torch/version.h>

#include "aliases.h"
#include "generator.h"
#include "host_kernel.h"

// torch exports this, but does not install its header.
namespace at::native {
using flatten_indices_fn = Tensor (*)(const Tensor&, IntArrayRef);
DECLARE_DISPATCH(flatten_indices_fn, flatten_indices_stub);
}  // namespace at::native

namespace sim {
namespace {

using Key = c10::DispatchKey;

constexpr int64_t kSmallAttention = 256 * 256;  // scores for each head

template <class Make>
at::Tensor allocate(std::optional<at::ScalarType> dtype, std::optional<at::Device> device,
                    std::optional<bool> pin, Make make) {
  TORCH_CHECK(!pin.value_or(false), "Only dense CPU tensors can be pinned");
  check_dtype(c10::dtype_or_default(dtype));
  c10::DeviceGuard guard(c10::Device(kType, checked_index(device ? device->index() : -1)));
  at::Tensor tensor =
      make(device_allocator(), c10::DispatchKeySet(Key::PrivateUse1), c10::dtype_or_default(dtype));
  const auto& context = at::globalContext();
  if (context.deterministicAlgorithms() && context.deterministicFillUninitializedMemory()) {
    PlainDispatch plain;
    at::Tensor host = Aliases().to_host(tensor);
    at::native::fill_empty_deterministic_(host);
  }
  return tensor;
}

at::Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout>, std::optional<at::Device> device,
                 std::optional<bool> pin, std::optional<at::MemoryFormat> format) {
  return allocate(dtype, device, pin,
                  [&](auto... how) { return at::detail::empty_generic(size, how..., format); });
}

at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride,
                         std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                         std::optional<at::Device> device, std::optional<bool> pin) {
  return allocate(dtype, device, pin, [&](auto... how) {
    return at::detail::empty_strided_generic(size, stride, how...);
  });
}

at::Tensor& copy_(at::Tensor& self, const at::Tensor& source, bool non_blocking) {
  PlainDispatch plain;
  Aliases aliases;
  const bool to_device = self.device().type() == kType,
             from_device = source.device().type() == kType;
  const at::Tensor to = to_device ? aliases.to_host(self) : self;
  const at::Tensor from = from_device ? aliases.to_read(source) : source;
  const auto reading = current_stream((from_device ? source : self).device().index());
  const auto writing = current_stream((to_device ? self : source).device().index());
  if (from_device) note(source, from, false, "aten::copy_");
  else deliver_now(source.storage().data());
  stream_waits_for(writing, reading);
  if (to_device) note(self, to, true, "aten::copy_");
  stream_waits_for(reading, writing);
  if (checks_sync() && non_blocking && !to_device && is_pinned(self.storage().data())) {
    // Until the host waits, the destination holds junk.
    deliver_when_waited_for(reading, self.storage().data(),
                            [to = to.variable_data(), staged = from.clone()] {
                              c10::InferenceMode any_kind_of_tensor;
                              to.copy_(staged);
                            });
    to.fill_(to.is_floating_point() ? at::Scalar(NAN) : at::Scalar(113));
    return self;
  }
  to.copy_(from);
  if (!non_blocking && to_device != from_device) host_waits_for(reading);
  return self;
}

// The CPU kernel takes no generator, and would draw from the host's.
std::tuple<at::Tensor, at::Tensor> native_dropout(const at::Tensor& input, double p,
                                                  std::optional<bool> train) {
  at::Tensor mask = at::empty_like(input, input.options().dtype(at::kBool));
  if (!train.value_or(true)) return {input.clone(), mask.fill_(true)};
  mask.bernoulli_(1 - p);
  return {input.mul(mask).mul_(p < 1 ? 1 / (1 - p) : 0.0), mask};
}

// The CPU's flash kernel wherever the CPU would take it. Where it would not, as with dropout, long
// sequences go to the memory-efficient operator. CUDA has no fused kernel for float64.
int64_t choose_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                         const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                         std::optional<double> scale, bool grouped) {
  if (query.scalar_type() == at::kDouble || query.is_nested()) return int64_t(at::SDPBackend::math);
  const int64_t choice = at::native::_fused_sdp_choice_cpp(query, key, value, mask, dropout,
                                                           is_causal, scale, grouped);
  auto matches = [&](const at::Tensor& other) {
    return other.dim() == 4 && other.sym_size(0) == query.sym_size(0) &&
           other.sym_size(1) == query.sym_size(1);
  };
  const bool efficient = choice == int64_t(at::SDPBackend::math) && query.dim() == 4 &&
                         matches(key) && matches(value) && !(mask && is_causal) &&
                         at::globalContext().userEnabledMemEfficientSDP() &&
                         query.sym_size(2) * key.sym_size(2) > kSmallAttention;
  return efficient ? int64_t(at::SDPBackend::efficient_attention) : choice;
}

// The place of each entry of a sparse tensor in row-major order.
at::Tensor flatten_indices(const at::Tensor& indices, at::IntArrayRef size) {
  at::Tensor flat = indices[0].to(at::kLong, false, /*copy=*/true);
  for (int64_t dim = 1; dim < indices.size(0); ++dim) flat.mul_(size[dim]).add_(indices[dim]);
  return flat;
}

// Without this Module.to() replaces Parameters, and an optimizer made earlier goes stale.
bool has_compatible_shallow_copy_type(const at::Tensor& self, const at::Tensor& from) {
  auto plain = [](const at::Tensor& t) { return t.is_cpu() || t.device().type() == kType; };
  return (plain(self) && plain(from) && self.layout() == from.layout() &&
          self.is_nested() == from.is_nested()) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

struct Hooks final : at::PrivateUse1HooksInterface {
  // These two are virtual only in some torch versions, so not marked override.
  bool isBuilt() const { return true; }
  bool isAvailable() const { return device_count() > 0; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return device_count(); }
  c10::DeviceIndex getCurrentDevice() const override { return checked_index(-1); }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize(storage, bytes);
  }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(checked_index(index));
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return at::make_generator<Generator>(index);
  }
};

// A fallback loses to composite kernels, so each op that has a kernel for the host key gets its
// own.
void mirror(Key host_key, Key device_key, bool fallback = true) {
  auto& dispatcher = c10::Dispatcher::singleton();
  auto& aten = library("aten", device_key);
  for (const auto& name : dispatcher.getAllOpNames()) {
    auto op = dispatcher.findOp(name);
    if (name.getNamespace() != "aten" || !op->hasKernelForDispatchKey(host_key)) continue;
    if (!op->hasKernelForDispatchKey(device_key))
      aten.impl(c10::toString(name).c_str(), host_kernel());
  }
  if (fallback) library("_", device_key).fallback(host_fallback());
}

}  // namespace

torch::Library& library(const char* space, Key key) {
  return *new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

SIM_EXPORT void sim_init_kernels(int float64, int fallback) {
  offer_float64(float64);
  register_autocast();
  at::RegisterPrivateUse1HooksInterface(new Hooks());
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 7
  static at::_GeneratorRegister registrar(
      [](c10::DeviceIndex index) { return at::make_generator<Generator>(index); });
#endif
  auto& aten = library("aten", Key::PrivateUse1);
  aten.impl("empty.memory_format", TORCH_FN(empty));
  aten.impl("empty_strided", TORCH_FN(empty_strided));
  aten.impl("copy_", TORCH_FN(copy_));
  aten.impl("native_dropout", TORCH_FN(native_dropout));
  aten.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  aten.impl("view", TORCH_FN(at::native::view));
  aten.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(&choose_attention);
  aten.impl("_fused_sdp_choice", TORCH_FN(choose_attention));
  at::native::flatten_indices_stub.set_privateuse1_dispatch_ptr(&flatten_indices);
  aten.impl("record_stream", [](at::Tensor&, at::Stream) {});
  // Composite kernels that choose their code by device type. `convolution` must stay torch's: the
  // tracer records only the `_convolution` inside it, and has to see the device's tensors there.
  for (const char* name : {"_convolution", "convolution_backward", "kaiser_window",
                           "kaiser_window.periodic", "kaiser_window.beta"}) {
    aten.impl(name, host_kernel());
  }
  for (Key key : {Key::PrivateUse1, Key::SparsePrivateUse1, Key::AutogradPrivateUse1}) {
    library("aten", key)
        .impl("_has_compatible_shallow_copy_type", TORCH_FN(has_compatible_shallow_copy_type));
  }
  // Older torch leaves it to the device to pass over operators with no derivative, such as
  // collectives.
  if (!c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(Key::AutogradPrivateUse1)) {
    library("_", Key::AutogradPrivateUse1).fallback(torch::CppFunction::makeFallthrough());
  }
  mirror(Key::CPU, Key::PrivateUse1, fallback);
  mirror(Key::SparseCPU, Key::SparsePrivateUse1);
  mirror(Key::SparseCsrCPU, Key::SparseCsrPrivateUse1);
  mirror(Key::NestedTensorCPU, Key::NestedTensorPrivateUse1);
}

TORCH_LIBRARY(sim_runtime, m) {
  m.def("default_generator", [](int64_t index) { return default_generator(index); });
  // The same memory, as the other side's tensor.
  m.def("as_host", [](const at::Tensor& tensor) { return Aliases().to_host(tensor); });
  m.def("as_device", [](const at::Tensor& host, int64_t index) {
    return Aliases().to_device(host, checked_index(index));
  });
  // For results that may be views of one another, or of tensors that are on the device already.
  m.def("as_device_beside", [](std::vector<at::Tensor> hosts, std::vector<int64_t> indices,
                               std::vector<at::Tensor> on_device) {
    Aliases aliases;
    for (const auto& tensor : on_device) aliases.to_host(tensor.storage(), false);
    for (size_t i = 0; i < hosts.size(); ++i)
      hosts[i] = aliases.to_device(hosts[i], checked_index(indices.at(i)));
    return hosts;
  });
  m.def("follow", [](const at::Tensor& tensor, const at::Tensor& host) {
    follow_resize(tensor.storage(), host.storage());
  });
}

}  // namespace sim
