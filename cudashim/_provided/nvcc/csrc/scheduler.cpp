// Runs the threads of one block on one host thread.
//
// Threads run one after another on a single fiber until one of them has to wait. It then keeps
// that fiber, and the next thread starts on another. A thread that has returned counts as having
// arrived at every barrier, as on a GPU.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#ifdef __APPLE__
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#endif
#include "scheduler.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "cudashim/warp.h"

__thread uint3 threadIdx, blockIdx;
__thread dim3 blockDim = dim3(), gridDim = dim3();

namespace cudashim {

namespace {

// CUDA allows a thread 512 KiB. The odd remainder keeps the stacks out of each other's cache sets.
constexpr size_t kStackBytes = 576 * 1024 + 320;
// How often a warp's lanes may meet before the others get a turn, in case it is waiting for them.
constexpr int kMeetingsPerTurn = 256;

struct Fiber {
  Fiber() {
    stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED)
      throw std::runtime_error("cudashim: no memory for a kernel thread's stack");
#ifdef MADV_NOHUGEPAGE
    madvise(stack, kStackBytes, MADV_NOHUGEPAGE);
#endif
  }
  ~Fiber() { munmap(stack, kStackBytes); }
  void* stack;
  bool started = false;
  jmp_buf resume;
};

struct Thread {
  Fiber* fiber;
  uint3 index;
  Meeting kind;
  unsigned key, present;
  unsigned depth;  // how many functions with steps it is inside
  uint64_t offered;
};

// Each is a set of lanes. A lane in none of them has returned.
struct Warp {
  unsigned ready, meeting, paused, at_barrier;
  uint64_t values[32];
};

class Block {
 public:
  void run(const Work& work) {
    work_ = &work;
    const dim3 size = blockDim;
    const unsigned count = size.x * size.y * size.z, warps = (count + 31) / 32;
    Thread* thread = threads_;
    for (unsigned z = 0; z < size.z; ++z) {
      for (unsigned y = 0; y < size.y; ++y) {
        for (unsigned x = 0; x < size.x; ++x) *thread++ = {nullptr, {x, y, z}};
      }
    }
    for (unsigned w = 0; w < warps; ++w) {
      warps_[w].ready = ~0u >> (32 - std::min(32u, count - 32 * w));
      warps_[w].meeting = warps_[w].paused = warps_[w].at_barrier = 0;
    }
    arriving_ = {};
    do {
      for (bool busy = true; busy;) {
        busy = false;
        for (unsigned w = 0; w < warps; ++w) busy |= take_turn(w);
        for (unsigned w = 0; w < warps; ++w) {
          busy |= warps_[w].paused != 0;
          warps_[w].ready |= std::exchange(warps_[w].paused, 0);
        }
      }
      for (unsigned w = 0; w < warps; ++w) warps_[w].ready = std::exchange(warps_[w].at_barrier, 0);
      passed_ = std::exchange(arriving_, {});
    } while (passed_.threads);
  }

  Tally wait_at_barrier(bool vote) {
    arriving_.threads += 1;
    arriving_.agreed += vote;
    warp_->at_barrier |= 1u << lane_;
    suspend();
    return passed_;
  }

  void pause() {
    warp_->paused |= 1u << lane_;
    suspend();
  }

  Lanes wait_for_lanes(Meeting kind, unsigned key, uint64_t value) {
    Thread& thread = lanes_[lane_];
    // Lanes that are inside a call are behind those that have come back from it.
    if (kind == Meeting::kInStep && key != kLastPlace)
      key |= (255 - std::min(thread.depth, 255u)) << 24;
    thread.kind = kind, thread.key = key, thread.offered = value;
    warp_->meeting |= 1u << lane_;
    suspend();
    return {thread.present, lane_, warp_->values};
  }

  void descend(int levels) { lanes_[lane_].depth += levels; }

  // The block's threads are left where they wait.
  void abandon() {
    idle_.clear();
    fibers_.clear();
  }

 private:
  // Returns whether the warp could go further.
  bool take_turn(unsigned index) {
    warp_ = &warps_[index];
    lanes_ = &threads_[32 * index];
    for (int meetings = 0; meetings < kMeetingsPerTurn; ++meetings) {
      while (warp_->ready) run_lanes();
      const unsigned group = next_to_meet();
      if (!group) return false;
      release(group);
    }
    return true;
  }

  // Not inlined, so that no caller's registers are live across setjmp.
  __attribute__((noinline)) void run_lanes() {
    if (!_setjmp(scheduler_)) enter(*fiber_for(take_lane()));
    if (failure_) {
      abandon();
      std::rethrow_exception(std::exchange(failure_, nullptr));
    }
  }

  Thread& take_lane() {
    lane_ = __builtin_ctz(warp_->ready);
    warp_->ready &= warp_->ready - 1;
    threadIdx = lanes_[lane_].index;
    return lanes_[lane_];
  }

  Fiber* fiber_for(Thread& thread) {
    if (thread.fiber) return thread.fiber;
    if (idle_.empty()) idle_.push_back(fibers_.emplace_back(new Fiber).get());
    thread.fiber = idle_.back();
    idle_.pop_back();
    return thread.fiber;
  }

  // ucontext makes a system call at every switch, so it only starts a fiber.
  [[noreturn]] void enter(Fiber& fiber) {
    if (std::exchange(fiber.started, true)) _longjmp(fiber.resume, 1);
    getcontext(&start_);
    start_.uc_stack.ss_sp = fiber.stack;
    start_.uc_stack.ss_size = kStackBytes - fibers_.size() % 64 * 64;
    makecontext(&start_, &Block::fiber_main, 0);
    setcontext(&start_);
    __builtin_unreachable();
  }

  __attribute__((noinline)) void leave(Fiber& own) {
    if (_setjmp(own.resume)) return;
    const bool next_has_fiber = warp_->ready && lanes_[__builtin_ctz(warp_->ready)].fiber;
    if (next_has_fiber && !failure_) enter(*take_lane().fiber);
    _longjmp(scheduler_, 1);
  }

  void suspend() { leave(*lanes_[lane_].fiber); }

  static void fiber_main();

  void serve() {
    Fiber* own = lanes_[lane_].fiber;
    for (;;) {
      try {
        work_->run_thread(work_->body.get());
      } catch (...) {
        failure_ = std::current_exception();
      }
      if (!failure_ && warp_->ready && !lanes_[__builtin_ctz(warp_->ready)].fiber) {
        take_lane().fiber = own;
      } else {
        idle_.push_back(own);
        leave(*own);
      }
    }
  }

  // No lane can run. A meeting that has all its lanes goes first. Then the lanes that are earliest
  // in the source, which lets them catch up. Last, a meeting whose mask names lanes that will
  // never come: CUDA leaves that undefined, but programs do it and GPUs carry on.
  unsigned next_to_meet() const {
    const unsigned alive = warp_->meeting | warp_->paused | warp_->at_barrier;
    unsigned earliest = 0, earliest_place = 0, incomplete = 0;
    for (unsigned left = warp_->meeting; left;) {
      const Thread& first = lanes_[__builtin_ctz(left)];
      unsigned group = 0;
      for (unsigned rest = left; rest; rest &= rest - 1) {
        const Thread& other = lanes_[__builtin_ctz(rest)];
        if (other.kind == first.kind && other.key == first.key) group |= rest & -rest;
      }
      left &= ~group;
      if (first.kind == Meeting::kInStep) {
        if (!earliest || first.key < earliest_place) earliest = group, earliest_place = first.key;
      } else if (!(first.key & alive & ~group)) {
        return group;
      } else if (!incomplete || lanes_[__builtin_ctz(incomplete)].kind == Meeting::kSync) {
        incomplete = group;  // lanes that skipped a branch wait at a __syncwarp for those inside it
      }
    }
    if (warp_->paused) return 0;  // those lanes may yet come
    return earliest ? earliest : incomplete;
  }

  void release(unsigned group) {
    for (unsigned rest = group; rest; rest &= rest - 1) {
      const int lane = __builtin_ctz(rest);
      lanes_[lane].present = group;
      warp_->values[lane] = lanes_[lane].offered;
    }
    warp_->meeting &= ~group;
    warp_->ready = group;
  }

  Thread threads_[kMaxThreads];
  Warp warps_[kMaxThreads / 32];
  Warp* warp_;
  Thread* lanes_;
  unsigned lane_;
  Tally arriving_, passed_;
  const Work* work_;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<Fiber*> idle_;
  std::exception_ptr failure_;
  jmp_buf scheduler_;
  ucontext_t start_;
};

__thread Block* running;

void Block::fiber_main() { running->serve(); }

Block& running_block() {
  if (!running)
    throw std::runtime_error(
        "cudashim: a barrier or warp function was called where none was expected");
  return *running;
}

}  // namespace

void run_block(const Work& work) {
  if (work.run_block) return work.run_block(work.body.get(), position());
  thread_local const auto block = std::make_unique<Block>();
  struct Running {
    Running() { running = block.get(); }
    ~Running() { running = nullptr; }
  } scope;
  block->run(work);
}

void abandon_block() {
  if (running) std::exchange(running, nullptr)->abandon();
}

void descend(int levels) {
  if (running) running->descend(levels);
}

Tally barrier(bool vote) { return running_block().wait_at_barrier(vote); }

void let_others_catch_up() {
  if (running) running->pause();
}

Lanes meet(Meeting kind, unsigned key, uint64_t value) {
  static const uint64_t nothing = 0;
  if (kind == Meeting::kInStep && !running) return {1, 0, &nothing};  // host code has volatiles too
  return running_block().wait_for_lanes(kind, key, value);
}

void* shared_memory() {
  struct alignas(1024) Buffer {
    char bytes[kSharedBytes];
  };
  thread_local const auto buffer = std::make_unique<Buffer>();
  return buffer->bytes;
}

}  // namespace cudashim
