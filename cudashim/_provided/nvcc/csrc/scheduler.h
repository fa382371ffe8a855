#pragma once

#include "cudashim/launch.h"

namespace cudashim {

// Runs every thread of the block that `blockIdx` names.
void run_block(const Work&);

}  // namespace cudashim
