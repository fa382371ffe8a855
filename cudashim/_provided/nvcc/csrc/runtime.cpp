// Spreads a grid over the host's threads, and keeps what Python asks about. Each extension has a
// copy.
#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "cudashim/runtime_api.h"
#include "scheduler.h"

namespace cudashim {
namespace {

struct Timing {
  uint64_t calls = 0;
  double seconds = 0;
};

struct Frame {
  Call call;
  std::unordered_map<const void*, std::pair<bool, std::shared_ptr<void>>> placed;
};

struct Shared {
  std::mutex lock;
  std::map<const char*, Timing> timings;
  std::unordered_map<const void*, Unpack> signatures;
};
// Kernels may be cast to void* by static initialisers, and timings are read at exit.
Shared& shared() {
  static Shared& state = *new Shared;
  return state;
}

std::atomic<int> capability{0};                  // zero until Python has adopted the library
Call outside_any_call = {0, 1, 1, true, false};  // for a backward pass that is written in C++
thread_local std::vector<Frame> frames;
thread_local Launch* pending;
thread_local bool in_kernel, launch_was_refused;

void require_adopted() {
  if (capability) return;
  throw std::runtime_error(
      "cudashim: this CUDA extension was built to run on the host. Run the program with "
      "`cudashim run --provide nvcc`.");
}

template <class Task>
void on_threads(int count, Task task) {
  if (count == 1) return task();
#ifdef _OPENMP  // torch's own pool, where it uses the same library
#pragma omp parallel num_threads(count)
  task();
#else
  std::vector<std::thread> helpers;
  for (int i = 1; i < count; ++i) helpers.emplace_back(task);
  task();
  for (auto& helper : helpers) helper.join();
#endif
}

// Blocks are handed out in order, since some kernels wait for an earlier block.
void run_grid(const Work& work, dim3 grid, dim3 block) {
  const uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z;
  const int threads = std::min<uint64_t>(blocks, current_call().threads);
  const uint64_t batch = std::max<uint64_t>(1, blocks / (threads * 16));
  std::atomic<uint64_t> next{0};
  std::exception_ptr failure;
  std::once_flag first_failure;
  on_threads(threads, [&] {
    in_kernel = true;
    blockDim = block, gridDim = grid;
    try {
      for (uint64_t first; (first = next.fetch_add(batch)) < blocks;) {
        uint3& at = blockIdx;
        at = {unsigned(first % grid.x), unsigned(first / grid.x % grid.y),
              unsigned(first / grid.x / grid.y)};
        for (uint64_t left = std::min(batch, blocks - first); left; --left) {
          run_block(work);
          if (++at.x < grid.x) continue;
          at.x = 0;
          if (++at.y == grid.y) at.y = 0, ++at.z;
        }
      }
    } catch (...) {
      next = blocks;
      std::call_once(first_failure, [&] { failure = std::current_exception(); });
    }
    in_kernel = false;
  });
  if (failure) std::rethrow_exception(failure);
}

bool is_empty(dim3 size) { return !size.x || !size.y || !size.z; }

cudaError_t check(const Launch& launch) {
  const dim3 grid = launch.grid, block = launch.block;
  if (is_empty(grid) || is_empty(block) || uint64_t(block.x) * block.y > kMaxThreads ||
      block.z > 64 || block.x * block.y * block.z > kMaxThreads || grid.x > INT_MAX ||
      grid.y > 65535 || grid.z > 65535) {
    return cudaErrorInvalidConfiguration;
  }
  return launch.shared_bytes > kSharedBytes ? cudaErrorInvalidValue : cudaSuccess;
}

}  // namespace

Launch::Launch(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t)
    : grid(grid), block(block), shared_bytes(shared_bytes), outer(std::exchange(pending, this)) {}

Launch::~Launch() { pending = outer; }

bool pending_indices_fit_an_int() {
  return pending && uint64_t(pending->grid.x) * pending->block.x <= INT_MAX;
}

void run(const Work& work) {
  require_adopted();
  if (!pending || in_kernel) {
    throw std::runtime_error(std::string("cudashim: ") + work.name +
                             " was not launched by host code");
  }
  if (const cudaError_t status = check(*pending)) {
    launch_was_refused |= !is_empty(pending->grid) && !is_empty(pending->block);
    last_error() = status;
    return;
  }
  current_call().on_device = true;
  const auto start = std::chrono::steady_clock::now();
  run_grid(work, pending->grid, pending->block);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  std::lock_guard<std::mutex> guard(shared().lock);
  Timing& timing = shared().timings[work.name];
  timing.calls += 1, timing.seconds += taken.count();
}

void remember(const void* kernel, Unpack unpack) {
  std::lock_guard<std::mutex> guard(shared().lock);
  shared().signatures[kernel] = unpack;
}

cudaError_t launch_by_address(const void* kernel, dim3 grid, dim3 block, void** arguments,
                              size_t bytes) {
  const Unpack unpack = [&] {
    std::lock_guard<std::mutex> guard(shared().lock);
    return shared().signatures[kernel];
  }();
  if (!unpack) {
    throw std::runtime_error(
        "cudashim: cudaLaunchKernel was given a kernel whose parameters are unknown. Cast the "
        "kernel's own name, as in (void*)kernel<float>, or launch it with <<<...>>>.");
  }
  const Launch launch(grid, block, bytes);
  unpack(kernel, arguments);
  return check(launch);
}

void fail_assertion(const char* condition, const char* file, unsigned line, const char*) {
  throw std::runtime_error(
      std::string(in_kernel ? "CUDA error: device-side assert triggered: " : "") + file + ":" +
      std::to_string(line) + ": Assertion `" + condition + "` failed.");
}

cudaError_t& last_error() {
  thread_local cudaError_t error;
  return error;
}

int compute_capability() { return capability; }

Call& current_call() { return frames.empty() ? outside_any_call : frames.back().call; }

void place(const void* storage, bool on_device, std::shared_ptr<void> keep) {
  if (storage && !frames.empty()) frames.back().placed[storage] = {on_device, std::move(keep)};
}

bool is_on_device(const void* storage) {
  require_adopted();
  if (frames.empty()) return true;
  const auto found = frames.back().placed.find(storage);
  return found == frames.back().placed.end() ? current_call().on_device : found->second.first;
}

}  // namespace cudashim

#define CUDASHIM_ERRORS(X)                      \
  X(cudaSuccess, "no error")                    \
  X(cudaErrorInvalidValue, "invalid argument")  \
  X(cudaErrorMemoryAllocation, "out of memory") \
  X(cudaErrorInvalidConfiguration, "invalid configuration argument")

const char* cudaGetErrorString(cudaError_t error) {
#define X(name, text) \
  if (error == name) return text;
  CUDASHIM_ERRORS(X)
#undef X
  return "unknown error";
}

const char* cudaGetErrorName(cudaError_t error) {
#define X(name, text) \
  if (error == name) return #name;
  CUDASHIM_ERRORS(X)
#undef X
  return "cudaErrorUnknown";
}

// Python's side is library.py.
using namespace cudashim;
#pragma GCC visibility push(default)
extern "C" {

void cudashim_adopt_v1(int compute_capability) { capability = compute_capability; }

void cudashim_enter(int device, int devices, int threads, bool on_device, bool any_side) {
  frames.push_back({{device, devices, threads, on_device, any_side}, {}});
  outside_any_call = {device, devices, threads, true, any_side};
}

void cudashim_place(const void* storage, bool on_device) { place(storage, on_device); }

bool cudashim_is_on_device(const void* storage) { return is_on_device(storage); }

// On a GPU, torch's next operator would report a refused launch that the extension did not check.
const char* cudashim_leave() {
  frames.pop_back();
  const cudaError_t unread = cudaGetLastError();
  return std::exchange(launch_was_refused, false) && unread ? cudaGetErrorString(unread) : nullptr;
}

const char* cudashim_take_timing(uint64_t* calls, double* seconds) {
  std::lock_guard<std::mutex> guard(shared().lock);
  if (shared().timings.empty()) return nullptr;
  const auto taken = shared().timings.extract(shared().timings.begin());
  *calls = taken.mapped().calls, *seconds = taken.mapped().seconds;
  return taken.key();
}
}
#pragma GCC visibility pop
