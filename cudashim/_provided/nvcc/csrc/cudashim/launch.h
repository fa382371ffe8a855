// What a rewritten source calls in order to launch kernels. scheduler.cpp is the other half.
//
// `k<<<g, b>>>(x)` becomes `(Launch(g, b), k(x))`, and the body of `k` becomes a lambda that is
// handed to `run_plain`, `run_general` or split.h's `run_split`. So the compiler itself picks
// overloads and converts arguments, as nvcc's host stubs do.
#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "shim.h"
#include "vectors.h"

typedef struct CUstream_st* cudaStream_t;

#pragma GCC visibility push(hidden)
// A kernel's own body reads copies of these. The functions that it calls read them here.
extern __thread uint3 threadIdx, blockIdx;
extern __thread dim3 blockDim, gridDim;

namespace cudashim {

constexpr size_t kSharedBytes = 227 * 1024;  // the most that any NVIDIA GPU gives a block
constexpr unsigned kMaxThreads = 1024;

struct Position {
  uint3 thread, block;
  dim3 block_size, grid_size;
};
inline Position position() { return {threadIdx, blockIdx, blockDim, gridDim}; }

// Lives until the end of the expression that calls the kernel.
struct Launch {
  Launch(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t = nullptr);
  ~Launch();
  dim3 grid, block;
  size_t shared_bytes;
  Launch* outer;
};

struct Work {
  const char* name;
  std::shared_ptr<const void> body;  // a lambda, which holds the kernel's arguments
  size_t bytes;
  void (*run_block)(const void* body, const Position&);  // null if threads may wait for others
  void (*run_thread)(const void* body);
};
void run(Work);

template <class Body>
Work work_of(const char* name, const Body& body, decltype(Work::run_block) run_block,
             decltype(Work::run_thread) run_thread = nullptr) {
  return {name, std::make_shared<Body>(body), sizeof(Body), run_block, run_thread};
}

// Copies and fills take a kernel's route, so that they too are mirrored, and recorded in a graph.
void run_transfer(Work, bool waits);
template <class Body>
void transfer(bool waits, const Body& body) {
  run_transfer(work_of("", body,
                       [](const void* own, const Position&) { (*static_cast<const Body*>(own))(); }),
               waits);
}
void refuse_while_capturing();

template <class Body>
void run_general(const char* name, const Body& body) {
  run(work_of(name, body, nullptr, [](const void* shared) {
    const Position at = position();
    Body (*static_cast<const Body*>(shared))(at.thread, at.block, at.block_size, at.grid_size);
  }));
}

// Loops over threads use AVX2 if the machine that builds them has it.
#ifdef CUDASHIM_HAS_AVX2
#define CUDASHIM_WIDE __attribute__((flatten, target("avx2,fma,f16c")))
#else
#define CUDASHIM_WIDE __attribute__((flatten))
#endif

// `Publishes` says whether a function that the kernel calls reads the global threadIdx.
template <bool Publishes, class Body>
CUDASHIM_WIDE void loop_over_threads(const void* shared, const Position& given) {
  const Body body = *static_cast<const Body*>(shared);
  const Position at = given;
  const unsigned base = at.block.x * at.block_size.x;
  const int end = base + at.block_size.x;
  for (unsigned z = 0; z < at.block_size.z; ++z) {
    for (unsigned y = 0; y < at.block_size.y; ++y) {
      // The compiler folds `base + (i - base)`, and so sees the kernel's usual index as this signed
      // counter. It can then split the loop at the kernel's bounds check, and vectorise it.
      for (int i = base; i < end; ++i) {
        Body own = body;  // a thread may change its parameters
        if constexpr (Publishes) threadIdx = {i - base, y, z};
        own(uint3{i - base, y, z}, at.block, at.block_size, at.grid_size);
      }
    }
  }
}

bool pending_indices_fit_an_int();

template <bool Publishes, class Body>
void run_plain(const char* name, const Body& body) {
  if (!pending_indices_fit_an_int()) return run_general(name, body);
  run(work_of(name, body, loop_over_threads<Publishes, Body>));
}

void* shared_memory();
template <class Array>
Array& dynamic_shared() {
  return *static_cast<Array*>(shared_memory());
}

[[noreturn]] void fail_assertion(const char* condition, const char* file, unsigned line,
                                 const char*);

// Inline PTX becomes a call of this, so that only code which is really used is refused.
__attribute__((error("cudashim: inline PTX"))) void inline_ptx();

// cudaLaunchKernel takes a void*, so a kernel's signature is remembered when it is cast to one.
using Unpack = void (*)(const void* kernel, void** arguments);
void remember(const void* kernel, Unpack);

template <class... Parameters, size_t... I>
void call_with(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
  kernel(*static_cast<std::remove_reference_t<Parameters>*>(arguments[I])...);
}

struct Erased {
  template <class... Parameters>
  Erased(void (*kernel)(Parameters...)) : address((void*)kernel) {
    remember(address, [](const void* erased, void** arguments) {
      call_with((void (*)(Parameters...))erased, arguments,
                std::index_sequence_for<Parameters...>());
    });
  }
  Erased(const void* address) : address(const_cast<void*>(address)) {}
  operator void*() const { return address; }
  void* address;
};

}  // namespace cudashim
#pragma GCC visibility pop
