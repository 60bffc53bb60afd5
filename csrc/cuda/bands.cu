// Fills the tables of a resize. The threads of a warp share a row when rows are wide.
#include "backend.h"
#include "cuda/runtime.cuh"

namespace stnkit {
namespace {

struct Tables {
  Bands axis[kMaxRank];
  int workers;
};

__global__ void __launch_bounds__(kBlock) sum_rows(const __grid_constant__ Tables tables) {
  const Bands& bands = tables.axis[blockIdx.y];
  int64_t output = thread_in_grid();
  const int worker = peel(output, tables.workers);
  const bool exists = output < bands.rule.outputs;
  const double own = exists ? bands.partial_sum(output, worker, tables.workers) : 0;
  const double sum = sum_over_lanes(own, tables.workers);
  if (exists && worker == 0) bands.sums[output] = sum;
}

template <class Real>
__global__ void __launch_bounds__(kBlock) write_rows(const __grid_constant__ Tables tables) {
  const Bands& bands = tables.axis[blockIdx.y];
  int64_t row = thread_in_grid();
  const int worker = peel(row, tables.workers);
  if (row < bands.rows) bands.write_row<Real>(row, worker, tables.workers);
}

}  // namespace

void build_bands(const Bands (&bands)[kMaxRank], int rank, bool precise, Launch& launch) {
  Tables tables{{bands[0], bands[1], bands[2]}};
  int64_t outputs = 0, rows = 0;
  for (int a = 0; a < rank; ++a) {
    outputs = larger(outputs, bands[a].rule.outputs);
    rows = larger(rows, bands[a].rows);
  }
  const auto run = [&](auto kernel, int64_t count) {
    tables.workers = count * kWarp <= 8 * resident_threads() ? kWarp : 1;
    enqueue(kernel, dim3(blocks_for(count * tables.workers), rank), kBlock, launch, tables);
  };
  run(sum_rows, outputs);
  run(precise ? write_rows<double> : write_rows<float>, rows);
}

}  // namespace stnkit
