// Streams, events and graphs. All work is done by the time its call returns.
#include <unistd.h>

#include <chrono>

#include "mock.h"

namespace {

struct Graph {
  aclrtStream stream;
  std::vector<std::function<void()>> work;
  std::vector<std::pair<at::Tensor, at::Tensor>> overwritten;  // each with its earlier values
};

Graph* open_graph = nullptr;
using Instant = std::chrono::steady_clock::time_point;

}  // namespace

bool mock::capturing() { return open_graph != nullptr; }

void mock::record(std::function<void()> work) { open_graph->work.push_back(std::move(work)); }

void mock::undo_after_capture(const at::Tensor& written) {
  open_graph->overwritten.emplace_back(written.alias(), written.clone());
}

extern "C" {

aclError aclrtCreateStream(aclrtStream* stream) {
  static std::atomic<int32_t> made;
  *stream = new int32_t(made++);
  return ACL_SUCCESS;
}

aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t, uint32_t) {
  return aclrtCreateStream(stream);
}

aclError aclrtStreamGetId(aclrtStream stream, int32_t* id) {
  *id = *static_cast<int32_t*>(stream);
  return ACL_SUCCESS;
}

aclError aclrtStreamQuery(aclrtStream, aclrtStreamStatus* status) {
  *status = ACL_STREAM_STATUS_COMPLETE;
  return ACL_SUCCESS;
}

aclError aclrtLaunchHostFunc(aclrtStream, aclrtHostFunc function, void* argument) {
  function(argument);
  return ACL_SUCCESS;
}

// One of torch_npu's threads calls this in a loop.
aclError aclrtProcessReport(int32_t) {
  usleep(10'000);
  return ACL_SUCCESS;
}

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t) {
  *event = new Instant;
  return ACL_SUCCESS;
}

aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t flag) {
  return aclrtCreateEventWithFlag(event, flag);
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  delete static_cast<Instant*>(event);
  return ACL_SUCCESS;
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream) {
  *static_cast<Instant*>(event) = std::chrono::steady_clock::now();
  return ACL_SUCCESS;
}

aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent start, aclrtEvent end) {
  auto elapsed = *static_cast<Instant*>(end) - *static_cast<Instant*>(start);
  *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
  return ACL_SUCCESS;
}

aclError aclrtQueryEventStatus(aclrtEvent, aclrtEventRecordedStatus* status) {
  *status = ACL_EVENT_RECORDED_STATUS_COMPLETE;
  return ACL_SUCCESS;
}

aclError aclrtQueryEventWaitStatus(aclrtEvent, aclrtEventWaitStatus* status) {
  *status = ACL_EVENT_WAIT_STATUS_COMPLETE;
  return ACL_SUCCESS;
}

aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode) {
  if (open_graph) return mock::beyond_the_mock("way to capture two graphs at once");
  open_graph = new Graph{stream};
  return ACL_SUCCESS;
}

aclError aclmdlRICaptureGetInfo(aclrtStream stream, aclmdlRICaptureStatus* status,
                                aclmdlRI* graph) {
  bool active = open_graph && open_graph->stream == stream;
  *status = active ? ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE : ACL_MODEL_RI_CAPTURE_STATUS_NONE;
  if (graph) *graph = open_graph;
  return ACL_SUCCESS;
}

// A real capture runs nothing. The mock had to, in order to learn the shapes of the results.
aclError aclmdlRICaptureEnd(aclrtStream, aclmdlRI* result) {
  Graph* graph = std::exchange(open_graph, nullptr);
  if (!graph) return ACL_ERROR_RT_PARAM_INVALID;
  c10::InferenceMode any_tensor;
  mock::Unobserved unobserved;
  for (auto& changes = graph->overwritten; !changes.empty(); changes.pop_back())
    changes.back().first.copy_(changes.back().second);
  *result = graph;
  return ACL_SUCCESS;
}

aclError aclmdlRIExecuteAsync(aclmdlRI graph, aclrtStream) {
  c10::InferenceMode any_tensor;
  mock::Unobserved unobserved;
  for (auto& work : static_cast<Graph*>(graph)->work) work();
  return ACL_SUCCESS;
}

aclError aclmdlRIGetId(aclmdlRI graph, uint32_t* id) {
  *id = uint32_t(reinterpret_cast<uintptr_t>(graph));
  return ACL_SUCCESS;
}

}  // extern "C"
