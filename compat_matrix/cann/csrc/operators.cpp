// Puts torch's CPU kernels in place of those that would call Ascend's operator library.
// torch_npu keeps its allocator, factories, copies, views, autocast and CPU fallback.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <cstring>
#include <set>

#include "mock.h"

namespace {

using Key = c10::DispatchKey;
using torch::jit::Stack;

const std::set<std::string> LEFT_TO_THE_VENDOR = {
    "_copy_from", "_copy_from_and_resize", "_fused_sdp_choice",
    "_has_compatible_shallow_copy_type", "_lazy_clone", "_local_scalar_dense", "_pin_memory",
    "_to_copy", "_to_sparse", "_unsafe_view", "as_strided_", "clone", "contiguous", "copy_",
    "empty", "empty_like", "empty_strided", "flatten_dense_tensors", "full", "is_pinned",
    "is_set_to", "isnan", "new_empty_strided", "record_stream", "resize_", "resize_as_", "set_",
    "to"};

at::Tensor host_alias(const at::Tensor& tensor) {
  const void* data = tensor.numel() ? tensor.const_data_ptr() : nullptr;
  auto alias = mock::host_view(data, tensor.sizes(), tensor.strides(), tensor.scalar_type());
  alias._set_conj(tensor.is_conj());
  alias._set_neg(tensor.is_neg());
  return alias;
}

void replace_tensors(c10::IValue& value, const std::function<at::Tensor(const at::Tensor&)>& by) {
  if (value.isTensor() && value.toTensor().defined()) {
    value = by(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    auto list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) {
      c10::IValue item = list.get(i);
      replace_tensors(item, by);
      list.set(i, item);
    }
    value = list;
  }
}

// One operator's arguments, with each device tensor replaced by a host alias.
struct HostCall {
  Stack arguments;
  c10::Device device{at::kPrivateUse1};
  std::vector<std::pair<at::Tensor, at::Tensor>> written;  // each with its alias

  HostCall(const c10::FunctionSchema& schema, const Stack& given) : arguments(given) {
    std::optional<c10::Device> named, found, stray;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const auto& parameter = schema.arguments()[i];
      if (arguments[i].isDevice()) {
        named = std::exchange(arguments[i], c10::Device(at::kCPU)).toDevice();
      }
      replace_tensors(arguments[i], [&](const at::Tensor& tensor) {
        if (!tensor.is_privateuseone()) {
          if (tensor.dim() && parameter.name() != "indices") stray = tensor.device();
          return tensor;
        }
        if (!found) found = tensor.device();
        if (*found != tensor.device()) stray = tensor.device();
        auto alias = host_alias(tensor);
        if (parameter.alias_info() && parameter.alias_info()->isWrite())
          written.emplace_back(tensor, alias);
        return alias;
      });
    }
    device = named.value_or(found.value_or(device));
    TORCH_CHECK(named || !stray, "Expected all tensors to be on the same device, but found at ",
                "least two devices, ", device, " and ", *stray, " (mock, ", schema.name(), ")");
  }
};

// While this lives, the host's generator draws on behalf of the vendor's, which moves on.
class BorrowedGenerator {
  at::Generator host = at::detail::getDefaultCPUGenerator();
  at::Tensor host_state = host.get_state();

 public:
  explicit BorrowedGenerator(at::Generator vendor) {
    TORCH_CHECK(vendor.device().is_privateuseone(),
                "Expected a 'npu' device type for generator but found '", vendor.device().type(),
                "'");
    host.set_current_seed(vendor.current_seed() * 1000003 + vendor.get_offset() + 77);
    vendor.set_offset(vendor.get_offset() + 12);
  }
  ~BorrowedGenerator() { host.set_state(host_state); }
};

at::Generator take_generator(HostCall& call) {
  for (auto& argument : call.arguments)
    if (argument.isGenerator()) return std::exchange(argument, c10::IValue()).toGenerator();
  return at::globalContext().defaultGenerator(call.device);
}

Stack compute(const c10::OperatorHandle& op, Stack stack, c10::Device device) {
  try {
    op.redispatchBoxed(c10::DispatchKeySet(Key::CPU), &stack);
  } catch (const c10::Error& error) {
    // A result too big for the host is too big for a card: let the vendor's allocator say so.
    static const std::string lead = "you tried to allocate ";
    if (const char* found = strstr(error.what(), lead.c_str()))
      at::empty({atoll(found + lead.size())}, at::TensorOptions(at::kByte).device(device));
    throw;
  }
  return stack;
}

void run_on_host(const c10::OperatorHandle& op, Stack* stack) {
  mock::Unobserved unobserved;
  const Stack given = torch::jit::pop(*stack, op.schema().arguments().size());
  HostCall call(op.schema(), given);
  std::optional<BorrowedGenerator> borrowed;
  if (op.hasTag(at::Tag::nondeterministic_seeded)) borrowed.emplace(take_generator(call));
  if (mock::capturing())
    for (auto& [tensor, alias] : call.written) mock::undo_after_capture(alias);
  Stack results = compute(op, call.arguments, call.device);

  for (auto& [tensor, alias] : call.written) {
    if (alias.numel() && tensor.sizes() != alias.sizes()) {  // an `out` that the kernel resized
      tensor.resize_(alias.sizes());
      host_alias(tensor).copy_(alias);
    }
  }
  std::vector<at::Tensor> outputs;  // where a replay puts each result
  for (auto& result : results) {
    replace_tensors(result, [&](const at::Tensor& computed) {
      for (auto& [tensor, alias] : call.written) {
        if (!alias.is_same(computed)) continue;
        outputs.push_back(host_alias(tensor));
        return tensor;
      }
      // The vendor's results are contiguous.
      auto tensor = at::empty(computed.sizes(), computed.options().device(call.device));
      outputs.push_back(host_alias(tensor).copy_(computed));
      return tensor;
    });
    stack->push_back(result);
  }
  if (!mock::capturing()) return;
  mock::record([op, outputs, arguments = call.arguments, device = call.device] {
    auto output = outputs.begin();
    for (auto& result : compute(op, arguments, device))
      replace_tensors(result, [&](const at::Tensor& fresh) { return (output++)->copy_(fresh); });
  });
}

void decompose(const c10::OperatorHandle& op, Stack* stack) {
  op.callBoxedForDispatchKey(Key::CompositeImplicitAutograd, *stack);
}

std::optional<c10::SafeKernelFunction> vendor_copy;

// For a strided or converting copy between cards, the vendor's kernel would need more operators.
void copy(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  auto to = stack->end()[-3].toTensor(), from = stack->end()[-2].toTensor();
  bool between_cards =
      to.is_privateuseone() && from.is_privateuseone() && to.device() != from.device();
  bool plain = to.is_contiguous() && from.is_contiguous() && to.sizes() == from.sizes() &&
               to.dtype() == from.dtype();
  if (!between_cards || plain) return vendor_copy->callBoxed(op, keys, stack);
  mock::Unobserved unobserved;
  host_alias(to).copy_(host_alias(from));
  torch::jit::drop(*stack, 2);
}

// torch's recurrent layers use fused cells on any plugin's device, and the CPU has none.
using Bias = const std::optional<at::Tensor>&;

at::Tensor plus(const at::Tensor& gates, Bias bias) {
  return bias && bias->defined() ? gates.add(*bias) : gates;
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> lstm_cell(
    const at::Tensor& from_input, const at::Tensor& from_hidden, const at::Tensor& cell,
    Bias input_bias, Bias hidden_bias) {
  auto all = plus(from_input, input_bias).add(plus(from_hidden, hidden_bias));
  auto gates = all.chunk(4, 1);
  auto next = gates[1].sigmoid().mul(cell).add(gates[0].sigmoid().mul(gates[2].tanh()));
  return {gates[3].sigmoid().mul(next.tanh()), next, all};
}

std::tuple<at::Tensor, at::Tensor> gru_cell(const at::Tensor& from_input,
                                            const at::Tensor& from_hidden,
                                            const at::Tensor& hidden, Bias input_bias,
                                            Bias hidden_bias) {
  auto x = plus(from_input, input_bias).chunk(3, 1), h = plus(from_hidden, hidden_bias).chunk(3, 1);
  auto reset = x[0].add(h[0]).sigmoid(), update = x[1].add(h[1]).sigmoid();
  auto candidate = x[2].add(reset.mul(h[2])).tanh();
  return {hidden.sub(candidate).mul(update).add(candidate), candidate};
}

bool needs_replacing(const c10::OperatorHandle& op) {
  const auto& name = op.operator_name();
  if (name.getNamespace() != "aten" || !op.hasSchema()) return false;
  if (!op.hasKernelForDispatchKey(Key::PrivateUse1)) return false;
  // With nothing to put in its place, a kernel stays: it may be one that the shim registered.
  if (!op.hasComputedKernelForDispatchKey(Key::CPU)) return false;
  const auto& results = op.schema().returns();
  bool is_view = !results.empty() && results[0].alias_info() && !results[0].alias_info()->isWrite();
  return !is_view && !LEFT_TO_THE_VENDOR.count(name.name.substr(strlen("aten::")));
}

struct NoWarnings : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

void mock::install_operators() {
  using torch::CppFunction;
  using torch::Library;
  NoWarnings about_overriding;
  c10::WarningUtils::WarningHandlerGuard guard(&about_overriding);
  auto& dispatcher = c10::Dispatcher::singleton();
  // Never destroyed, since that would undo the registrations.
  auto& device = *new Library(Library::IMPL, "aten", Key::PrivateUse1, __FILE__, __LINE__);
  auto& autograd =
      *new Library(Library::IMPL, "aten", Key::AutogradPrivateUse1, __FILE__, __LINE__);

  auto copy_operator = dispatcher.findSchemaOrThrow("aten::copy_", "");
  vendor_copy = copy_operator.getComputedKernelForDispatchKey(Key::PrivateUse1);
  device.impl("copy_", CppFunction::makeFromBoxedFunction<&copy>());
  for (const auto& name : dispatcher.getAllOpNames()) {
    auto op = *dispatcher.findOp(name);
    if (!needs_replacing(op)) continue;
    auto text = c10::toString(name);
    if (op.hasKernelForDispatchKey(Key::CompositeImplicitAutograd) &&
        !op.hasKernelForDispatchKey(Key::CPU)) {
      device.impl(text.c_str(), CppFunction::makeFromBoxedFunction<&decompose>());
      autograd.impl(text.c_str(), CppFunction::makeFromBoxedFunction<&decompose>());
    } else {
      device.impl(text.c_str(), CppFunction::makeFromBoxedFunction<&run_on_host>());
    }
  }
  for (Library* library : {&device, &autograd}) {
    library->impl("_thnn_fused_lstm_cell", &lstm_cell);
    library->impl("_thnn_fused_gru_cell", &gru_cell);
  }
}
