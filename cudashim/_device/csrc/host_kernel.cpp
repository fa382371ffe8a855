// Check devices as CUDA does, then run the CPU kernel on host aliases.
#include "host_kernel.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <atomic>
#include <unordered_set>

#include "aliases.h"
#include "generator.h"

namespace sim {
namespace {

using Key = c10::DispatchKey;

std::atomic<int64_t> kernel_counts[kMaxDevices];
bool has_float64 = true;
bool has_fast_bfloat16 = false;

bool is_product(const std::string& name) {
  return name == "aten::mm" || name == "aten::addmm" || name == "aten::bmm" ||
         name == "aten::baddbmm";
}

// Whether an operator is computed in float32, given tensors of this 16-bit type. The CPU is slow at
// products and convolutions unless it has instructions for the type, and lacks the other kernels.
bool is_widened(const std::string& name, at::ScalarType dtype) {
  static const std::unordered_set<std::string> lacking = {
      "aten::avg_pool3d",              "aten::avg_pool3d_backward",
      "aten::grid_sampler_2d",         "aten::grid_sampler_2d_backward",
      "aten::grid_sampler_3d",         "aten::grid_sampler_3d_backward",
      "aten::_upsample_bilinear2d_aa", "aten::_upsample_bilinear2d_aa_backward",
      "aten::_upsample_bicubic2d_aa",  "aten::_upsample_bicubic2d_aa_backward",
      "aten::multi_margin_loss",       "aten::multi_margin_loss_backward",
      "aten::trace"};
  // The CPU's kernels keep these sums in 16 bits, where they stop growing.
  static const std::unordered_set<std::string> long_sums = {
      "aten::native_layer_norm_backward", "aten::embedding_dense_backward",
      "aten::_embedding_bag_backward", "aten::_adaptive_avg_pool3d", "aten::_index_put_impl_"};
  const bool is_slow = is_product(name) || name == "aten::convolution" ||
                       name == "aten::_convolution" || name == "aten::convolution_backward";
  return lacking.count(name) || long_sums.count(name) ||
         (is_slow && !(dtype == at::kBFloat16 && has_fast_bfloat16));
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() && argument.alias_info()->isWrite();
}

// What a call needs to know of an operator's schema, worked out once.
struct Plan {
  struct Argument {
    bool written, may_be_on_host, is_generator;
  };
  c10::SmallVector<Argument, 8> arguments;
  c10::SmallVector<bool, 4> results_stay_on_host;
  bool is_view, is_copy, computes, is_builtin, multiplies, puts, widens, widens_bfloat16;
  bool is_random = false;

  explicit Plan(const c10::FunctionSchema& schema) {
    static const std::unordered_set<std::string> metadata = {
        "input_lengths",  "target_lengths", "nested_size",
        "nested_strides", "nested_offsets", "cpu_nested_shape_example"};
    const auto& name = schema.name();
    const auto& results = schema.returns();
    is_view = !results.empty() && results[0].alias_info() && !is_written(results[0]);
    is_builtin = name.starts_with("aten::");
    multiplies = is_product(name);
    puts = name == "aten::_index_put_impl_";
    widens = schema.overload_name().empty() && is_widened(name, at::kHalf);
    widens_bfloat16 = widens && is_widened(name, at::kBFloat16);
    is_copy = name == "aten::copy_" || name == "aten::copy_sparse_to_sparse_";
    computes = !is_view && !is_copy && name != "aten::set_" && name != "aten::resize_";
    for (const auto& argument : schema.arguments()) {
      auto* optional = argument.type()->castRaw<c10::OptionalType>();
      const bool is_generator =
          optional && optional->getElementType()->kind() == c10::TypeKind::GeneratorType;
      const bool is_index_list =
          argument.name() == "indices" && argument.type()->kind() == c10::TypeKind::ListType;
      const bool is_metadata =
          metadata.count(argument.name()) ||
          (argument.name() == "lr" && name.starts_with("aten::_fused_")) ||
          (argument.name() == "offsets" && name.starts_with("aten::_nested_view_from_buffer"));
      arguments.push_back({is_written(argument), is_index_list || is_metadata, is_generator});
      is_random |= is_generator;
    }
    const bool reads_nested_shape = name.starts_with("aten::_nested_tensor_s");
    for (const auto& result : results) {
      results_stay_on_host.push_back(is_written(result) || reads_nested_shape);
    }
  }
};

at::Generator host_generator(const c10::IValue& given, c10::DeviceIndex index) {
  at::Generator generator = given.isNone() ? default_generator(index) : given.toGenerator();
  TORCH_CHECK(generator.device().type() == kType, "Expected a '", device_name(),
              "' device type for generator but found '", generator.device().type(), "'");
  return generator.get<Generator>()->next_host_generator();
}

// Most processors multiply 16-bit floats many times slower, and GPUs accumulate in float32 anyway.
// Returns the dtype to give the results, if it widened the arguments.
std::optional<at::ScalarType> widen(const Plan& plan, c10::IValue* values) {
  if (plan.puts) {  // only a sum gains, and it has to be copied back into its target
    const bool accumulates = values[3].toBool();
    const at::Tensor& target = values[0].toTensor();
    if (!accumulates || target.layout() != at::kStrided) return {};
    if (at::has_internal_overlap(target) == at::MemOverlap::Yes) return {};
  }
  std::optional<at::ScalarType> narrow;
  for (size_t i = 0; i < plan.arguments.size(); ++i) {
    if (!values[i].isTensor() || !values[i].toTensor().defined()) continue;
    const at::Tensor& tensor = values[i].toTensor();
    const auto dtype = tensor.scalar_type();
    if (dtype == at::kLong || dtype == at::kInt) continue;  // indices
    if ((dtype != at::kHalf && dtype != at::kBFloat16) || dtype != narrow.value_or(dtype))
      return {};
    if (dtype == at::kBFloat16 && !plan.widens_bfloat16) return {};
    if (tensor.layout() != at::kStrided || tensor.is_nested()) return {};
    // For a few rows, copying the other matrix would cost more than it saves.
    if (plan.multiplies && tensor.dim() >= 2 && tensor.size(-2) < 4) return {};
    narrow = dtype;
  }
  for (size_t i = 0; i < plan.arguments.size(); ++i) {
    each_tensor(values[i], [&](at::Tensor& tensor) {
      if (tensor.scalar_type() == narrow) tensor = tensor.to(at::kFloat);
    });
  }
  return narrow;
}

c10::DispatchKeySet on_host(c10::DispatchKeySet keys) {
  constexpr c10::DispatchKeySet not_dense(
      {Key::Sparse, Key::SparseCsr, Key::NestedTensor, Key::Quantized});
  if (!keys.has_any(not_dense)) return c10::DispatchKeySet(Key::CPU);
  const Key functionality = c10::toFunctionalityKey(keys.highestPriorityTypeId());
  return c10::DispatchKeySet(
      c10::toRuntimePerBackendFunctionalityKey(functionality, c10::BackendComponent::CPUBit));
}

void run(const Plan& plan, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
         torch::jit::Stack* stack) {
  c10::IValue* values = stack->data() + stack->size() - plan.arguments.size();
  const bool notes = plan.computes && checks_sync();
  PlainDispatch plain;
  Aliases aliases;
  c10::SmallVector<std::pair<at::Tensor, at::Tensor>, 4> written;  // as passed, on the host
  std::optional<c10::Device> device, stray;
  bool asks_for_host = false;
  // A view is an inference tensor if its base is, whatever the mode.
  const bool views_normal_tensor = plan.is_view && c10::InferenceMode::is_enabled() &&
                                   values[0].isTensor() && !values[0].toTensor().is_inference();
  auto found_on = [&](c10::Device other) {
    if (other.type() != kType || (device && *device != other)) stray = other;
    else device = other;
  };
  for (size_t i = 0; i < plan.arguments.size(); ++i) {
    c10::IValue& value = values[i];
    const auto argument = plan.arguments[i];
    if (value.isDevice() && value.toDevice().type() == kType) {
      found_on(c10::Device(kType, checked_index(value.toDevice().index())));
      value = c10::Device(c10::kCPU);
    } else if (value.isDevice()) {
      asks_for_host = plan.is_builtin && value.toDevice().is_cpu();
    } else if (value.isStorage()) {
      found_on(value.toStorage().device());
      if (!stray) value = aliases.to_host(value.toStorage());
    }
    each_tensor(value, [&](at::Tensor& tensor) {
      const c10::Device where = tensor.device();
      if (where.is_cpu() && !argument.written && (argument.may_be_on_host || !tensor.dim())) return;
      found_on(where);
      if (where.type() != kType) return;
      const bool only_read = plan.is_builtin && !argument.written;
      at::Tensor host = only_read ? aliases.to_read(tensor) : aliases.to_host(tensor);
      // Some sparse kernels save what backward needs only when an input asks for it.
      if (plan.computes && keys.has_any(c10::sparse_csr_ks) && tensor.requires_grad()) {
        host = aliases.to_host(tensor).set_requires_grad(true);
      }
      if (notes) note(tensor, host, argument.written, op.schema().name());
      if (argument.written) written.emplace_back(std::move(tensor), host);
      tensor = std::move(host);
    });
  }
  const c10::DeviceIndex index = device ? device->index() : checked_index(-1);
  TORCH_CHECK(!stray || plan.is_copy,
              "Expected all tensors to be on the same device, but found at least two devices, ",
              c10::Device(kType, index), " and ", *stray, "! (in ", op.schema().name(), ")");
  for (size_t i = 0; plan.is_random && i < plan.arguments.size(); ++i) {
    if (plan.arguments[i].is_generator) values[i] = host_generator(values[i], index);
  }

  const auto narrow = plan.widens ? widen(plan, values) : std::nullopt;
  {
    KernelScope scope({index, narrow.has_value()});
    op.redispatchBoxed(on_host(keys), stack);
  }
  if (narrow && plan.puts) stack->back() = written[0].second.copy_(stack->back().toTensor());

  for (const auto& [tensor, host] : written) aliases.write_back(tensor, host);
  c10::IValue* results = stack->data() + stack->size() - plan.results_stay_on_host.size();
  for (size_t i = 0; i < plan.results_stay_on_host.size(); ++i) {
    // A number read back from the device is a wait for the stream.
    if (plan.computes && results[i].isScalar()) host_waits_for(current_stream(index));
    each_tensor(results[i], [&](at::Tensor& result) {
      for (const auto& [tensor, host] : written) {
        if (host.is_same(result)) return void(result = tensor);
      }
      if (plan.results_stay_on_host[i] || asks_for_host) return;
      if (narrow) result = result.to(*narrow);
      check_dtype(result.scalar_type());
      std::optional<c10::InferenceMode> mode;
      if (views_normal_tensor) mode.emplace(false);
      at::Tensor tensor = aliases.to_device(result, index);
      if (notes) note(tensor, result, true, op.schema().name());
      if (plan.is_builtin) Aliases::keep(tensor, result);
      result = std::move(tensor);
    });
  }
  if (plan.computes) count_kernel(index);
}

struct PlannedKernel final : c10::OperatorKernel {
  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const Plan* known = plan.load(std::memory_order_acquire);
    if (!known) plan.store(known = new Plan(op.schema()), std::memory_order_release);
    run(*known, op, keys, stack);
  }
  std::atomic<const Plan*> plan{nullptr};  // made at the first call, and never freed
};

void run_unplanned(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  run(Plan(op.schema()), op, keys, stack);
}

}  // namespace

torch::CppFunction host_kernel() {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<PlannedKernel>());
}

torch::CppFunction host_fallback() {
  return torch::CppFunction::makeFromBoxedFunction<&run_unplanned>();
}

void offer_float64(bool offered) { has_float64 = offered; }

void count_kernel(c10::DeviceIndex index) {
  kernel_counts[index].fetch_add(1, std::memory_order_relaxed);
}

void check_dtype(at::ScalarType dtype) {
  TORCH_CHECK_TYPE(has_float64 || (dtype != at::kDouble && dtype != at::kComplexDouble),
                   device_name(), " does not support float64");
}

void note(const at::Tensor& tensor, const at::Tensor& host, bool write, const std::string& op) {
  if (!checks_sync() || host.layout() != at::kStrided || host.is_nested() || host.numel() == 0)
    return;
  const size_t item = host.element_size();
  const size_t end =
      at::detail::computeStorageNbytes(host.sizes(), host.strides(), item, host.storage_offset());
  note_access(current_stream(tensor.device().index()), host.storage(), host.storage_offset() * item,
              end, write, op);
}

SIM_EXPORT int64_t sim_kernel_count(int index) { return kernel_counts[index]; }
SIM_EXPORT void sim_count_kernel(int index) { count_kernel(index); }
SIM_EXPORT void sim_set_fast_bfloat16(int is_fast) { has_fast_bfloat16 = is_fast; }
SIM_EXPORT int sim_is_widened(const char* name, int is_bfloat16) {
  return is_widened(name, is_bfloat16 ? at::kBFloat16 : at::kHalf);
}

}  // namespace sim
