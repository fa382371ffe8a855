// Cooperative groups within one block. A grid has no sync(), since its blocks do not all run at
// once.
#pragma once

#include "intrinsics.h"

namespace cooperative_groups {

struct thread_block {
  static void sync() { __syncthreads(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return group_dim(); }
  static unsigned size() { return group_dim().x * group_dim().y * group_dim().z; }
  static unsigned num_threads() { return size(); }
  static unsigned thread_rank() {
    const dim3 at = thread_index(), sizes = group_dim();
    return (at.z * sizes.y + at.y) * sizes.x + at.x;
  }
};

struct grid_group {
  __attribute__((error("cudashim: a barrier across the whole grid"))) static void sync();
  static dim3 block_index() { return blockIdx; }
  static dim3 group_dim() { return gridDim; }
  static dim3 dim_blocks() { return group_dim(); }
  static unsigned long long num_blocks() {
    return 1ull * group_dim().x * group_dim().y * group_dim().z;
  }
  static unsigned long long size() { return num_blocks() * thread_block::size(); }
  static unsigned long long num_threads() { return size(); }
  static unsigned long long block_rank() {
    const dim3 at = block_index(), sizes = group_dim();
    return (1ull * at.z * sizes.y + at.y) * sizes.x + at.x;
  }
  static unsigned long long thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
};

// Any set of lanes of one warp. Ranks count the lanes in the mask.
struct coalesced_group {
  void sync() const { __syncwarp(mask); }
  unsigned size() const { return __popc(mask); }
  unsigned num_threads() const { return size(); }
  unsigned thread_rank() const {
    return __popc(mask & ((1u << thread_block::thread_rank() % 32) - 1));
  }
  unsigned meta_group_rank() const { return rank_in_parent; }
  unsigned meta_group_size() const { return groups_in_parent; }

  template <class T>
  T shfl(T value, unsigned rank) const {
    unsigned later = mask;
    for (rank %= size(); rank; --rank) later &= later - 1;
    // A group may pass values wider than a lane's eight bytes.
    uint64_t words[(sizeof(T) + 7) / 8] = {};
    std::memcpy(words, &value, sizeof(T));
    for (uint64_t& word : words) word = __shfl_sync(mask, word, __builtin_ctz(later));
    std::memcpy(static_cast<void*>(&value), words, sizeof(T));
    return value;
  }
  template <class T>
  T shfl_down(T value, unsigned by) const {
    return shfl(value, thread_rank() + (thread_rank() + by < size() ? by : 0));
  }
  template <class T>
  T shfl_up(T value, unsigned by) const {
    return shfl(value, thread_rank() - (thread_rank() >= by ? by : 0));
  }
  template <class T>
  T shfl_xor(T value, unsigned flip) const {
    return shfl(value, thread_rank() ^ flip);
  }
  int any(int vote) const { return __any_sync(mask, vote); }
  int all(int vote) const { return __all_sync(mask, vote); }
  unsigned ballot(int vote) const {
    return __reduce_or_sync(mask, unsigned(vote != 0) << thread_rank());
  }

  unsigned mask, rank_in_parent = 0, groups_in_parent = 1;
};

template <unsigned Size, class Parent = void>
struct thread_block_tile : coalesced_group {
  static_assert(Size <= 32 && (Size & (Size - 1)) == 0, "cudashim: a tile has at most 32 threads");
  thread_block_tile(const coalesced_group& lanes) : coalesced_group(lanes) {}
  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
};

struct thread_group {
  thread_group(const thread_block&) : lanes{0} {}
  thread_group(const coalesced_group& lanes) : lanes(lanes) {}
  void sync() const { lanes.mask ? lanes.sync() : thread_block::sync(); }
  unsigned size() const { return lanes.mask ? lanes.size() : thread_block::size(); }
  unsigned num_threads() const { return size(); }
  unsigned thread_rank() const {
    return lanes.mask ? lanes.thread_rank() : thread_block::thread_rank();
  }
  coalesced_group lanes;  // none for a whole block
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
inline coalesced_group coalesced_threads(unsigned place = 0) { return {__activemask(place)}; }

inline coalesced_group tiled_partition(const thread_group& parent, unsigned size) {
  if (size > 32) cudashim::fail_assertion("a tile has at most 32 threads", __FILE__, __LINE__, "");
  const unsigned first = thread_block::thread_rank() % 32 / size * size;
  return {~0u >> (32 - size) << first, parent.thread_rank() / size,
          (parent.size() + size - 1) / size};
}
template <unsigned Size, class Parent>
thread_block_tile<Size> tiled_partition(const Parent& parent) {
  return tiled_partition(parent, Size);
}

template <class Group>
void sync(const Group& group) {
  group.sync();
}

#define CUDASHIM_COMBINER(name, result)             \
  template <class T>                                \
  struct name {                                     \
    T operator()(T a, T b) const { return result; } \
  };
CUDASHIM_COMBINER(plus, a + b)
CUDASHIM_COMBINER(less, b < a ? b : a)
CUDASHIM_COMBINER(greater, a < b ? b : a)
CUDASHIM_COMBINER(bit_and, a& b)
CUDASHIM_COMBINER(bit_or, a | b)
CUDASHIM_COMBINER(bit_xor, a ^ b)

template <class T, class Combine = plus<T>>
T inclusive_scan(const coalesced_group& group, T value, Combine combine = {}) {
  for (unsigned by = 1; by < group.size(); by *= 2) {
    const T earlier = group.shfl_up(value, by);
    if (group.thread_rank() >= by) value = combine(earlier, value);
  }
  return value;
}
template <class T, class Combine = plus<T>>
T exclusive_scan(const coalesced_group& group, T value, Combine combine = {}) {
  const T earlier = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() ? earlier : T{};
}
template <class T, class Combine>
T reduce(const coalesced_group& group, T value, Combine combine) {
  return group.shfl(inclusive_scan(group, value, combine), group.size() - 1);
}

}  // namespace cooperative_groups
