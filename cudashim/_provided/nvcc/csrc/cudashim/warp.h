// Barriers, shuffles and votes. A thread that calls one of these is suspended until it is answered.
#pragma once

#include <cstring>
#include <exception>

#include "launch.h"

#pragma GCC visibility push(hidden)
namespace cudashim {

enum class Meeting { kSync, kShuffle, kVote, kMatch, kReduce, kInStep };

struct Lanes {
  unsigned present;  // the lanes that took part
  unsigned own;      // the caller's lane
  const uint64_t* values;
};
// Lanes meet if they give the same kind and mask, or for kInStep the same place in the source.
Lanes meet(Meeting, unsigned mask_or_place, uint64_t value);

struct Tally {
  int threads, agreed;
};
Tally barrier(bool vote);

// Returns when every other thread of the block is waiting for something, or has returned.
void let_others_catch_up();

template <class T>
uint64_t bits_of(const T& value) {
  static_assert(sizeof(T) <= 8 && std::is_trivially_copyable_v<T>, "a lane holds 8 plain bytes");
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  return bits;
}

template <class T>
T from_bits(uint64_t bits) {
  T value;
  std::memcpy(static_cast<void*>(&value), &bits, sizeof(T));
  return value;
}

// The lane that each kind of shuffle reads.
inline unsigned shfl_source(unsigned lane, unsigned source, int width) {
  return (lane & -width) | (source & (width - 1));
}
inline unsigned shfl_up_source(unsigned lane, unsigned delta, int width) {
  return (lane & (width - 1)) >= (delta & 31) ? lane - (delta & 31) : lane;
}
inline unsigned shfl_down_source(unsigned lane, unsigned delta, int width) {
  return (lane & (width - 1)) + (delta & 31) < unsigned(width) ? lane + (delta & 31) : lane;
}
inline unsigned shfl_xor_source(unsigned lane, unsigned flip, int width) {
  const unsigned source = lane ^ (flip & 31);  // an earlier section may be read, a later one not
  return source <= (lane | (width - 1)) ? source : lane;
}

// CUDA leaves a read from an absent lane undefined. Here it is zero.
template <auto source_for, class T>
T shuffle(unsigned mask, T value, unsigned by, int width) {
  const Lanes lanes = meet(Meeting::kShuffle, mask, bits_of(value));
  const unsigned source = source_for(lanes.own, by, width);
  return from_bits<T>(lanes.present >> source & 1 ? lanes.values[source] : 0);
}

inline unsigned lanes_with(const Lanes& lanes, uint64_t value) {
  unsigned found = 0;
  for (unsigned left = lanes.present; left; left &= left - 1) {
    const int lane = __builtin_ctz(left);
    found |= unsigned(lanes.values[lane] == value) << lane;
  }
  return found;
}

template <class T, class Combine>
T reduce_lanes(unsigned mask, T value, Combine combine) {
  const Lanes lanes = meet(Meeting::kReduce, mask, bits_of(value));
  T total = from_bits<T>(lanes.values[__builtin_ctz(lanes.present)]);
  for (unsigned left = lanes.present; left &= left - 1;) {
    total = combine(total, from_bits<T>(lanes.values[__builtin_ctz(left)]));
  }
  return total;
}

// These keep a warp's lanes in lockstep. rewrite_lockstep.py puts them in, each with its place in
// the source. The lanes at the earliest place go first, so those that went ahead wait for the rest.
inline void step(unsigned place) { meet(Meeting::kInStep, place, 0); }
constexpr unsigned kLastPlace = ~0u;  // for a lane that is waiting for another to do something

// Wraps the right side of an assignment: every lane reads before any writes.
template <class T>
T held(unsigned place, T value) {
  step(place);
  return value;
}

// Lives for one round of a loop, at the end of which lanes come together again.
struct Round {
  ~Round() {
    if (!std::uncaught_exceptions()) step(end);
  }
  unsigned end;
};

// Lives for one call of a function that has steps.
void descend(int levels);
struct Descent {
  Descent() { descend(1); }
  ~Descent() { descend(-1); }
};

}  // namespace cudashim
#pragma GCC visibility pop

constexpr int warpSize = 32;

inline void __syncthreads() { cudashim::barrier(false); }
inline int __syncthreads_count(int vote) { return cudashim::barrier(vote).agreed; }
inline int __syncthreads_or(int vote) { return cudashim::barrier(vote).agreed != 0; }
inline int __syncthreads_and(int vote) { return cudashim::barrier(!vote).agreed == 0; }
inline void __syncwarp(unsigned mask = ~0u) { cudashim::meet(cudashim::Meeting::kSync, mask, 0); }

inline void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }

// The rewriter passes the place in the source.
inline unsigned __activemask(unsigned place = 0) {
  return cudashim::meet(cudashim::Meeting::kInStep, place, 0).present;
}
inline void __nanosleep(unsigned) { cudashim::step(cudashim::kLastPlace); }

#define CUDASHIM_SHUFFLE(name)                                                \
  template <class T>                                                          \
  T __##name##_sync(unsigned mask, T value, unsigned by, int width = 32) {    \
    return cudashim::shuffle<cudashim::name##_source>(mask, value, by, width); \
  }
CUDASHIM_SHUFFLE(shfl)
CUDASHIM_SHUFFLE(shfl_up)
CUDASHIM_SHUFFLE(shfl_down)
CUDASHIM_SHUFFLE(shfl_xor)
#undef CUDASHIM_SHUFFLE

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return cudashim::lanes_with(cudashim::meet(cudashim::Meeting::kVote, mask, vote != 0), 1);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  const uint64_t bits = cudashim::bits_of(value);
  return cudashim::lanes_with(cudashim::meet(cudashim::Meeting::kMatch, mask, bits), bits);
}
template <class T>
unsigned __match_all_sync(unsigned mask, T value, int* agreed) {
  const uint64_t bits = cudashim::bits_of(value);
  const cudashim::Lanes lanes = cudashim::meet(cudashim::Meeting::kMatch, mask, bits);
  *agreed = cudashim::lanes_with(lanes, bits) == lanes.present;
  return *agreed ? mask : 0;
}
inline int __uni_sync(unsigned mask, int vote) {
  int agreed;
  __match_all_sync(mask, vote != 0, &agreed);
  return agreed;
}

#define CUDASHIM_REDUCTION(name, T, result)                                           \
  inline T __reduce_##name##_sync(unsigned mask, T value) {                           \
    return cudashim::reduce_lanes(mask, value, [](T a, T b) -> T { return result; }); \
  }
CUDASHIM_REDUCTION(add, int, unsigned(a) + unsigned(b))
CUDASHIM_REDUCTION(min, int, a < b ? a : b)
CUDASHIM_REDUCTION(max, int, a < b ? b : a)
CUDASHIM_REDUCTION(add, unsigned, a + b)
CUDASHIM_REDUCTION(min, unsigned, a < b ? a : b)
CUDASHIM_REDUCTION(max, unsigned, a < b ? b : a)
CUDASHIM_REDUCTION(and, unsigned, a& b)
CUDASHIM_REDUCTION(or, unsigned, a | b)
CUDASHIM_REDUCTION(xor, unsigned, a ^ b)
#undef CUDASHIM_REDUCTION

// The forms from before CUDA 9, which have no mask.
#define CUDASHIM_UNMASKED(name)            \
  template <class... Arguments>            \
  auto name(Arguments... arguments) {      \
    return name##_sync(~0u, arguments...); \
  }
CUDASHIM_UNMASKED(__shfl)
CUDASHIM_UNMASKED(__shfl_up)
CUDASHIM_UNMASKED(__shfl_down)
CUDASHIM_UNMASKED(__shfl_xor)
CUDASHIM_UNMASKED(__ballot)
CUDASHIM_UNMASKED(__any)
CUDASHIM_UNMASKED(__all)
#undef CUDASHIM_UNMASKED
