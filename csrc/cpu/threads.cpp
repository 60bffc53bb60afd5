#include "cpu/threads.h"

#include <torch/csrc/stable/c/shim.h>

#include <atomic>
#include <stdexcept>

namespace stnkit {
namespace {

// Waking a thread costs some microseconds, which this much work repays.
constexpr double kCyclesPerWorker = 5e4;

// Workers claim consecutive tasks a batch at a time, so that a slow core holds nobody up, and so
// that two cores seldom fault on the same fresh page.
constexpr int kBatchesPerWorker = 8;

struct Queue {
  int64_t tasks, batch;
  TaskRange run;
  const void* context;
  std::atomic<int64_t> next = 0;
};

void drain(int64_t worker, int64_t, void* opaque) {
  Queue& queue = *static_cast<Queue*>(opaque);
  for (int64_t begin; (begin = queue.next.fetch_add(queue.batch)) < queue.tasks;) {
    queue.run(queue.context, int(worker), begin, smaller(begin + queue.batch, queue.tasks));
  }
}

}  // namespace

int workers_for(double cycles) {
  uint32_t threads = 1;
  if (cycles >= 2 * kCyclesPerWorker) torch_get_num_threads(&threads);
  return int(clamp(cycles / kCyclesPerWorker, 1.0, double(threads)));
}

void run_tasks(int workers, int64_t tasks, TaskRange run, const void* context) {
  if (workers == 1 || tasks <= 1) return run(context, 0, 0, tasks);
  Queue queue{tasks, larger<int64_t>(tasks / (workers * kBatchesPerWorker), 1), run, context};
  if (torch_parallel_for(0, smaller<int64_t>(workers, tasks), 1, drain, &queue) != 0) {
    throw std::runtime_error("torch could not start its CPU threads");
  }
}

}  // namespace stnkit
