// Autocast with CUDA's policies, for the operators in torch's own lists.
//
// ATen/autocast_mode.h has the lists and a template for each policy, but it declares every
// operator and takes half a minute to compile. So build.py copies the lists out of it, and one
// boxed kernel applies them.
#include <ATen/core/dispatch/Dispatcher.h>

#include "autocast_lists.h"
#include "host_kernel.h"

namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
TORCH_API Tensor cached_cast(ScalarType to_type, const Tensor& arg, DeviceType device_type);
}  // namespace at::autocast

namespace sim {
namespace {

enum class Policy { lower_precision, float32, float32_unless_told, widest, refuse };

bool is_eligible(const at::Tensor& tensor) {
  return tensor.defined() && tensor.device().type() == kType && tensor.is_floating_point() &&
         tensor.scalar_type() != at::kDouble;
}

at::ScalarType widest(std::span<c10::IValue> arguments) {
  const at::ScalarType lower = at::autocast::get_autocast_dtype(kType);
  at::ScalarType found = lower;
  for (c10::IValue& value : arguments) {
    each_tensor(value, [&](const at::Tensor& tensor) {
      if (!is_eligible(tensor) || found == at::kFloat) return;
      found = tensor.scalar_type();
      TORCH_CHECK(found == at::kFloat || found == lower,
                  "Unexpected floating ScalarType in at::autocast::prioritize");
    });
  }
  return found;
}

template <Policy policy>
void run_autocast(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  TORCH_CHECK(
      policy != Policy::refuse,
      "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.");
  c10::impl::ExcludeDispatchKeyGuard guard(c10::DispatchKey::AutocastPrivateUse1);
  const auto arguments = std::span(*stack).last(op.schema().arguments().size());
  if (policy == Policy::float32_unless_told) {
    c10::IValue& dtype = arguments[*op.schema().argumentIndexWithName("dtype")];
    if (dtype.isNone() && is_eligible(arguments[0].toTensor())) dtype = at::kFloat;
  } else {
    const auto dtype = policy == Policy::float32  ? at::kFloat
                       : policy == Policy::widest ? widest(arguments)
                                                  : at::autocast::get_autocast_dtype(kType);
    for (c10::IValue& value : arguments) {
      each_tensor(value, [&](at::Tensor& tensor) {
        tensor = at::autocast::cached_cast(dtype, tensor, kType);
      });
    }
  }
  op.callBoxed(stack);
}

template <Policy policy>
void apply(std::initializer_list<const char*> names) {
  auto& aten = library("aten", c10::DispatchKey::AutocastPrivateUse1);
  for (const char* name : names)
    aten.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_autocast<policy>>());
}

}  // namespace

void register_autocast() {
#define NAME(name, ...) #name __VA_OPT__("." #__VA_ARGS__),
#define SECOND(function, name, ...) name,
  library("_", c10::DispatchKey::AutocastPrivateUse1)
      .fallback(torch::CppFunction::makeFallthrough());
  apply<Policy::lower_precision>({AT_FORALL_LOWER_PRECISION_FP(NAME)});
  apply<Policy::float32>({AT_FORALL_FP32(NAME) AT_FORALL_DIFFERENT_REDISPATCH_SIGNATURE(SECOND)});
  apply<Policy::float32_unless_told>({AT_FORALL_FP32_SET_OPT_DTYPE(NAME)});
  apply<Policy::widest>({AT_FORALL_PROMOTE(NAME)});
  apply<Policy::refuse>({"binary_cross_entropy"});
}

}  // namespace sim
