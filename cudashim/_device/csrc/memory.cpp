// Device memory with a capacity and statistics, and pinned host memory.
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/version.h>

#include <cstdio>
#include <cstring>
#include <map>

#include "sim.h"

#define SIM_HAS_DEVICE_ALLOCATOR (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 9)

namespace sim {
namespace {

struct Counter {
  int64_t current = 0, peak = 0, allocated = 0, freed = 0;
  void add(int64_t amount) {
    current += amount;
    peak = std::max(peak, current);
    (amount > 0 ? allocated : freed) += std::abs(amount);
  }
};

// "Reserved" models a caching allocator: it grows with use and shrinks only when the cache is
// emptied.
struct Usage {
  Counter bytes, reserved, blocks;
  int64_t ooms = 0;
  double fraction = 1.0;
};

struct Memory {
  int64_t capacity = 0;
  Usage usage[kMaxDevices];
  std::map<const char*, size_t> pinned;
  std::multimap<void*, Block*> by_address;  // those that have been cloned lazily
  c10::Allocator* host_allocator = nullptr;
};

Memory& memory() { return forever<Memory>(); }
thread_local KernelScope::Limit kernel_limit = {-1, false};

int64_t rounded(size_t bytes) { return (bytes + 511) / 512 * 512; }

// As CUDA's allocator writes sizes: programs read them out of its message.
std::string in_words(size_t bytes) {
  if (bytes <= 1024) return std::to_string(bytes) + " bytes";
  const int unit = 1 + (bytes > 1 << 20) + (bytes > 1 << 30);
  char text[32];
  std::snprintf(text, sizeof(text), "%.2f %ciB", double(bytes) / (1 << 10 * unit), " KMG"[unit]);
  return text;
}

// Needs no lock: a stale figure only lets an allocation go on to Block::charge, which holds it.
void check_fits(c10::DeviceIndex index, size_t bytes) {
  Usage& usage = memory().usage[index];
  const int64_t free = int64_t(memory().capacity * usage.fraction) -
                       __atomic_load_n(&usage.bytes.current, __ATOMIC_RELAXED);
  if (bytes == 0 || (bytes <= size_t(memory().capacity) && rounded(bytes) <= free)) return;
  std::lock_guard lock(state_lock());
  ++usage.ooms;
  TORCH_CHECK_WITH(OutOfMemoryError, false, c10::get_privateuse1_backend(false), " out of memory. ",
                   "Tried to allocate ", bytes >> 60 ? "more than 1EB memory" : in_words(bytes),
                   ". GPU ", int(index), " has a total capacity of ", in_words(memory().capacity),
                   " of which ", in_words(std::max<int64_t>(free, 0)), " is free.");
}

void delete_block(void* block) { delete static_cast<Block*>(block); }

Block* take_by_address(void* data) {
  std::lock_guard lock(state_lock());
  return memory().by_address.extract(data).mapped();
}

void delete_by_address(void* data) { delete take_by_address(data); }

c10::DataPtr pointer_to(Block* block) {
  return {block->host.mutable_data(), block, &delete_block, c10::Device(kType, block->index)};
}

c10::DataPtr own(const c10::Storage& host, c10::DeviceIndex index) {
  std::unique_ptr<Block> block(new Block{host, index});
  block->charge();
  return pointer_to(block.release());
}

c10::DataPtr allocate_on(c10::DeviceIndex index, size_t bytes) {
  check_fits(index, bytes);
  return own(c10::Storage(c10::Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator(), true),
             index);
}

void empty_cache() {
  std::lock_guard lock(state_lock());
  for (Usage& usage : memory().usage)
    usage.reserved.add(usage.bytes.current - usage.reserved.current);
}

template <class Reset>
void reset_counters(int index, Reset reset) {
  std::lock_guard lock(state_lock());
  Usage& usage = memory().usage[index];
  for (Counter* counter : {&usage.bytes, &usage.reserved, &usage.blocks}) reset(*counter);
}
void reset_peaks(int index) {
  reset_counters(index, [](Counter& c) { c.peak = c.current; });
}
void reset_totals(int index) {
  reset_counters(index, [](Counter& c) { c.allocated = c.freed = 0; });
}

#if SIM_HAS_DEVICE_ALLOCATOR
// What torch.accelerator's memory functions call.
struct AllocatorBase : c10::DeviceAllocator {
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override { empty_cache(); }
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  void resetAccumulatedStats(c10::DeviceIndex index) override {
    reset_totals(checked_index(index));
  }
  void resetPeakStats(c10::DeviceIndex index) override { reset_peaks(checked_index(index)); }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const Usage& usage = memory().usage[checked_index(index)];
    c10::CachingDeviceAllocator::DeviceStats stats;
    auto copy = [](auto& to, const Counter& from) {
      to[0] = {from.current, from.peak, from.allocated, from.freed};
    };
    copy(stats.allocated_bytes, usage.bytes);
    copy(stats.reserved_bytes, usage.reserved);
    copy(stats.allocation, usage.blocks);
    stats.num_ooms = usage.ooms;
    return stats;
  }
  // Virtual only from torch 2.10, so not marked override.
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) {
    return {memory().capacity - memory().usage[checked_index(index)].reserved.current,
            memory().capacity};
  }
};
#else
using AllocatorBase = c10::Allocator;
#endif

struct DeviceMemory final : AllocatorBase {
  c10::DataPtr allocate(size_t bytes) override { return allocate_on(checked_index(-1), bytes); }
  // torch asks before a lazy clone, which needs a pointer that is its own context. So it becomes
  // one.
  bool is_simple_data_ptr(const c10::DataPtr& data) const override {
    if (data.get_deleter() == &delete_block && data.get()) {
      auto& changed = const_cast<c10::DataPtr&>(data);
      std::lock_guard lock(state_lock());
      memory().by_address.emplace(data.get(), static_cast<Block*>(changed.release_context()));
      changed = {data.get(), data.get(), &delete_by_address, data.device()};
    }
    return data.get() == data.get_context();
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

// Refuses an oversized result before the CPU kernel computes it.
struct WatchedHostMemory final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    const auto [index, widened] = kernel_limit;
    if (index >= 0) check_fits(index, widened ? bytes / 2 : bytes);
    return memory().host_allocator->allocate(bytes);
  }
  c10::DeleterFnPtr raw_deleter() const override { return memory().host_allocator->raw_deleter(); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

struct PinnedMemory final : c10::Allocator {
  static void release(void* data) {
    std::lock_guard lock(state_lock());
    memory().pinned.erase(static_cast<char*>(data));
    c10::free_cpu(data);
  }
  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    std::lock_guard lock(state_lock());
    if (data) memory().pinned[static_cast<char*>(data)] = bytes;
    return {data, data, &release, c10::Device(c10::kCPU)};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

void Block::charge() {
  std::lock_guard lock(state_lock());
  const int64_t change = rounded(host.nbytes()) - charged;
  if (change > 0) check_fits(index, change);
  Usage& usage = memory().usage[index];
  usage.bytes.add(change);
  usage.blocks.add((charged + change > 0) - (charged > 0));
  usage.reserved.add(std::max<int64_t>(0, usage.bytes.current - usage.reserved.current));
  charged += change;
}

Block::~Block() {
  if (c10::TensorImpl* kept = alias.load()) c10::raw::intrusive_ptr::decref(kept);
  std::lock_guard lock(state_lock());
  memory().usage[index].bytes.add(-charged);
  memory().usage[index].blocks.add(-(charged > 0));
  if (checks_sync()) forget_accesses(host.unsafeGetStorageImpl());
}

Block* block_of(const c10::Storage& storage) {
  const c10::DataPtr& data = storage.data_ptr();
  if (data.get_deleter() != &delete_by_address) return data.cast_context<Block>(&delete_block);
  std::lock_guard lock(state_lock());
  return memory().by_address.find(data.get())->second;
}

KernelScope::KernelScope(Limit limit) : outer(std::exchange(kernel_limit, limit)) {}
KernelScope::~KernelScope() { kernel_limit = outer; }

c10::Allocator* device_allocator() { return &forever<DeviceMemory>(); }
c10::Allocator* pinned_allocator() { return &forever<PinnedMemory>(); }

bool is_pinned(const void* data) {
  std::lock_guard lock(state_lock());
  auto after = memory().pinned.upper_bound(static_cast<const char*>(data));
  if (after == memory().pinned.begin()) return false;
  const auto& [start, bytes] = *std::prev(after);
  return data < start + bytes;
}

c10::Storage adopt(const c10::Storage& host, c10::DeviceIndex index) {
  return c10::Storage(c10::Storage::use_byte_size_t(), host.nbytes(), own(host, index),
                      device_allocator(), true);
}

void follow_resize(const c10::Storage& on_device, const c10::Storage& host) {
  if (on_device.data() == host.data() && on_device.nbytes() == host.nbytes()) return;
  Block* block = block_of(on_device);
  TORCH_CHECK(block, device_name(), " cannot move memory that the storage only borrows");
  void* context = on_device.mutable_data_ptr().release_context();
  if (context != block) take_by_address(context);
  on_device.set_data_ptr_noswap(pointer_to(block));
  on_device.set_nbytes(host.nbytes());
  block->charge();
}

void resize(const c10::Storage& on_device, size_t bytes) {
  c10::DataPtr resized = allocate_on(on_device.device().index(), bytes);
  if (size_t kept = std::min(bytes, on_device.nbytes()))
    std::memcpy(resized.get(), on_device.data(), kept);
  on_device.set_data_ptr_noswap(std::move(resized));
  on_device.set_nbytes(bytes);
}

SIM_EXPORT void sim_init_memory(int64_t capacity) {
  memory().capacity = capacity;
  memory().host_allocator = c10::GetCPUAllocator();
  c10::SetCPUAllocator(&forever<WatchedHostMemory>(), /*priority=*/1);
  c10::SetAllocator(kType, device_allocator());
}

// Fills in current, peak, allocated and freed for bytes, reserved bytes and blocks, then the
// failures.
SIM_EXPORT void sim_memory_stats(int index, int64_t* out) {
  std::lock_guard lock(state_lock());
  const Usage& usage = memory().usage[index];
  for (const Counter& counter : {usage.bytes, usage.reserved, usage.blocks}) {
    for (int64_t value : {counter.current, counter.peak, counter.allocated, counter.freed})
      *out++ = value;
  }
  *out = usage.ooms;
}

SIM_EXPORT void sim_empty_cache() { empty_cache(); }
SIM_EXPORT void sim_reset_peaks(int index) { reset_peaks(index); }
SIM_EXPORT void sim_reset_totals(int index) { reset_totals(index); }
SIM_EXPORT void sim_set_fraction(int index, double fraction) {
  memory().usage[index].fraction = fraction;
}

}  // namespace sim
