// What the parts of the simulated device share.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/Storage.h>
#include <c10/core/Stream.h>
#include <c10/core/TensorImpl.h>

#include <atomic>
#include <functional>
#include <mutex>

#define SIM_EXPORT extern "C" __attribute__((visibility("default")))

namespace sim {

constexpr auto kType = c10::DeviceType::PrivateUse1;
constexpr int kMaxDevices = 64;

// Tensors are freed during interpreter shutdown, so state must outlive static destructors.
template <class T>
T& forever() {
  static T* value = new T();
  return *value;
}

// devices.cpp
std::recursive_mutex& state_lock();
std::string device_name();
int device_count();
c10::DeviceIndex checked_index(c10::DeviceIndex index);  // -1 means the current device
c10::Stream current_stream(c10::DeviceIndex index);

// memory.cpp: every device storage owns a host storage, which CPU kernels work on.
struct Block {
  c10::Storage host;
  c10::DeviceIndex index;
  int64_t charged = 0;
  std::atomic<c10::TensorImpl*> alias{nullptr};  // an owned host tensor over it, set at most once

  void charge();
  ~Block();
};
Block* block_of(const c10::Storage& on_device);  // null for memory that the device does not own
c10::Allocator* device_allocator();
c10::Allocator* pinned_allocator();
bool is_pinned(const void* data);
c10::Storage adopt(const c10::Storage& host, c10::DeviceIndex index);
void follow_resize(const c10::Storage& on_device, const c10::Storage& host);
void resize(const c10::Storage& on_device, size_t bytes);

// While one is alive, this thread's host allocations must fit in the device's free memory.
struct KernelScope {
  struct Limit {
    c10::DeviceIndex index;
    bool widened;  // the host's elements are twice the size of the device's
  };
  explicit KernelScope(Limit limit);
  ~KernelScope();
  Limit outer;
};

// ordering.cpp: kernels run at once, and these record what a real device would have promised.
bool checks_sync();
void note_access(c10::Stream stream, const c10::Storage& storage, size_t begin, size_t end,
                 bool write, const std::string& op);
void forget_accesses(const c10::StorageImpl* host);
void stream_waits_for(c10::Stream waiter, c10::Stream other);
void host_waits_for(c10::Stream stream);
void host_waits_for_device(c10::DeviceIndex index);
void keep_busy(c10::Stream stream, double seconds);
bool stream_is_idle(c10::Stream stream);
void deliver_when_waited_for(c10::Stream stream, const void* key, std::function<void()> deliver);
void deliver_now(const void* key);

struct Event;
Event* record_event(Event* event, c10::Stream stream);
void destroy_event(Event* event);
void stream_waits_for(c10::Stream waiter, const Event& event);
void host_waits_for(const Event& event);
bool event_is_done(Event& event);
double elapsed_ms(const Event& start, const Event& end);

}  // namespace sim
