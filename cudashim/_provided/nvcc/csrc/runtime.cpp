// Hands each launch to Python, and when Python says so spreads its grid over the host's threads.
// Each extension has a copy.
#include <algorithm>
#include <atomic>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "cudashim/runtime_api.h"
#include "faults.h"
#include "scheduler.h"

namespace cudashim {

// A launch that can be run, and run again by a CUDA graph.
struct Job {
  Work work;
  dim3 grid, block;
};

// runtime.py's `_Callbacks`. One that fails calls `cudashim_fail` before it returns.
struct Callbacks {
  int (*ask)(Question, int argument);
  void (*launch)(const char* name, Job*, const void* arguments, size_t bytes);
  char* (*mirror_of)(const void* storage, size_t start, size_t stop, size_t item_size);
  void* (*storage_at)(const void* address, size_t* offset);
  bool uses_host_memory;
};

namespace {

struct Signatures {
  std::mutex lock;
  std::unordered_map<const void*, Unpack> known;
};
// Kernels may be cast to void* by static initialisers.
Signatures& signatures() {
  static Signatures& state = *new Signatures;
  return state;
}

const Callbacks* python;  // null until Python has adopted the library
thread_local std::string failure;
thread_local std::vector<std::shared_ptr<void>> kept;
thread_local Launch* pending;
thread_local bool in_kernel;

const Callbacks& adopted() {
  if (python) return *python;
  throw std::runtime_error(
      "cudashim: this CUDA extension was built to run on the host. Run the program with "
      "`cudashim run --provide nvcc`.");
}

template <class T = int>
T unless_failed(T answer = {}) {
  if (!failure.empty()) throw std::runtime_error(std::exchange(failure, {}));
  return answer;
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
void run_grid(const Job& job, int most_threads) {
  const dim3 grid = job.grid;
  const uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z;
  const int threads = std::min<uint64_t>(blocks, most_threads);
  const uint64_t batch = std::max<uint64_t>(1, blocks / (threads * 16));
  std::atomic<uint64_t> next{0};
  const auto take_blocks = [&] {
    blockDim = job.block, gridDim = grid;
    for (uint64_t first; (first = next.fetch_add(batch)) < blocks;) {
      uint3& at = blockIdx;
      at = {unsigned(first % grid.x), unsigned(first / grid.x % grid.y),
            unsigned(first / grid.x / grid.y)};
      for (uint64_t left = std::min(batch, blocks - first); left; --left) {
        run_block(job.work);
        if (++at.x < grid.x) continue;
        at.x = 0;
        if (++at.y == grid.y) at.y = 0, ++at.z;
      }
    }
  };
  std::exception_ptr error;
  std::once_flag first_error;
  const FaultHandlers handlers;
  on_threads(threads, [&] {
    in_kernel = true;
    try {
      if (!survives(take_blocks)) {
        abandon_block();
        throw std::runtime_error("CUDA error: an illegal memory access was encountered");
      }
    } catch (...) {
      next = blocks;
      std::call_once(first_error, [&] { error = std::current_exception(); });
    }
    in_kernel = false;
  });
  if (error) std::rethrow_exception(error);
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

void run(Work work) {
  if (!pending || in_kernel) {
    throw std::runtime_error(std::string("cudashim: ") + work.name +
                             " was not launched by host code");
  }
  if (const cudaError_t status = check(*pending)) {
    if (is_empty(pending->grid) || is_empty(pending->block)) return void(last_error() = status);
    // On a GPU, torch's next operator would report this if the extension did not.
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status) +
                             " (in the kernel " + work.name + ")");
  }
#ifdef CUDASHIM_HAS_AVX2
  if (!__builtin_cpu_supports("avx2")) {
    throw std::runtime_error(
        "cudashim: this CUDA extension was built on a processor with AVX2, which this one lacks. "
        "Build it again here.");
  }
#endif
  const auto temporaries = std::move(kept);
  adopted().launch(work.name, new Job{work, pending->grid, pending->block}, work.body.get(),
                   work.bytes);
  unless_failed();
}

void run_transfer(Work work, bool waits) {
  // Device code may copy too, and so may a static initialiser.
  if (in_kernel || !python) return work.run_block(work.body.get(), {});
  if (waits) refuse_while_capturing();
  python->launch(nullptr, new Job{work}, work.body.get(), work.bytes);
  unless_failed();
}

void refuse_while_capturing() {
  if (ask(Question::kIsCapturing))
    throw std::runtime_error("CUDA error: operation not permitted when stream is capturing");
}

void remember(const void* kernel, Unpack unpack) {
  std::lock_guard<std::mutex> guard(signatures().lock);
  signatures().known[kernel] = unpack;
}

cudaError_t launch_by_address(const void* kernel, dim3 grid, dim3 block, void** arguments,
                              size_t bytes) {
  const Unpack unpack = [&] {
    std::lock_guard<std::mutex> guard(signatures().lock);
    return signatures().known[kernel];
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

int ask(Question question, int argument) {
  if (python) return unless_failed(python->ask(question, argument));
  // A static initialiser asks before Python knows of the library.
  if (question == Question::kCapability) return CUDASHIM_CAPABILITY;
  return question == Question::kDevices || question == Question::kThreads;
}

bool uses_host_memory() { return adopted().uses_host_memory; }

char* mirror_of(const void* storage, size_t start, size_t stop, size_t item_size) {
  return unless_failed(adopted().mirror_of(storage, start, stop, item_size));
}

void* storage_at(const void* address, size_t* offset) {
  return unless_failed(adopted().storage_at(address, offset));
}

void keep_until_launch(std::shared_ptr<void> memory) {
  if (kept.size() == 64) kept.erase(kept.begin());  // this thread may never launch
  kept.push_back(std::move(memory));
}

}  // namespace cudashim

#define CUDASHIM_ERRORS(X)                      \
  X(cudaSuccess, "no error")                    \
  X(cudaErrorInvalidValue, "invalid argument")  \
  X(cudaErrorMemoryAllocation, "out of memory") \
  X(cudaErrorInvalidDevice, "invalid device ordinal") \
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

// Python's side is runtime.py.
using namespace cudashim;
#pragma GCC visibility push(default)
extern "C" {

// Returns the type of device that the extension was built for.
const char* cudashim_adopt_v2(const Callbacks* callbacks) {
  python = callbacks;
  return CUDASHIM_BUILT_FOR;
}

void cudashim_fail(const char* message) { failure = message; }

// Returns what went wrong, or null.
const char* cudashim_run(const Job* job, int threads) {
  thread_local std::string message;
  try {
    run_grid(*job, threads);
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  } catch (...) {
    return "CUDA error: unspecified launch failure";
  }
}

void cudashim_discard(Job* job) { delete job; }
}
#pragma GCC visibility pop
