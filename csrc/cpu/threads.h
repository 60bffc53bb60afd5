// Shares tasks among torch's threads. No result depends on which thread runs a task.
#pragma once

#include <cstddef>
#include <cstring>

#include "math/lanes.h"

namespace stnkit {

// How many threads are worth waking for about this many cycles of work.
int workers_for(double cycles);

// Whether so many tasks of one size leave the workers idle for under a quarter of the time.
inline bool shares_evenly(int64_t tasks, int workers) {
  return 3 * (divide_up<int64_t>(tasks, workers) * workers) <= 4 * tasks;
}

using TaskRange = void (*)(const void* context, int worker, int64_t begin, int64_t end);
void run_tasks(int workers, int64_t tasks, TaskRange run, const void* context);

// Calls run(worker, task) for each task. Calls with the same `worker`, which is below `workers`,
// never overlap. `run` must not throw.
template <class Run>
void for_each_task(int workers, int64_t tasks, const Run& run) {
  const auto run_range = [](const void* context, int worker, int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      (*static_cast<const Run*>(context))(worker, task);
    }
  };
  run_tasks(workers, tasks, run_range, &run);
}

// Calls run(first, count) for pieces of so many bytes, which are only to be copied or cleared.
template <class Run>
void for_each_piece(int64_t bytes, const Run& run) {
  constexpr int64_t kPiece = 256 << 10, kBytesPerCycle = 16;
  for_each_task(
      workers_for(double(bytes) / kBytesPerCycle), divide_up(bytes, kPiece),
      [&](int, int64_t piece) { run(piece * kPiece, smaller(kPiece, bytes - piece * kPiece)); });
}

inline void zero_in_parallel(void* data, int64_t bytes) {
  for_each_piece(bytes, [&](int64_t first, int64_t count) {
    std::memset(static_cast<std::byte*>(data) + first, 0, count);
  });
}

}  // namespace stnkit
