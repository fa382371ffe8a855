// What a kernel calls once split.py has turned it into loops over its block's threads.
//
// The kernel then runs once for a whole block. Each stretch of its code is a lambda that `each`
// calls for the threads that reach it, and a variable that outlives its stretch is a `PerThread`.
#pragma once

#include <new>
#include <tuple>

#include "warp.h"

#pragma GCC visibility push(hidden)
namespace cudashim {

// A thread_local variable, at an address that the compiler will not look up again at each use.
template <class T>
T& located(T& variable) {
  T* address = &variable;
  asm("" : "+r"(address));
  return *address;
}

template <class T>
struct TypeOf {
  using Type = T;
};
template <class T>
struct TypeOf<T* __restrict__> : TypeOf<T*> {};

// One value for each thread. Small ones are on the stack, where the compiler knows that nothing
// else points at them.
template <class T>
class PerThread {
  static_assert(std::is_trivially_destructible_v<T> && !std::is_reference_v<T>);
  static constexpr bool kOnStack = sizeof(T) <= 16;
  struct alignas(T) Slot {
    char bytes[sizeof(T)];
  };

 public:
  explicit PerThread(int threads) {
    if constexpr (!kOnStack) slots_.reset(new Slot[threads]);
  }
  T& operator[](int thread) { return reinterpret_cast<T&>(slots_[thread]); }

  template <class Value>
  void put(int thread, Value&& value) {
    if constexpr (std::is_array_v<T>) {
      std::memcpy(&slots_[thread], (const void*)&value, sizeof(T));
    } else {
      new (&slots_[thread]) T(std::forward<Value>(value));
    }
  }

 private:
  std::conditional_t<kOnStack, Slot[kMaxThreads], std::unique_ptr<Slot[]>> slots_;
};
template <class Probe>
using PerThreadLike = PerThread<typename TypeOf<
    std::remove_const_t<typename std::invoke_result_t<Probe, int, uint3>::Type>>::Type>;

// Some of a block's threads, as runs of neighbours along x.
struct Threads {
  struct Run {
    short row, first, end, y, z;  // `row` is the number of the thread whose x is 0
  };
  Threads() = default;
  explicit Threads(dim3 block);
  Threads(const Threads& other) { *this = other; }
  void operator=(const Threads&);
  explicit operator bool() const { return count; }
  const Run* begin() const { return runs; }
  const Run* end() const { return runs + run_count; }
  void add(const Run& run) { runs[run_count++] = run, count += run.end - run.first; }
  // Drops those whose answer is 0, and adds them to `others` if there is one.
  void keep(const int* answers, int agreed, Threads* others);

  int count = 0, run_count = 0;
  Run runs[kMaxThreads];
};

// `Publishes` says whether a function that the kernel calls reads the global threadIdx.
template <bool Publishes>
struct SplitBlock {
  explicit SplitBlock(dim3 shape) : size(shape.x * shape.y * shape.z), all(shape) {}

  static uint3 index(const Threads::Run& run, int x) {
    const uint3 at = {unsigned(x), unsigned(run.y), unsigned(run.z)};
    if constexpr (Publishes) threadIdx = at;
    return at;
  }

  template <class Stretch>
  static void each(const Threads& threads, Stretch stretch) {
    for (const Threads::Run run : threads) {
      for (int x = run.first; x < run.end; ++x) stretch(run.row + x, index(run, x));
    }
  }

  // Sorts `threads` by a condition. Those for which it is false go to `others`, if there is one.
  template <class Condition>
  static bool narrow(Threads& threads, Condition holds, Threads* others = nullptr) {
    int answers[kMaxThreads], agreed = 0;
    each(threads, [&](int thread, uint3 at) { agreed += answers[thread] = holds(thread, at); });
    if (agreed != threads.count) threads.keep(answers, agreed, others);
    return agreed;
  }

  // `for (i = start; i < bound; i += step)`, with the threads in the inner loop. Where neighbours
  // start at consecutive values, as they do in order to coalesce, that loop can be vectorised.
  template <class Start, class Bound, class Step, class Body>
  static void sweep(const Threads& threads, Start start, Bound bound, Step step, Body body) {
    using Counter = std::invoke_result_t<Start, int, uint3>;
    static_assert(std::is_integral_v<Counter>);
    Counter starts[kMaxThreads];
    each(threads, [&](int thread, uint3 at) { starts[thread] = start(thread, at); });
    for (const Threads::Run run : threads) {
      const Counter* row = starts + run.row;
      int gaps = 0;
      for (int x = run.first + 1; x < run.end; ++x) gaps += !follows(row[x - 1], row[x]);
      for (int first = run.first, end; first < run.end; first = end) {
        end = gaps ? first + 1 : run.end;
        while (end < run.end && follows(row[end - 1], row[end])) ++end;
        int count = end - first;
        for (Counter base = row[first]; base < bound; base += step) {
          while (!(Counter(base + (count - 1)) < bound)) --count;
          int x = first;
          for (Counter i = base, last = base + count; i < last; ++i, ++x)
            body(run.row + x, index(run, x), i);
        }
      }
    }
  }
  template <class Counter>
  static bool follows(Counter a, Counter b) {
    return (b - a == 1) & (a < b) & ((a < 0) == (b < 0));
  }

  // CUDA leaves a shuffle from an absent lane undefined. Here it gives zero, as on fibers.
  template <class T>
  void blank(PerThread<T>& offers, const Threads& present) const {
    static_assert(sizeof(T) <= 8, "a lane holds 8 plain bytes");
    const int padded = (size + 31) & ~31;
    if (present.count < padded) std::memset((void*)&offers[0], 0, padded * sizeof(T));
  }

  int size;
  Threads all;
};

// Which threads are on their way out of something, by `return`, `break` or `continue`.
struct Jumps {
  explicit Jumps(int threads) { std::memset(targets, 0, threads * sizeof(int)); }
  void leave(int thread, int target) { targets[thread] = target, ++on_their_way; }
  void land(const Threads&, int target);
  void drop_from(Threads&) const;
  int on_their_way = 0;
  int targets[kMaxThreads];
};

// A shuffle, once every thread has made its offer.
#define CUDASHIM_SPLIT_SHUFFLE(name)                                                \
  template <class T>                                                                \
  T name##_among(PerThread<T>& offers, int thread, unsigned by, int width = 32) {   \
    return offers[(thread & ~31) | name##_source(thread & 31, by, width)];          \
  }
CUDASHIM_SPLIT_SHUFFLE(shfl)
CUDASHIM_SPLIT_SHUFFLE(shfl_up)
CUDASHIM_SPLIT_SHUFFLE(shfl_down)
CUDASHIM_SPLIT_SHUFFLE(shfl_xor)
#undef CUDASHIM_SPLIT_SHUFFLE

// One thread's call of a function that waits for others. Once every thread has made its call, the
// function's split body runs for them all.
template <class Result, class Body, class... Parameters>
struct Deferred : Body {
  using Type = std::conditional_t<std::is_void_v<Result>, char, std::remove_const_t<Result>>;
  // What a reference to const is bound to may be a temporary, so it is copied.
  template <class T>
  using Kept =
      std::conditional_t<std::is_const_v<std::remove_reference_t<T>>, std::decay_t<T>, T>;
  std::tuple<Kept<Parameters>...> arguments;
};
template <class Result, class... Parameters, class Body, class... Arguments>
Deferred<Result, Body, Parameters...> defer(Body body, Arguments&... arguments) {
  return {body, {arguments...}};
}

template <class Call>
using ResultsOf = PerThread<typename std::decay_t<decltype(std::declval<Call&>()[0])>::Type>;

template <class Block, class Calls>
void run_deferred(Block& block, const Threads& threads, Calls& calls, ResultsOf<Calls>& results) {
  if (threads) calls[threads.runs[0].row + threads.runs[0].first](block, threads, calls, results);
}

template <bool Publishes, class Body>
CUDASHIM_WIDE void split_block(const void* shared, const Position& given) {
  const Position at = given;
  Body body = *static_cast<const Body*>(shared);
  SplitBlock<Publishes> block(at.block_size);
  body(block, at.block, at.block_size, at.grid_size);
}

template <bool Publishes, class Body>
void run_split(const char* name, const Body& body) {
  run(work_of(name, body, split_block<Publishes, Body>));
}

}  // namespace cudashim
#pragma GCC visibility pop
