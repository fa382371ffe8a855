// The few operators that torch_npu's own C++ calls directly, past torch's dispatcher.
#include <acl/acl_op_compiler.h>

#include <cstring>
#include <map>

#include "mock.h"

struct aclTensorDesc {
  aclDataType dtype;
  std::vector<int64_t> sizes;
};

struct aclDataBuffer {
  char* data;
  size_t size;
};

namespace {

at::ScalarType torch_dtype(aclDataType dtype) {
  static const std::map<aclDataType, at::ScalarType> dtypes = {
      {ACL_FLOAT, at::kFloat},   {ACL_FLOAT16, at::kHalf}, {ACL_BF16, at::kBFloat16},
      {ACL_DOUBLE, at::kDouble}, {ACL_INT8, at::kChar},    {ACL_INT16, at::kShort},
      {ACL_INT32, at::kInt},     {ACL_INT64, at::kLong},   {ACL_UINT8, at::kByte},
      {ACL_BOOL, at::kBool},     {ACL_COMPLEX64, at::kComplexFloat},
      {ACL_COMPLEX128, at::kComplexDouble}};
  TORCH_CHECK(dtypes.count(dtype), "MOCK LIMIT: the mock CANN runtime has no dtype ", int(dtype));
  return dtypes.at(dtype);
}

// An aclnn operator takes two calls: one plans the work, and one launches the plan.
struct Copy {
  at::Tensor to, from;
};

aclError plan_copy(at::Tensor* to, at::Tensor* from, uint64_t* workspace, Copy** plan) {
  *workspace = 0;
  *plan = new Copy{*to, *from};
  return ACL_SUCCESS;
}

aclError launch_copy(Copy* planned) {
  std::unique_ptr<Copy> plan(planned);
  c10::InferenceMode any_tensor;
  mock::Unobserved unobserved;
  if (mock::capturing()) {
    mock::undo_after_capture(plan->to);
    mock::record([copy = *plan] { copy.to.copy_(copy.from); });
  }
  plan->to.copy_(plan->from);
  return ACL_SUCCESS;
}

}  // namespace

extern "C" {

at::Tensor* aclCreateTensor(const int64_t* sizes, uint64_t rank, aclDataType type,
                            const int64_t* strides, int64_t offset, aclFormat, const int64_t*,
                            uint64_t, char* storage) {
  mock::Unobserved unobserved;
  auto dtype = torch_dtype(type);
  char* data = storage ? storage + offset * c10::elementSize(dtype) : nullptr;
  return new at::Tensor(mock::host_view(data, {sizes, rank}, {strides, rank}, dtype));
}

aclError aclDestroyTensor(at::Tensor* tensor) {
  delete tensor;
  return ACL_SUCCESS;
}

aclError aclnnInplaceCopyGetWorkspaceSize(at::Tensor* to, at::Tensor* from, uint64_t* workspace,
                                          Copy** plan) {
  return plan_copy(to, from, workspace, plan);
}

aclError aclnnCastGetWorkspaceSize(at::Tensor* from, aclDataType, at::Tensor* to,
                                   uint64_t* workspace, Copy** plan) {
  return plan_copy(to, from, workspace, plan);
}

aclError aclnnInplaceCopy(void*, uint64_t, Copy* plan, aclrtStream) { return launch_copy(plan); }

aclError aclnnCast(void*, uint64_t, Copy* plan, aclrtStream) { return launch_copy(plan); }

// The older interface, which names its operator in a string.

aclTensorDesc* aclCreateTensorDesc(aclDataType dtype, int rank, const int64_t* sizes, aclFormat) {
  return new aclTensorDesc{dtype, {sizes, sizes + rank}};
}

void aclDestroyTensorDesc(const aclTensorDesc* description) { delete description; }

aclDataBuffer* aclCreateDataBuffer(void* data, size_t size) {
  return new aclDataBuffer{static_cast<char*>(data), size};
}

aclError aclDestroyDataBuffer(const aclDataBuffer* buffer) {
  delete buffer;
  return ACL_SUCCESS;
}

aclError aclopCompileAndExecute(const char* name, int, const aclTensorDesc* const input_types[],
                                const aclDataBuffer* const inputs[], int,
                                const aclTensorDesc* const output_types[],
                                aclDataBuffer* const outputs[], const aclopAttr*, aclopEngineType,
                                aclopCompileType, const char*, aclrtStream) {
  const std::string op = name;
  const auto& sizes = output_types[0]->sizes;
  const int64_t elements = c10::multiply_integers(sizes);
  auto [output, output_size] = *outputs[0];
  if (op == "ZerosLike") {
    memset(output, 0, output_size);
  } else if (op == "PadV3" && elements == sizes.back()) {  // HCCL pads one row, to align it
    memset(output, 0, output_size);
    memcpy(output, inputs[0]->data, inputs[0]->size);
  } else if (op == "Fill" && input_types[1]->dtype == output_types[0]->dtype) {
    size_t item = c10::elementSize(torch_dtype(output_types[0]->dtype));
    for (int64_t i = 0; i < elements; ++i) memcpy(output + i * item, inputs[1]->data, item);
  } else {
    return mock::beyond_the_mock(("operator " + op).c_str());
  }
  return ACL_SUCCESS;
}

aclError aclopCompileAndExecuteV2(const char* name, int, aclTensorDesc*[], aclDataBuffer*[], int,
                                  aclTensorDesc*[], aclDataBuffer*[], aclopAttr*, aclopEngineType,
                                  aclopCompileType, const char*, aclrtStream) {
  return mock::beyond_the_mock((std::string("operator ") + name).c_str());
}

}  // extern "C"
