// The parts of cudashim/split.h that are the same for every kernel, and so are compiled once.
#include "cudashim/split.h"

#include <algorithm>

namespace cudashim {

Threads::Threads(dim3 block) {
  short row = 0;
  for (short z = 0; z < block.z; ++z) {
    for (short y = 0; y < block.y; ++y, row += block.x) add({row, 0, short(block.x), y, z});
  }
}

void Threads::operator=(const Threads& other) {
  count = other.count, run_count = other.run_count;
  runs[0] = other.runs[0];  // which is usually the only one
  if (run_count > 1) std::copy(other.begin(), other.end(), runs);
}

void Threads::keep(const int* answers, int agreed, Threads* others) {
  if (!agreed) {
    if (others) *others = *this;
    count = run_count = 0;
    return;
  }
  const Threads before = *this;
  count = run_count = 0;
  for (const Run run : before) {
    const int* row = answers + run.row;
    for (short first = run.first, end; first < run.end; first = end) {
      // Once all that agreed have been found, the rest did not.
      end = count == agreed ? run.end : std::find(row + first, row + run.end, !row[first]) - row;
      if (Threads* side = row[first] ? this : others) side->add({run.row, first, end, run.y, run.z});
    }
  }
}

void Jumps::land(const Threads& threads, int target) {
  if (!on_their_way) return;
  for (const Threads::Run run : threads) {
    for (int thread = run.row + run.first; thread < run.row + run.end; ++thread) {
      if (targets[thread] == target) targets[thread] = 0, --on_their_way;
    }
  }
}

void Jumps::drop_from(Threads& threads) const {
  if (on_their_way)
    SplitBlock<false>::narrow(threads, [&](int thread, uint3) { return !targets[thread]; });
}

}  // namespace cudashim
