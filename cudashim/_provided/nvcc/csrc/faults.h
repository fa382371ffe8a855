#pragma once

#include <functional>

namespace cudashim {

// While one is alive, `survives` works. Launches take turns, so there is one at a time.
struct FaultHandlers {
  FaultHandlers();
  ~FaultHandlers();
};

// Runs a task, and returns false if it was cut short by touching memory that is not there.
bool survives(const std::function<void()>& task);

}  // namespace cudashim
