// Operators: check devices as CUDA does, then run the CPU kernel on host aliases.
#include <ATen/core/GeneratorForPrivateuseone.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>
#include <torch/version.h>

#include <atomic>
#include <unordered_set>

#include "aliases.h"
#include "generator.h"

namespace sim {
namespace {

using Key = c10::DispatchKey;

std::atomic<int64_t> kernel_counts[kMaxDevices];
bool has_float64 = true;

void check_dtype(at::ScalarType dtype) {
  TORCH_CHECK_TYPE(has_float64 || (dtype != at::kDouble && dtype != at::kComplexDouble), device_name(),
                   " does not support float64");
}

void note(const at::Tensor& tensor, const at::Tensor& host, bool write, const std::string& op) {
  if (!checks_sync() || host.layout() != at::kStrided || host.is_nested() || host.numel() == 0) return;
  const size_t item = host.element_size();
  const size_t end = at::detail::computeStorageNbytes(host.sizes(), host.strides(), item, host.storage_offset());
  note_access(current_stream(tensor.device().index()), host.storage(), host.storage_offset() * item, end, write, op);
}

// Calls visit on each defined tensor in the value, and puts what it returns in that tensor's place.
template <class Visit>
void map_tensors(c10::IValue& value, Visit&& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = visit(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    auto list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) {
      c10::IValue item = list.get(i);
      if (item.isTensor() && item.toTensor().defined()) list.set(i, visit(item.toTensor()));
    }
    value = std::move(list);
  }
}

bool may_stay_on_host(const c10::Argument& argument, const at::Tensor& tensor, bool written) {
  static const std::unordered_set<std::string> metadata = {
      "input_lengths", "target_lengths", "nested_size", "nested_strides", "nested_offsets", "cpu_nested_shape_example"};
  if (!tensor.is_cpu() || written) return false;
  const bool is_index_list = argument.name() == "indices" && argument.type()->kind() == c10::TypeKind::ListType;
  return tensor.dim() == 0 || is_index_list || metadata.count(argument.name());
}

bool is_generator(const c10::Argument& argument) {
  auto* optional = argument.type()->castRaw<c10::OptionalType>();
  return optional && optional->getElementType()->kind() == c10::TypeKind::GeneratorType;
}

at::Generator host_generator(const c10::IValue& given, c10::DeviceIndex index) {
  at::Generator generator = given.isNone() ? default_generator(index) : given.toGenerator();
  TORCH_CHECK(generator.device().type() == kType, "Expected a '", device_name(),
              "' device type for generator but found '", generator.device().type(), "'");
  return generator.get<Generator>()->next_host_generator();
}

c10::DispatchKeySet on_host(c10::DispatchKeySet keys) {
  const Key functionality = c10::toFunctionalityKey(keys.highestPriorityTypeId());
  return c10::DispatchKeySet(c10::toRuntimePerBackendFunctionalityKey(functionality, c10::BackendComponent::CPUBit));
}

// The CPU kernel's own calls are an implementation detail: no autograd, autocast or tracing.
struct PlainDispatch {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                           c10::autocast_dispatch_keyset | c10::python_ks};
};

void run_on_host(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto& schema = op.schema();
  const auto& arguments = schema.arguments();
  c10::IValue* values = stack->data() + stack->size() - arguments.size();
  const bool is_copy = schema.name() == "aten::copy_" || schema.name() == "aten::copy_sparse_to_sparse_";
  const bool is_view = !schema.returns().empty() && schema.returns()[0].alias_info() &&
                       !schema.returns()[0].alias_info()->isWrite();
  const bool computes = !is_view && !is_copy && schema.name() != "aten::set_" && schema.name() != "aten::resize_";

  PlainDispatch plain;
  Aliases aliases;
  c10::SmallVector<std::pair<at::Tensor, at::Tensor>, 4> written;  // as passed, on the host
  std::optional<c10::Device> device, stray;
  auto found_on = [&](c10::Device other) {
    if (other.type() != kType || (device && *device != other)) stray = other;
    else device = other;
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    c10::IValue& value = values[i];
    const bool write = arguments[i].alias_info() && arguments[i].alias_info()->isWrite();
    if (value.isDevice() && value.toDevice().type() == kType) {
      found_on(c10::Device(kType, checked_index(value.toDevice().index())));
      value = c10::Device(c10::kCPU);
    } else if (value.isStorage()) {
      found_on(value.toStorage().device());
      if (!stray) value = aliases.to_host(value.toStorage());
    }
    map_tensors(value, [&](const at::Tensor& tensor) {
      if (!may_stay_on_host(arguments[i], tensor, write)) found_on(tensor.device());
      if (tensor.device().type() != kType) return tensor;
      at::Tensor host = aliases.to_host(tensor);
      // Some sparse kernels save what backward needs only when an input asks for it.
      if (computes && keys.has_any(c10::sparse_csr_ks) && tensor.requires_grad()) host.set_requires_grad(true);
      if (computes) note(tensor, host, write, schema.name());
      if (write) written.emplace_back(tensor, host);
      return host;
    });
  }
  const c10::DeviceIndex index = device ? device->index() : checked_index(-1);
  TORCH_CHECK(!stray || is_copy, "Expected all tensors to be on the same device, but found at least two devices, ",
              c10::Device(kType, index), " and ", *stray, "! (in ", schema.name(), ")");
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (is_generator(arguments[i])) values[i] = host_generator(values[i], index);
  }

  {
    KernelScope scope(index);
    op.redispatchBoxed(on_host(keys), stack);
  }

  for (const auto& [tensor, host] : written) aliases.write_back(tensor, host);
  for (size_t i = stack->size() - schema.returns().size(); i < stack->size(); ++i) {
    const auto& returned = schema.returns()[i + schema.returns().size() - stack->size()];
    const bool in_place = returned.alias_info() && returned.alias_info()->isWrite();
    // A number read back from the device is a wait for the stream.
    if (computes && (*stack)[i].isScalar()) host_waits_for(current_stream(index));
    map_tensors((*stack)[i], [&](const at::Tensor& host) {
      for (const auto& pair : written) {
        if (pair.second.is_same(host)) return pair.first;
      }
      if (in_place || schema.name().rfind("aten::_nested_tensor_s", 0) == 0) return host;  // sizes, strides, offsets
      check_dtype(host.scalar_type());
      at::Tensor tensor = aliases.to_device(host, index);
      if (computes) note(tensor, host, true, schema.name());
      return tensor;
    });
  }
  if (computes) kernel_counts[index].fetch_add(1, std::memory_order_relaxed);
}

template <class Make>
at::Tensor allocate(std::optional<at::ScalarType> dtype, std::optional<at::Device> device, std::optional<bool> pin,
                    Make make) {
  TORCH_CHECK(!pin.value_or(false), "Only dense CPU tensors can be pinned");
  check_dtype(c10::dtype_or_default(dtype));
  c10::DeviceGuard guard(c10::Device(kType, checked_index(device ? device->index() : -1)));
  return make(device_allocator(), c10::DispatchKeySet(Key::PrivateUse1), c10::dtype_or_default(dtype));
}

at::Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                 std::optional<at::Device> device, std::optional<bool> pin, std::optional<at::MemoryFormat> format) {
  return allocate(dtype, device, pin, [&](auto... how) { return at::detail::empty_generic(size, how..., format); });
}

at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride, std::optional<at::ScalarType> dtype,
                         std::optional<at::Layout>, std::optional<at::Device> device, std::optional<bool> pin) {
  return allocate(dtype, device, pin, [&](auto... how) { return at::detail::empty_strided_generic(size, stride, how...); });
}

at::Tensor& copy_(at::Tensor& self, const at::Tensor& source, bool non_blocking) {
  PlainDispatch plain;
  Aliases aliases;
  const bool to_device = self.device().type() == kType, from_device = source.device().type() == kType;
  const at::Tensor to = to_device ? aliases.to_host(self) : self;
  const at::Tensor from = from_device ? aliases.to_host(source) : source;
  if (!checks_sync()) {
    to.copy_(from);
    return self;
  }
  const auto reading = current_stream((from_device ? source : self).device().index());
  const auto writing = current_stream((to_device ? self : source).device().index());
  if (from_device) note(source, from, false, "aten::copy_");
  else deliver_now(source.storage().data());
  stream_waits_for(writing, reading);
  if (to_device) note(self, to, true, "aten::copy_");
  stream_waits_for(reading, writing);
  if (non_blocking && !to_device && is_pinned(self.storage().data())) {
    // Until the host waits, the destination holds junk.
    deliver_when_waited_for(reading, self.storage().data(), [to = to.variable_data(), staged = from.clone()] {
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
std::tuple<at::Tensor, at::Tensor> native_dropout(const at::Tensor& input, double p, std::optional<bool> train) {
  at::Tensor mask = at::empty_like(input, input.options().dtype(at::kBool));
  if (!train.value_or(true)) return {input.clone(), mask.fill_(true)};
  mask.bernoulli_(1 - p);
  return {input.mul(mask).mul_(p < 1 ? 1 / (1 - p) : 0.0), mask};
}

// Without this Module.to() replaces Parameters, and an optimizer made earlier goes stale.
bool has_compatible_shallow_copy_type(const at::Tensor& self, const at::Tensor& from) {
  auto plain = [](const at::Tensor& t) { return t.is_cpu() || t.device().type() == kType; };
  return (plain(self) && plain(from) && self.layout() == from.layout() && self.is_nested() == from.is_nested()) ||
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
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override { resize(storage, bytes); }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(checked_index(index));
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override { return at::make_generator<Generator>(index); }
};

torch::CppFunction host_kernel() { return torch::CppFunction::makeFromBoxedFunction<&run_on_host>(); }

torch::Library& library(const char* space, Key key) {
  return *new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

// A fallback loses to composite kernels, so each op that has a kernel for the host key gets its own.
void mirror(Key host_key, Key device_key) {
  auto& dispatcher = c10::Dispatcher::singleton();
  auto& aten = library("aten", device_key);
  for (const auto& name : dispatcher.getAllOpNames()) {
    auto op = dispatcher.findOp(name);
    if (name.getNamespace() != "aten" || !op->hasKernelForDispatchKey(host_key)) continue;
    if (!op->hasKernelForDispatchKey(device_key)) aten.impl(c10::toString(name).c_str(), host_kernel());
  }
  library("_", device_key).fallback(host_kernel());
}

}  // namespace

SIM_EXPORT void sim_init_kernels(int float64) {
  has_float64 = float64;
  at::RegisterPrivateUse1HooksInterface(new Hooks());
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 7
  static at::_GeneratorRegister registrar([](c10::DeviceIndex index) { return at::make_generator<Generator>(index); });
#endif
  auto& aten = library("aten", Key::PrivateUse1);
  aten.impl("empty.memory_format", TORCH_FN(empty));
  aten.impl("empty_strided", TORCH_FN(empty_strided));
  aten.impl("copy_", TORCH_FN(copy_));
  aten.impl("native_dropout", TORCH_FN(native_dropout));
  aten.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  aten.impl("view", TORCH_FN(at::native::view));
  aten.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  aten.impl("record_stream", [](at::Tensor&, at::Stream) {});
  // Composite kernels that choose their code by device type.
  for (const char* name : {"convolution", "_convolution", "convolution_backward", "kaiser_window",
                           "kaiser_window.periodic", "kaiser_window.beta"}) {
    aten.impl(name, host_kernel());
  }
  for (Key key : {Key::PrivateUse1, Key::SparsePrivateUse1, Key::AutogradPrivateUse1}) {
    library("aten", key).impl("_has_compatible_shallow_copy_type", TORCH_FN(has_compatible_shallow_copy_type));
  }
  // Older torch leaves it to the device to pass over operators with no derivative, such as collectives.
  if (!c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(Key::AutogradPrivateUse1)) {
    library("_", Key::AutogradPrivateUse1).fallback(torch::CppFunction::makeFallthrough());
  }
  mirror(Key::CPU, Key::PrivateUse1);
  mirror(Key::SparseCPU, Key::SparsePrivateUse1);
  mirror(Key::SparseCsrCPU, Key::SparseCsrPrivateUse1);
  mirror(Key::NestedTensorCPU, Key::NestedTensorPrivateUse1);
}

SIM_EXPORT int64_t sim_kernel_count(int index) { return kernel_counts[index]; }

TORCH_LIBRARY(sim_runtime, m) {
  m.def("default_generator", [](int64_t index) { return default_generator(index); });
}

}  // namespace sim
