// Vector clocks that catch work which only happens to be in order because the simulator is
// synchronous.
#include <c10/util/Exception.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <map>
#include <thread>
#include <unordered_map>
#include <vector>

#include "sim.h"

namespace sim {

using Lane = std::pair<int, c10::StreamId>;
using Clock = std::map<Lane, uint64_t>;  // how much of each stream's work is known to be finished
using Time = std::chrono::steady_clock::time_point;

struct Event {
  Clock clock;
  Time time;  // when its stream reaches it
  bool polled = false;
};

namespace {

struct Access {
  Lane lane;
  uint64_t tick;
  size_t begin, end;
  bool write;
  std::string op;
};

struct Delivery {
  Lane lane;
  uint64_t tick;
  const void* key;
  std::function<void()> run;
};

struct Ordering {
  bool enabled = false;
  std::atomic<bool> ever_busy = false;
  std::map<Lane, Time> busy_until;  // only a sleep takes time after its call has returned
  Clock host;
  std::map<Lane, Clock> streams;
  std::map<Lane, uint64_t> polled;
  std::unordered_map<const c10::StorageImpl*, std::vector<Access>> accesses;
  std::vector<Delivery> deliveries;
};

Ordering& state() { return forever<Ordering>(); }
Lane lane_of(c10::Stream stream) { return {stream.device_index(), stream.id()}; }

Time now() { return std::chrono::steady_clock::now(); }

Time idle_at(c10::Stream stream) {
  if (!state().ever_busy) return {};
  std::lock_guard lock(state_lock());
  return state().busy_until[lane_of(stream)];
}

void hold_until(c10::Stream stream, Time time) {
  if (!state().ever_busy) return;
  std::lock_guard lock(state_lock());
  state().busy_until[lane_of(stream)] = std::max(idle_at(stream), time);
}

void merge(Clock& into, const Clock& from) {
  for (const auto& [lane, tick] : from) into[lane] = std::max(into[lane], tick);
}

bool host_has_seen(const Clock& clock) {
  return std::all_of(clock.begin(), clock.end(),
                     [](auto& entry) { return entry.second <= state().host[entry.first]; });
}

// Deliveries run and die outside the lock: they may free tensors, which can need the GIL.
template <class Predicate>
void deliver_if(Predicate is_due) {
  std::vector<Delivery> due;
  {
    std::lock_guard lock(state_lock());
    auto& all = state().deliveries;
    auto first = std::stable_partition(all.begin(), all.end(),
                                       [&](const Delivery& d) { return !is_due(d); });
    due.assign(std::make_move_iterator(first), std::make_move_iterator(all.end()));
    all.erase(first, all.end());
  }
  for (auto& delivery : due) delivery.run();
}

template <class Merge>
void advance_host(Merge learn) {
  if (!checks_sync()) return;
  {
    std::lock_guard lock(state_lock());
    learn(state().host);
  }
  deliver_if([](const Delivery& d) { return d.tick <= state().host[d.lane]; });
}

}  // namespace

bool checks_sync() { return state().enabled; }

void note_access(c10::Stream stream, const c10::Storage& host, size_t begin, size_t end, bool write,
                 const std::string& op) {
  std::lock_guard lock(state_lock());
  const Lane lane = lane_of(stream);
  Clock& clock = state().streams[lane];
  merge(clock, state().host);
  auto& earlier = state().accesses[host.unsafeGetStorageImpl()];
  for (const auto& other : earlier) {
    const bool conflicts = (write || other.write) && begin < other.end && other.begin < end;
    TORCH_CHECK(!conflicts || other.tick <= clock[other.lane], "missing synchronization: ", op,
                " on stream ", lane.second, write ? " writes" : " reads", " memory that ", other.op,
                " on stream ", other.lane.second, " may still be ",
                other.write ? "writing" : "reading",
                ". Add wait_stream, an event wait or synchronize.");
  }
  auto superseded = [&](const Access& other) {
    const bool covered =
        begin <= other.begin && other.end <= end && (write || (!other.write && other.lane == lane));
    return covered || other.tick <= state().host[other.lane];
  };
  earlier.erase(std::remove_if(earlier.begin(), earlier.end(), superseded), earlier.end());
  earlier.push_back({lane, ++clock[lane], begin, end, write, op});
}

void forget_accesses(const c10::StorageImpl* host) { state().accesses.erase(host); }

void keep_busy(c10::Stream stream, double seconds) {
  state().ever_busy = true;
  const auto length =
      std::chrono::duration_cast<Time::duration>(std::chrono::duration<double>(seconds));
  hold_until(stream, std::max(now(), idle_at(stream)) + length);
}

void stream_waits_for(c10::Stream waiter, c10::Stream other) {
  hold_until(waiter, idle_at(other));
  if (!checks_sync()) return;
  std::lock_guard lock(state_lock());
  merge(state().streams[lane_of(waiter)], Clock(state().streams[lane_of(other)]));
}

void host_waits_for(c10::Stream stream) {
  if (state().ever_busy) std::this_thread::sleep_until(idle_at(stream));
  advance_host([&](Clock& host) { merge(host, state().streams[lane_of(stream)]); });
}

void host_waits_for_device(c10::DeviceIndex index) {
  Time idle;
  {
    std::lock_guard lock(state_lock());
    for (const auto& [lane, time] : state().busy_until) {
      if (lane.first == index) idle = std::max(idle, time);
    }
  }
  std::this_thread::sleep_until(idle);
  advance_host([&](Clock& host) {
    for (const auto& [lane, clock] : state().streams) {
      if (lane.first == index) merge(host, clock);
    }
  });
}

// Unfinished work answers "busy" once, so that a polling loop ends and a single look is not enough.
bool stream_is_idle(c10::Stream stream) {
  if (now() < idle_at(stream)) return false;
  {
    std::lock_guard lock(state_lock());
    const Lane lane = lane_of(stream);
    Clock& clock = state().streams[lane];
    if (!host_has_seen(clock) &&
        std::exchange(state().polled[lane], clock[lane] + 1) != clock[lane] + 1)
      return false;
  }
  host_waits_for(stream);
  return true;
}

void deliver_when_waited_for(c10::Stream stream, const void* key, std::function<void()> deliver) {
  std::lock_guard lock(state_lock());
  const Lane lane = lane_of(stream);
  state().deliveries.push_back({lane, state().streams[lane][lane], key, std::move(deliver)});
}

void deliver_now(const void* key) {
  if (checks_sync()) deliver_if([&](const Delivery& d) { return d.key == key; });
}

Event* record_event(Event* event, c10::Stream stream) {
  if (!event) event = new Event();
  std::lock_guard lock(state_lock());
  if (checks_sync()) {
    Clock& clock = state().streams[lane_of(stream)];
    ++clock[lane_of(stream)];
    event->clock = clock;
  }
  event->time = std::max(now(), idle_at(stream));
  event->polled = false;
  return event;
}

void destroy_event(Event* event) { delete event; }

void stream_waits_for(c10::Stream waiter, const Event& event) {
  hold_until(waiter, event.time);
  if (!checks_sync()) return;
  std::lock_guard lock(state_lock());
  merge(state().streams[lane_of(waiter)], event.clock);
}

void host_waits_for(const Event& event) {
  std::this_thread::sleep_until(event.time);
  advance_host([&](Clock& host) { merge(host, event.clock); });
}

bool event_is_done(Event& event) {
  if (now() < event.time) return false;
  {
    std::lock_guard lock(state_lock());
    if (!host_has_seen(event.clock) && !std::exchange(event.polled, true)) return false;
  }
  host_waits_for(event);
  return true;
}

double elapsed_ms(const Event& start, const Event& end) {
  std::lock_guard lock(state_lock());
  TORCH_CHECK(host_has_seen(start.clock) && host_has_seen(end.clock) &&
                  std::max(start.time, end.time) <= now(),
              "Both events must be completed before calculating elapsed time.");
  return std::chrono::duration<double, std::milli>(end.time - start.time).count();
}

SIM_EXPORT void sim_check_sync(int enabled) { state().enabled = enabled; }

}  // namespace sim
