// A pass for each axis moves whole rows, however few of their pixels the bands name. Here a target
// pixel instead sums its taps over all axes at once, and those that have none are only cleared. A
// task lists the taps of some pixels, and runs planes over the list, one in each lane.
#include "cpu/resize_sparse.h"

#include "cpu/memory.h"
#include "cpu/resize_plan.h"
#include "cpu/runs.h"
#include "cpu/threads.h"

namespace stnkit {
namespace {

constexpr int kListedTaps = 1024;
constexpr int64_t kPlanesPerTask = 256;

bool has_channel_vectors(const Image& source, const Image& target, int lanes) {
  return source.channel_stride == 1 && target.channel_stride == 1 && target.channels >= lanes;
}

// The rows of one axis's bands that have any tap.
template <class Scalar>
struct BusyRows {
  static constexpr Scalar kOne = 1;

  struct Row {
    int64_t number;
    Span span;
    const Scalar* weights;
  };

  const Bands& bands;
  int64_t* numbers;
  int64_t count = 0, widest = 1;

  void find() {
    if (is_identity(bands)) return void(count = bands.rows);
    for (int64_t row = 0; row < bands.rows; ++row) {
      if (bands.spans[row].count == 0) continue;
      numbers[count++] = row;
      widest = larger(widest, bands.span(row).count);
    }
  }

  Row operator[](int64_t i) const {
    if (is_identity(bands)) return {i, {i, 1}, &kOne};
    return {numbers[i], bands.span(numbers[i]), bands.row_weights<Scalar>(numbers[i])};
  }
};

// Offsets count elements within a plane.
template <class Scalar>
struct TapList {
  struct Pixel {
    int64_t offset;
    int end;  // of its taps, which begin where the last pixel's end
  };

  int pixels = 0;
  Pixel pixel[kListedTaps];
  int64_t offset[kListedTaps];
  Scalar weight[kListedTaps];

  // Lists `count` busy pixels from number `first` on, x fastest.
  STN_APART TapList(const BusyRows<Scalar> (&busy)[kMaxRank], int64_t first, int count,
                    const Image& source, const Image& target) {
    int taps = 0;
    while (pixels < count) {
      const int64_t line = (first + pixels) / busy[0].count;
      const auto y = busy[1][line % busy[1].count], z = busy[2][line / busy[1].count];
      const int64_t start = y.number * target.stride[1] + z.number * target.stride[2];
      for (int64_t i = (first + pixels) % busy[0].count; i < busy[0].count && pixels < count; ++i) {
        const auto x = busy[0][i];
        for (int64_t kz = 0; kz < z.span.count; ++kz) {
          for (int64_t ky = 0; ky < y.span.count; ++ky) {
            const int64_t row =
                (z.span.first + kz) * source.stride[2] + (y.span.first + ky) * source.stride[1];
            const Scalar of_row = z.weights[kz] * y.weights[ky];
            for (int64_t kx = 0; kx < x.span.count; ++kx, ++taps) {
              offset[taps] = row + (x.span.first + kx) * source.stride[0];
              weight[taps] = of_row * x.weights[kx];
            }
          }
        }
        pixel[pixels++] = {start + x.number * target.stride[0], taps};
      }
    }
  }
};

// A plane is one channel of one item. Spare lanes repeat the last.
template <class E, class Scalar>
STN_APART void sum_planes(const TapList<Scalar>& list, const Image& source, const Image& target,
                          Span planes) {
  using V = Short<Scalar>;
  constexpr int L = kLanes<V>;
  int64_t item = planes.first / target.channels, c = planes.first % target.channels;
  for (int64_t done = 0; done < planes.count; done += L) {
    const E* from[L];
    E* to[L];
    STN_EACH_LANE
    for (int lane = 0; lane < L; ++lane) {
      from[lane] = plane_of<const E>(source, item, c);
      to[lane] = plane_of<E>(target, item, c);
      if (done + lane + 1 < planes.count && ++c == target.channels) c = 0, ++item;
    }
    for (int i = 0, begin = 0; i < list.pixels; begin = list.pixel[i++].end) {
      V sums{};
      for (int tap = begin; tap < list.pixel[i].end; ++tap) {
        V values[1];
        load_runs([&](int lane) STN_LAMBDA { return from[lane] + list.offset[tap]; }, values);
        sums += list.weight[tap] * values[0];
      }
      E results[L];
      store(results, sums);
      const int64_t at = list.pixel[i].offset;
      STN_EACH_LANE
      for (int lane = 0; lane < L; ++lane) to[lane][at] = results[lane];
    }
  }
}

template <class Real, class E, class Scalar>
STN_APART void sum_channels(const TapList<Scalar>& list, const Image& source, const Image& target,
                            Span items) {
  constexpr int L = kLanes<Real>;
  const int64_t channels = target.channels;
  for (int64_t item = items.first; item < items.first + items.count; ++item) {
    const E* from = plane_of<const E>(source, item, 0);
    for (int i = 0, begin = 0; i < list.pixels; begin = list.pixel[i++].end) {
      E* to = plane_of<E>(target, item, 0) + list.pixel[i].offset;
      const int end = list.pixel[i].end;
      const auto sum_by = [&]<int Count>(Constant<Count>) STN_LAMBDA {
        for_each_block(channels, Count * L, [&](int64_t c) STN_LAMBDA {
          Real sums[Count] = {};
          for (int tap = begin; tap < end; ++tap) {
            const E* pixel = from + list.offset[tap] + c;
            STN_UNROLL
            for (int k = 0; k < Count; ++k) sums[k] += list.weight[tap] * load<Real>(pixel + k * L);
          }
          STN_UNROLL
          for (int k = 0; k < Count; ++k) store(to + c + k * L, sums[k]);
        });
      };
      channels >= 4 * L ? sum_by(Constant<4>{}) : sum_by(Constant<1>{});
    }
  }
}

}  // namespace

double sparse_resize_cycles(const Bands (&bands)[kMaxRank], const Image& source,
                            const Image& target, int lanes) {
  constexpr double kToList = 3, kPerVector = 2, kPerLane = 1, kToStart = 2;  // each for one tap
  constexpr double kBytesClearedPerCycle = 32;
  double taps = 1, busy = 1, widest = 1;
  for (const Bands& axis : bands) {
    const double of_axis =
        axis.rule.outputs * smaller(axis.rule.window(), double(axis.rule.inputs));
    taps *= is_identity(axis) ? axis.rows : of_axis;
    busy *= smaller(of_axis, double(axis.rows));
    widest *= is_identity(axis) ? 1 : axis.width;
  }
  if (widest > kListedTaps) return INFINITY;
  const int64_t planes = target.batch * target.channels;
  const double per_tap =
      has_channel_vectors(source, target, lanes)
          ? kPerVector * target.batch * divide_up<int64_t>(target.channels, lanes)
          : kPerLane * round_up<int64_t>(planes, 4);
  const double cleared = busy < target.pixels() ? target.elements() * size_of(target.dtype) : 0;
  return (taps + kToStart * busy) * (kToList + per_tap) + cleared / kBytesClearedPerCycle;
}

template <class Real>
void resize_sparse(const Bands (&bands)[kMaxRank], const Image& source, const Image& target,
                   Launch& launch) {
  using Scalar = ScalarOf<Real>;
  Temporaries temporaries(launch.scratch);
  const auto rows_of = [&](const Bands& axis) {
    return BusyRows<Scalar>{axis, temporaries.take<int64_t>(is_identity(axis) ? 0 : axis.rows)};
  };
  BusyRows<Scalar> busy[kMaxRank] = {rows_of(bands[0]), rows_of(bands[1]), rows_of(bands[2])};
  if (!temporaries.enough()) return;
  for (auto& axis : busy) axis.find();
  const int64_t pixels = busy[0].count * busy[1].count * busy[2].count;
  if (pixels < target.pixels()) {
    zero_in_parallel(target.data, target.elements() * size_of(target.dtype));
  }

  const bool by_vector = has_channel_vectors(source, target, kLanes<Real>);
  // Planes or, with channels in the lanes, items.
  const int64_t units = target.batch * (by_vector ? 1 : target.channels);
  const int workers = workers_for(sparse_resize_cycles(bands, source, target, kLanes<Real>));
  const int64_t per_list = kListedTaps / (busy[0].widest * busy[1].widest * busy[2].widest);
  const int64_t lists = divide_up(pixels, per_list);
  const int64_t per_task =
      smaller(kPlanesPerTask, lists < workers ? divide_up<int64_t>(units, workers) : units);
  for_each_task(workers, lists * divide_up(units, per_task), [&](int, int64_t task) {
    const int64_t pixel = task % lists * per_list, unit = task / lists * per_task;
    const TapList<Scalar> list(busy, pixel, int(smaller(per_list, pixels - pixel)), source, target);
    const Span some{unit, smaller(per_task, units - unit)};
    visit_own_element<Scalar>(source.dtype, [&]<class E>(E) {
      by_vector ? sum_channels<Real, E>(list, source, target, some)
                : sum_planes<E>(list, source, target, some);
    });
  });
}

template void resize_sparse<Floats>(const Bands (&)[kMaxRank], const Image&, const Image&, Launch&);
template void resize_sparse<Doubles>(const Bands (&)[kMaxRank], const Image&, const Image&,
                                     Launch&);

}  // namespace stnkit
