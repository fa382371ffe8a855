#pragma once

#include "cudashim/launch.h"

namespace cudashim {

// Runs every thread of the block that `blockIdx` names.
void run_block(const Work&);
// After a fault: forgets the threads of this host thread's block, wherever they wait.
void abandon_block();

}  // namespace cudashim
