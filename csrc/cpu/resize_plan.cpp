// Both choices minimise one rough count of cycles: the order over the whole image, and then the
// tile by halving whichever extent costs least, until its buffers fit the second-level cache.
#include "cpu/resize_plan.h"

#include <algorithm>

namespace stnkit {
namespace {

constexpr int64_t kBufferElements = 64 << 10;
constexpr int64_t kStripElements = 4 << 10;
// Small enough for one image to occupy many threads, and for a small job to occupy a few.
constexpr double kMostCyclesPerTile = 4e5, kFewestCyclesPerTile = 6e4, kFewestTiles = 6;
// A permutation for each of more taps costs more than the transpositions do.
constexpr double kMostPermutedTaps = 3;

// Rough costs, in cycles.
constexpr double kPerTap = 0.6, kPerFetch = 2, kPerStore = 1, kPerTransposed = 3;  // each vector
constexpr double kPerLine = 6, kPerCall = 60, kPerStretch = 100;

struct Estimate {
  double cycles = 0;
  int64_t buffer = 0;
};

struct Planner {
  const Bands (&bands)[kMaxRank];
  int64_t depth;  // adjacent channels
  int lanes;
  AlongX along_x;
  int order[kMaxRank], passes = 0;

  double vectors(int64_t length) const { return double(divide_up<int64_t>(length, lanes)); }

  double taps_of(int a) const {
    const Resampling& rule = bands[a].rule;
    return smaller(rule.window() / (bands[a].transposed ? rule.step : 1), double(bands[a].width));
  }

  Extents read_by(Extents tile) const {
    for (int i = 0; i < passes; ++i) tile[order[i]] = bands[order[i]].reach(tile[order[i]]);
    return tile;
  }

  Estimate estimate(const Extents& tile, bool buffers_ends) const {
    Extents size = read_by(tile);
    Estimate total{kPerCall, buffers_ends ? larger(volume(size), volume(tile)) : 0};
    // Memory streams best in long stretches.
    double rows_read = double(volume(size)) / (size[0] * depth);
    if (passes > 0 && order[0] > 0) {
      rows_read *= smaller(tile[order[0]] * taps_of(order[0]) / size[order[0]], 1.0);
    }
    const double rows_written = double(volume(tile)) / (tile[0] * depth);
    total.cycles += rows_read * vectors(size[0] * depth) * kPerFetch;
    if (tile[0] < bands[0].rows) total.cycles += kPerStretch * (rows_read + rows_written);
    for (int i = 0; i < passes; ++i) {
      const int a = order[i];
      const int64_t inputs = size[a];
      size[a] = tile[a];
      const double taps = taps_of(a);
      const double per_vector = kPerTap * taps + kPerStore;
      const double rows = double(volume(size)) / (size[0] * depth);
      if (a > 0) {
        total.cycles +=
            rows * (vectors(size[0] * depth) * per_vector + kPerLine + kPerCall / size[a]);
      } else if (along_x == AlongX::pixels) {
        total.cycles += rows * size[0] * (per_vector + kPerStore) + (1 + rows / 4) * kPerCall;
      } else if (along_x == AlongX::channels) {
        total.cycles += rows * (size[0] * (vectors(depth) * per_vector + kPerLine) + kPerCall);
      } else {
        const double strips = std::ceil(rows * depth / (4 * lanes));
        const double across = larger(std::ceil(rows / lanes), smaller(rows, 2.0)) * depth;
        total.cycles += across * (size[0] * per_vector + (inputs + size[0]) * kPerTransposed) +
                        strips * (size[0] * (kPerLine + taps) + 3 * kPerCall);
      }
      if (i + 1 < passes) total.buffer = larger(total.buffer, volume(size));
    }
    total.cycles += volume(tile) * kPerStore / lanes;
    return total;
  }

  void choose_order(const Extents& whole) {
    Planner trial = *this;
    double best = estimate(whole, false).cycles;
    while (std::next_permutation(trial.order, trial.order + passes)) {
      const double cycles = trial.estimate(whole, false).cycles;
      if (cycles < best) best = cycles, std::copy_n(trial.order, passes, order);
    }
  }

  Extents choose_tile(Extents tile, bool buffers_ends) const {
    const double total = estimate(tile, buffers_ends).cycles;
    // Where outputs are far apart, a tile of one column reads nothing between them.
    if (!bands[0].transposed && bands[0].rate() > 2 * taps_of(0)) {
      Extents column = tile;
      column[0] = 1;
      if (tile[0] * estimate(column, buffers_ends).cycles < estimate(tile, buffers_ends).cycles) {
        tile = column;
      }
    }
    const double most_cycles =
        clamp(total / kFewestTiles, kFewestCyclesPerTile, kMostCyclesPerTile);
    for (Estimate now = estimate(tile, buffers_ends);
         now.buffer > kBufferElements || now.cycles > most_cycles;) {
      Extents best_tile = tile;
      Estimate best;
      double least = INFINITY;
      // Outer axes win ties.
      for (int a = kBoxAxes - 1; a >= 0; --a) {
        if (tile[a] == 1 || (a == kChannelAxis && depth > 1)) continue;
        Extents half = tile;
        half[a] = divide_up<int64_t>(tile[a], 2);
        const Estimate trial = estimate(half, buffers_ends);
        const double per_output = trial.cycles / volume(half);
        if (per_output < 0.99 * least) least = per_output, best = trial, best_tile = half;
      }
      if (least == INFINITY) break;
      tile = best_tile;
      now = best;
    }
    return tile;
  }
};

bool has_adjacent_rows(const Image& image, int64_t depth) {
  return (depth == 1 || image.channel_stride == 1) &&
         (image.size[0] == 1 || image.stride[0] == depth);
}

}  // namespace

ResizePlan::ResizePlan(const Bands (&bands)[kMaxRank], int rank, const Image& source,
                       const Image& target, int lanes) {
  // A target of one pixel has both layouts.
  interleaved = target.channel_stride == 1 && (target.pixels() > 1 || source.channel_stride == 1);
  const int64_t depth = interleaved ? target.channels : 1;
  const bool is_quad = (depth == 3 || depth == 4) && source.dtype != Dtype::float64;
  along_x = is_quad ? AlongX::pixels : depth >= lanes ? AlongX::channels : AlongX::strips;
  Planner planner{bands, depth, lanes, along_x};
  for (int a = 0; a < rank; ++a) {
    if (!is_identity(bands[a])) planner.order[planner.passes++] = a;
  }
  planner.choose_order(extents_of(target));

  // No kernel has a narrow dtype on both sides.
  const bool copies_in = !has_adjacent_rows(source, depth);
  const int wanted = size_of(source.dtype) < 4 ? 2 : 1;
  if (copies_in) axis[passes++] = kCopy;
  for (int i = 0; i < planner.passes; ++i) axis[passes++] = planner.order[i];
  const bool buffers_ends = copies_in || passes < wanted;
  while (passes < wanted) axis[passes++] = kCopy;

  tile = planner.choose_tile(extents_of(target), buffers_ends);
  const Estimate estimate = planner.estimate(tile, buffers_ends);
  buffer_size = estimate.buffer;
  cycles = estimate.cycles * volume(extents_of(target)) / volume(tile);

  if (along_x != AlongX::strips || is_identity(bands[0])) return;
  const Bands& x = bands[0];
  may_permute = depth == 1 && !x.rule.copies() && source.dtype != Dtype::float64 && x.rate() <= 1 &&
                planner.taps_of(0) <= kMostPermutedTaps;
  const Extents read = planner.read_by(tile);
  int64_t most_rows = 1;
  for (int a = 1; a < kBoxAxes; ++a) most_rows *= larger(read[a], tile[a]);
  // A very wide band would make a full strip larger than the image itself.
  const int64_t affordable = larger<int64_t>(4 * kBufferElements / (x.width * depth), 1);
  strip_rows = std::min({most_rows / depth, divide_up<int64_t>(4, depth) * lanes, affordable});
  const double fitting = double(kStripElements) / (strip_rows * depth) / larger(x.rate(), 1.0);
  const double overlapping_little = smaller(8 * x.width / x.rate(), 8 * fitting);
  const int64_t outputs = int64_t(larger(fitting, overlapping_little)) + 1;
  strip_outputs = smaller(divide_up<int64_t>(outputs, lanes) * lanes, tile[0]);
  strip_input_size = x.reach(strip_outputs) * depth * strip_rows;
  strip_output_size = strip_outputs * depth * strip_rows;
}

}  // namespace stnkit
