// What extensions do with torch.
#include <ATen/AccumulateType.h>
#include <ATen/cuda/CUDAContext.h>
#include <THC/THC.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAMathCompat.h>
#include <cuda_fp16.h>
#include <torch/extension.h>

#include <ATen/cuda/CUDAApplyUtils.cuh>
#include <ATen/cuda/detail/KernelUtils.h>
#include <ATen/native/cuda/block_reduce.cuh>
#include <THC/THCAtomics.cuh>

#define CHECK_CUDA(x) AT_CHECK(x.type().is_cuda(), #x " must be a CUDA tensor")

void run_case(const std::string& name, float* out);
__device__ inline float same_name_in_both_files() { return 2; }

template <class T>
__global__ void add_kernel(const T* from, T* to, int n) {
  CUDA_KERNEL_LOOP(i, n) atomicAdd(to + i, from[i]);
}

torch::Tensor add_into(torch::Tensor from, torch::Tensor to) {
  CHECK_CUDA(from);
  TORCH_CHECK(to.device().type() == torch::kCUDA && !to.device().is_cpu(), "to must be on the GPU");
  const at::cuda::OptionalCUDAGuard guard(device_of(from));
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, from.type(), "add_into", [&] {
    add_kernel<<<THCCeilDiv<int>(from.numel(), 2), 2, 0, at::cuda::getCurrentCUDAStream()>>>(
        from.data<scalar_t>(), to.data_ptr<scalar_t>(), from.numel());
  });
  THCudaCheck(cudaGetLastError());
  return to;
}

__global__ void math_kernel(const float* x, float* out, at::Half* narrow, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  out[i] = __expf(x[i]), out[n + i] = log(x[i]), out[2 * n + i] = tanhf(x[i]);
  narrow[i] = __float2half(x[i]);
  out[3 * n + i] = __half2float(narrow[i]), out[4 * n + i] = erfinvf(x[i]);
}

std::tuple<torch::Tensor, torch::Tensor> math(const torch::Tensor& x) {
  auto out = torch::empty({5, x.numel()}, torch::device(torch::kCUDA));
  auto narrow = torch::empty_like(x, torch::kHalf);
  math_kernel<<<at::cuda::ATenCeilDiv<int>(x.numel(), 256), 256>>>(
      x.data_ptr<float>(), out.data_ptr<float>(), narrow.data_ptr<at::Half>(), x.numel());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {out, narrow};
}

__global__ void sum_kernel(const float* x, float* out) {
  __shared__ float partial[32];
  const float sum = at::native::cuda_utils::BlockReduceSum(x[threadIdx.x], partial);
  if (threadIdx.x == 0) *out = sum * same_name_in_both_files();
}

torch::Tensor twice_the_sum(const torch::Tensor& x) {
  auto out = torch::empty({}, x.options());
  sum_kernel<<<1, x.numel()>>>(x.data_ptr<float>(), out.data_ptr<float>());
  return out;
}

std::vector<torch::Tensor> transfers(torch::Tensor x, torch::Tensor on_host, torch::Tensor grown) {
  TORCH_CHECK(x.get_device() >= 0);
  auto copy = x.cpu().add_(1);
  grown.resize_({3}).fill_(7);
  return {copy, on_host.to(at::kCUDA), x.slice(0, 1), on_host};
}

struct Twice : torch::autograd::Function<Twice> {
  static torch::Tensor forward(torch::autograd::AutogradContext*, torch::Tensor x) {
    return add_into(x, x.clone());
  }
  static torch::autograd::tensor_list backward(torch::autograd::AutogradContext*,
                                               torch::autograd::tensor_list gradients) {
    auto gradient = gradients[0].contiguous();
    return {add_into(gradient, gradient.clone())};
  }
};
torch::Tensor twice(torch::Tensor x) { return Twice::apply(x); }

__global__ void add_one(float* x) { x[threadIdx.x] += 1; }
__global__ void add_one_through(float** table) { table[0][threadIdx.x] += 1; }

// Each of these adds one to the first two elements of what was kept.
struct Keeper {
  torch::Tensor kept;
  float* pointer = nullptr;
  void keep(torch::Tensor x) { kept = x, pointer = x.data_ptr<float>(); }
  void by_pointer(int64_t offset) { add_one<<<1, 2>>>(pointer + offset); }
  void by_blob() { torch::from_blob(pointer, {2}, kept.options()).add_(1); }
  void by_table() {
    const auto table = torch::tensor({int64_t(kept.data_ptr())}).cuda();
    add_one_through<<<1, 2>>>((float**)table.data_ptr());
  }
};

std::vector<torch::Tensor> placements(torch::Tensor x, torch::Tensor other, torch::Device named) {
  const c10::cuda::CUDAGuard guard(x.device());
  return {x.to(other.device()), torch::zeros(1), torch::zeros(1, torch::kCUDA),
          torch::zeros(1, torch::Device("cuda:0")), x.to(named)};
}

__global__ void scale_kernel(float* x, at::Half by) { *x *= __half2float(by.operator __half()); }

torch::Tensor side(const torch::Tensor& x) {
  auto out = torch::ones_like(x);
  if (x.device().type() == at::kCPU) return out;
  c10::cuda::MaybeSetDevice(x.get_device());
  scale_kernel<<<1, 1>>>(out.data_ptr<float>(), at::Half(2.f));
  return out;
}

TORCH_LIBRARY(sample, m) {
  m.def("twice_the_sum(Tensor x) -> Tensor");
  m.def("twice", twice);
  m.def("side(Tensor x) -> Tensor");
}
TORCH_LIBRARY_IMPL(sample, CPU, m) { m.impl("side", side); }
TORCH_LIBRARY_IMPL(sample, CUDA, m) {
  m.impl("twice_the_sum", twice_the_sum);
  m.impl("side", side);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("run_case", [](std::string name, torch::Tensor out) { run_case(name, out.data_ptr<float>()); });
  m.def("add_into", add_into);
  m.def("math", math);
  m.def("transfers", transfers);
  m.def("twice", twice);
  m.def("placements", placements);
  py::class_<Keeper>(m, "Keeper")
      .def(py::init<>())
      .def("keep", &Keeper::keep)
      .def("by_pointer", &Keeper::by_pointer)
      .def("by_blob", &Keeper::by_blob)
      .def("by_table", &Keeper::by_table);
}
