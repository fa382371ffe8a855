// What the runtime knows of the call from Python that is under way.
#pragma once

#include <memory>

#pragma GCC visibility push(hidden)
namespace cudashim {

struct Call {
  int device;  // the index of the device that the arguments came from
  int devices, threads;
  bool on_device;  // where a tensor counts as being, unless `place` says otherwise
  bool any_side;   // device tensors cannot be told from host tensors, so each passes for both
};
Call& current_call();
void place(const void* storage, bool on_device, std::shared_ptr<void> keep = nullptr);
bool is_on_device(const void* storage);
int compute_capability();  // such as 80

}  // namespace cudashim
#pragma GCC visibility pop
