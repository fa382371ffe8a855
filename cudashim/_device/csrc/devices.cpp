// Which devices exist, and the current device and streams of each thread.
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <pthread.h>

#include <atomic>

#include "sim.h"

namespace sim {
namespace {

constexpr int kPoolSize = 32;  // CUDA hands out streams round-robin from a pool of this size

int physical_count = 0;
int (*read_visible_count)() = nullptr;
std::atomic<int> visible_count{-1};
std::atomic<unsigned> streams_made{0};
thread_local c10::DeviceIndex current_index = 0;
thread_local c10::StreamId current_ids[kMaxDevices] = {};

c10::Stream stream_of(c10::DeviceIndex index, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, c10::Device(kType, index), id);
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::Device getDevice() const override { return {kType, current_index}; }
  void setDevice(c10::Device device) const override {
    current_index = checked_index(device.index());
  }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current_index = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    auto previous = getDevice();
    setDevice(device);
    return previous;
  }
  // Autograd asks at the first backward pass of any device, which must not start this one.
  c10::DeviceIndex deviceCount() const noexcept override {
    return visible_count < 0 ? physical_count : visible_count.load();
  }

  c10::Stream getStream(c10::Device device) const noexcept override {
    const auto index = device.has_index() ? device.index() : current_index;
    return stream_of(index, current_ids[index % kMaxDevices]);
  }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return stream_of(checked_index(device.index()), 0);
  }
  c10::Stream getNewStream(c10::Device device, int) const override {
    return stream_of(checked_index(device.index()), 1 + streams_made++ % kPoolSize);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
    auto previous = getStream(stream.device());
    current_ids[previous.device_index() % kMaxDevices] = stream.id();
    return previous;
  }
  bool queryStream(const c10::Stream& stream) const override { return stream_is_idle(stream); }
  void synchronizeStream(const c10::Stream& stream) const override { host_waits_for(stream); }
  void synchronizeDevice(const c10::DeviceIndex index) const override {
    host_waits_for_device(checked_index(index));
  }

  void record(void** event, const c10::Stream& stream, const c10::DeviceIndex,
              const c10::EventFlag) const override {
    *event = record_event(static_cast<Event*>(*event), stream);
  }
  void destroyEvent(void* event, const c10::DeviceIndex) const noexcept override {
    destroy_event(static_cast<Event*>(event));
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (event) stream_waits_for(stream, *static_cast<Event*>(event));
  }
  bool queryEvent(void* event) const override {
    return !event || event_is_done(*static_cast<Event*>(event));
  }
  void synchronizeEvent(void* event) const override {
    if (event) host_waits_for(*static_cast<Event*>(event));
  }
  double elapsedTime(void* start, void* end, const c10::DeviceIndex) const override {
    TORCH_CHECK(start && end, "Both events must be recorded before calculating elapsed time.");
    return elapsed_ms(*static_cast<Event*>(start), *static_cast<Event*>(end));
  }
};

}  // namespace

std::recursive_mutex& state_lock() { return forever<std::recursive_mutex>(); }

std::string device_name() { return c10::get_privateuse1_backend(); }

int device_count() {
  if (visible_count < 0) visible_count = read_visible_count();
  return visible_count;
}

c10::DeviceIndex checked_index(c10::DeviceIndex index) {
  if (index < 0) index = current_index;
  const int count = device_count();
  TORCH_CHECK(count > 0, "No ", device_name(), " devices are available");
  TORCH_CHECK(index < count, device_name(), " error: invalid device ordinal ", int(index), " (",
              count, " visible)");
  return index;
}

c10::Stream current_stream(c10::DeviceIndex index) {
  index = checked_index(index);
  return stream_of(index, current_ids[index]);
}

SIM_EXPORT void sim_init_devices(int count, int (*read_visible)()) {
  physical_count = count;
  read_visible_count = read_visible;
  static c10::impl::DeviceGuardImplRegistrar registrar(kType, new Guard());
  // A fork while another thread holds the lock would leave it locked in the child.
  pthread_atfork([] { state_lock().lock(); }, [] { state_lock().unlock(); },
                 [] { new (&state_lock()) std::recursive_mutex(); });
}

SIM_EXPORT void sim_keep_busy(double seconds) { keep_busy(current_stream(-1), seconds); }
SIM_EXPORT int sim_current_device() { return current_index; }

}  // namespace sim
